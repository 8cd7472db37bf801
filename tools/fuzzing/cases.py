"""A case is the files of one model, or one file of samples. Damaging it gives another."""

import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import qlab
from fuzzing import damaged_data, damaged_language, damaged_models, values

_DAMAGE_BY_SUFFIX = {
    ".tflite": damaged_models.damaged_tflite,
    ".onnx": damaged_models.damaged_onnx,
    ".gguf": damaged_language.damaged_gguf,
    ".safetensors": damaged_language.damaged_safetensors,
    ".json": values.other_json,
    ".npy": damaged_data.damaged_npy,
    ".npz": damaged_data.damaged_npz,
    ".png": damaged_data.damaged_png,
    **dict.fromkeys((".txt", ".csv", ".raw", ".jinja"), damaged_data.damaged_text),
}


@dataclass(frozen=True)
class Case:
    """Some files, by their names. Samples come with the `graph` that they are for."""

    name: str
    files: Mapping[str, bytes]
    graph: qlab.Graph | None = None

    def write(self, folder: Path) -> Path:
        """Write the files, and give what to load: a Hugging Face folder, or the first file."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            (folder / name).write_bytes(content)
        first = next(iter(self.files))
        return folder if first.endswith((".json", ".safetensors")) else folder / first


def damaged(case: Case, rng: random.Random) -> Case:
    """Give a case with one to three faults. Few are blind, since those seldom get far."""
    files = dict(case.files)
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        name = rng.choice([n for n in files if not n.endswith(".data") or rng.random() < 0.1])
        damage = _DAMAGE_BY_SUFFIX.get(Path(name).suffix, damaged_data.damaged_header)
        files[name] = (values.other_bytes if rng.random() < 0.1 else damage)(files[name], rng)
    if len(files) > 1 and rng.random() < 0.05:
        del files[rng.choice(list(files)[1:])]
    return replace(case, files=files)
