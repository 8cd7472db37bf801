"""The smaller things that a plugin can bring: file formats and calibrators."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from qlab.graph import Graph
from qlab.quant import Distribution
from qlab.records.ops import OpDef


@dataclass(frozen=True)
class Format:
    """A file format. `recognizes` judges a file by its bytes, since suffixes often lie.

    `read` and `write` get the op definitions, in which a plugin's op says how it is spelt.
    `read` also gets the file's folder, for data that lies beside it.

    A format whose files are too large to hold twice works by path, and may leave those two None.

    Attributes:
        read_path: `read_path(path, ops)` stands in for `read`. `recognizes` then gets only a file's
            first 4,096 bytes.
        write_path: `write_path(graph, ops, path)` stands in for `write`. It writes to an empty
            folder, perhaps more files than `path`. Once it has returned, all are moved one folder
            up, into their place.
        size: `size(graph, ops)` gives the bytes that would be written, without writing them.
        number_formats: The only number formats that its files can hold, if there is such a list.
            `quantize` takes the first of each width for `weight_bits`, and mixes those for
            `max_bytes`.
        recognizes_folder: Tells whether a folder is a model for `read_path`.
        prefix: How the names of models that lie elsewhere start, such as "hf:".
        fetch: From such a name, less the prefix, to a file or a folder on this machine.
    """

    name: str
    suffixes: tuple[str, ...]
    recognizes: Callable[[bytes], bool] = field(repr=False)
    read: Callable[[bytes, Mapping[str, OpDef], Path], Graph] | None = field(repr=False)
    write: Callable[[Graph, Mapping[str, OpDef]], bytes] | None = field(default=None, repr=False)
    _: KW_ONLY
    read_path: Callable[[Path, Mapping[str, OpDef]], Graph] | None = field(default=None, repr=False)
    write_path: Callable[[Graph, Mapping[str, OpDef], Path], None] | None = field(
        default=None, repr=False
    )
    size: Callable[[Graph, Mapping[str, OpDef]], int] | None = field(default=None, repr=False)
    recognizes_folder: Callable[[Path], bool] | None = field(default=None, repr=False)
    number_formats: tuple[str, ...] = ()
    prefix: str = ""
    fetch: Callable[[str], Path] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Calibrator:
    """A way to choose a tensor's real range from the values that were seen in it.

    `choose(values, codes)` gives (low, high) for a type with that many codes. It is then widened to
    hold 0.
    """

    name: str
    choose: Callable[[Distribution, int], tuple[float, float]] = field(repr=False)
