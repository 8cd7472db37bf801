"""Small bundled models, and samples to run them on.

All are made from the "Optical Recognition of Handwritten Digits" data of E. Alpaydin and
C. Kaynak (1998), UCI Machine Learning Repository, licensed CC BY 4.0, as scikit-learn ships it.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from qlab.data import model_files
from qlab.graph import Graph
from qlab.support.errors import check_choice
from qlab.support.frozen import Array, frozen_array

__all__ = ["Samples", "load", "names", "path", "samples"]

_FOLDER = Path(__file__).parent
_FILES = {file.stem: file for file in _FOLDER.iterdir() if file.suffix in (".tflite", ".onnx")}


class Samples(NamedTuple):
    """Images `x`, float32 from 0 to 1 with the shape (N, 8, 8, 1), and their digits `y`."""

    x: Array
    y: Array


def names() -> list[str]:
    """Give the names of the bundled models."""
    return sorted(_FILES)


def path(name: str) -> Path:
    """Give the file of a bundled model."""
    check_choice("example", name, names(), "qlab.load(path) reads a file of your own.")
    return _FILES[name]


def load(name: str) -> Graph:
    """Load a bundled model."""
    return model_files.load(path(name))


def samples() -> Samples:
    """Give 360 digits that the models did not see in training."""
    with np.load(_FOLDER / "digits-samples.npz") as stored:
        return Samples(frozen_array(stored["x"]), frozen_array(stored["y"]))
