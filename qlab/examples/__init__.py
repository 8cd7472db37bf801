"""Small bundled models, and samples to run them on.

The digit models are made from the "Optical Recognition of Handwritten Digits" data of E. Alpaydin
and C. Kaynak (1998), UCI Machine Learning Repository, licensed CC BY 4.0, as scikit-learn ships it.

"planted-transformer" reads four to eight digits as tokens, and names the one that comes twice. Its
outliers did not grow in training: they were planted afterwards, by tools/make_transformer.py.

"shakespeare" is a language model, and needs the extra `llm`. It and its text come from William
Shakespeare's plays (public domain), as Andrej Karpathy's char-rnn collects them (MIT licence).
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from qlab.analysis.profile.outliers import Outliers
from qlab.data import model_files
from qlab.graph import Graph
from qlab.support.errors import check_choice
from qlab.support.frozen import Array, frozen_array

__all__ = [
    "RealOutlier",
    "Samples",
    "TokenSamples",
    "load",
    "minilm_outliers",
    "names",
    "path",
    "samples",
    "smollm2_outlier",
    "text",
    "token_samples",
]

_FOLDER = Path(__file__).parent
_FILES = {f.stem: f for f in _FOLDER.iterdir() if f.suffix in (".tflite", ".onnx", ".gguf")}
_READING = {"planted-transformer": "tokens", "shakespeare": "text"}  # the others read images
_CALIBRATION_ROWS = 64


class Samples(NamedTuple):
    """Images `x`, float32 from 0 to 1 with the shape (N, 8, 8, 1), and their digits `y`."""

    x: Array
    y: Array


class TokenSamples(NamedTuple):
    """Inputs for the transformer: 64 rows for `calibration`, and 200 others, `x`, with answers `y`.

    Each has "input_ids" and an "attention_mask", of the shape (N, 9). The id 0 is padding, which
    the mask hides. Each row starts with the id 1, and the digit d has the id d + 2.
    """

    calibration: dict[str, Array]
    x: dict[str, Array]
    y: Array


class RealOutlier(NamedTuple):
    """Figures about the input of one dense layer, a matrix of tokens by channels.

    Attributes:
        spread: The range of each channel and of each token, for `qlab.plot.outliers`.
        rows: All values of the first two tokens.
        median: The median magnitude in the whole matrix.
        layer_peaks: The largest magnitude in this tensor of each layer, up to this one.
        in_place: The outlier's channel at each of the first 64 tokens.
        as_first: The same, if that token is the first of a window.
        divergences: The model's KL divergence if this tensor alone is rounded to 8 bits, by method.
    """

    spread: Outliers
    rows: Array
    median: float
    layer_peaks: Array
    in_place: Array
    as_first: Array
    divergences: dict[str, float]


def names(reading: str = "images") -> list[str]:
    """Give the names of the bundled models that read "images", "tokens", "text" or "any"."""
    check_choice("kind of input", reading, ("images", "tokens", "text", "any"))
    return [name for name in sorted(_FILES) if reading in (_READING.get(name, "images"), "any")]


def path(name: str) -> Path:
    """Give the file of a bundled model."""
    check_choice("example", name, names("any"), "qlab.load(path) reads a file of your own.")
    return _FILES[name]


def load(name: str) -> Graph:
    """Load a bundled model."""
    return model_files.load(path(name))


def samples() -> Samples:
    """Give 360 digits that the models did not see in training."""
    with np.load(_FOLDER / "digits-samples.npz") as stored:
        return Samples(frozen_array(stored["x"]), frozen_array(stored["y"]))


def token_samples() -> TokenSamples:
    """Give rows of digits that the transformer did not see in training."""
    with np.load(_FOLDER / "token-samples.npz") as stored:
        ids, answers = stored["ids"], stored["y"]

    def inputs(rows: Array) -> dict[str, Array]:
        mask = frozen_array(rows != 0, np.int64)
        return {"input_ids": frozen_array(rows, np.int64), "attention_mask": mask}

    calibration, x = map(inputs, np.split(ids, [_CALIBRATION_ROWS]))
    return TokenSamples(calibration, x, frozen_array(answers[_CALIBRATION_ROWS:], np.int64))


def text() -> str:
    """Give 16,000 characters of Shakespeare that the language model did not see in training."""
    return (_FOLDER / "shakespeare.txt").read_text("utf-8")


def minilm_outliers() -> list[Outliers]:
    """Give the ranges in two tensors of a real transformer, whose outliers grew in training.

    tools/measure_minilm.py measured them on 16 sentences of 12 tokens. The model is
    all-MiniLM-L6-v2 by Sentence Transformers, licensed Apache-2.0.
    """
    with np.load(_FOLDER / "minilm-ranges.npz") as stored:
        ranges = {key: frozen_array(values, np.float64) for key, values in stored.items()}
    found = []
    for title in (key.removeprefix("tokens ") for key in ranges if key.startswith("tokens ")):
        channels, tokens = ranges[f"channels {title}"], ranges[f"tokens {title}"]
        clamp = float(channels.min()), float(channels.max())
        found.append(Outliers(title, (), channels, tokens, clamp))
    return found


def smollm2_outlier() -> RealOutlier:
    """Give figures about a language model's activation that is 56,000 times the median.

    The model is SmolLM2-135M-Instruct by Hugging Face, licensed Apache-2.0. The tensor is the input
    of blk.11.ffn_down. tools/measure_outlier.py measured it on 512 tokens of WikiText-2 (Merity
    and others, 2016; CC BY-SA), and rounded its values to float16.
    """
    with np.load(_FOLDER / "smollm2-outlier.npz") as stored:
        methods = stored["treatments"].tolist()
        found = {k: frozen_array(stored[k], np.float64) for k in stored if k != "treatments"}
    channels, tokens = found["channel_ranges"].T, found["token_ranges"].T
    reach = float(np.abs(channels).max())
    spread = Outliers(
        "blk.11.ffn_mul", ("blk.11.ffn_down",), channels, tokens, (-reach, reach), 255
    )
    return RealOutlier(
        spread,
        found["rows"],
        float(found["median"]),
        found["layer_peaks"],
        found["in_place"],
        found["as_first"],
        dict(zip(methods, found["divergences"].tolist(), strict=True)),
    )
