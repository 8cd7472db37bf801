"""The smaller things that a plugin can bring: file formats and calibrators."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from qlab.graph import Graph
from qlab.quant import Distribution
from qlab.records.ops import OpDef


@dataclass(frozen=True)
class Format:
    """A file format. `recognizes` judges a file by its bytes, since suffixes often lie.

    `read` and `write` get the op definitions, in which a plugin's op says how it is spelt.
    `read` also gets the file's folder, for data that lies beside it.
    """

    name: str
    suffixes: tuple[str, ...]
    recognizes: Callable[[bytes], bool] = field(repr=False)
    read: Callable[[bytes, Mapping[str, OpDef], Path], Graph] = field(repr=False)
    write: Callable[[Graph, Mapping[str, OpDef]], bytes] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Calibrator:
    """A way to choose a tensor's real range from the values that were seen in it.

    `choose(values, codes)` gives (low, high) for a type with that many codes. It is then widened to
    hold 0.
    """

    name: str
    choose: Callable[[Distribution, int], tuple[float, float]] = field(repr=False)
