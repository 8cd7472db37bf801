"""The lesson notebooks: finding them in the installation, and handing out copies."""

import json
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path

from qlab.registry.discovery import DISTRIBUTION
from qlab.support.errors import Error
from qlab.support.storage import PathLike, read_file, write_file

_SOLUTION_TAG = "solution"


@dataclass(frozen=True)
class Handout:
    """The notebooks that were copied, and those left alone because they differ."""

    folder: Path
    copied: tuple[str, ...]
    kept: tuple[str, ...]


def notebooks() -> list[Path]:
    """Give the notebooks that came with qlab."""
    # An editable install holds copies from the day it was made. The checkout has today's.
    checkout = Path(__file__).parents[2]
    if (checkout / "plugins" / "qlab_ops").is_dir():
        return sorted((checkout / "notebooks").glob("*.ipynb"))
    installed = [file for file in files(DISTRIBUTION) or () if file.suffix == ".ipynb"]
    return sorted(Path(file.locate()).resolve() for file in installed)


def hand_out(folder: PathLike, *, solutions: bool = True, outputs: bool = True) -> Handout:
    """Copy the notebooks to a folder. A file that is already there is never replaced."""
    target = Path(folder).expanduser()
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as problem:
        raise Error(f"Cannot make the folder {folder}: {problem.strerror}.") from None
    copied, kept = [], []
    for source in notebooks():
        content = read_file(source) if solutions and outputs else _pared(source, solutions, outputs)
        copy = target / source.name
        if not (copy.exists() or copy.is_symlink()):
            write_file(copy, content)
            copied.append(source.name)
        elif not copy.is_file() or read_file(copy) != content:
            kept.append(source.name)
    return Handout(target, tuple(copied), tuple(kept))


def _pared(source: Path, solutions: bool, outputs: bool) -> bytes:
    notebook = json.loads(read_file(source))
    notebook["cells"] = [
        cell | {"outputs": [], "execution_count": None}
        if "outputs" in cell and not outputs
        else cell
        for cell in notebook["cells"]
        if solutions or _SOLUTION_TAG not in cell["metadata"].get("tags", ())
    ]
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()
