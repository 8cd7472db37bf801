"""What a reader of one kind of data file is, and what it is asked for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from qlab.graph import Tensor
from qlab.support.errors import warn_about_data
from qlab.support.frozen import Array

VALUE_KINDS = ("real", "codes")
RESIZINGS = ("stretch", "crop")


@dataclass(frozen=True)
class Request:
    """The input that samples are wanted for, and the options of `load_data`."""

    tensor: Tensor
    pixels: str | None = None
    resize: str = "stretch"
    values: str | None = None
    key: str | None = None
    dtype: str | None = None
    header: bool | None = None


Warn = Callable[[str], None]
"""Tells the user what a file has lost. It takes a sentence, less the file's name at its start."""


@dataclass(frozen=True)
class Reader:
    """One kind of data file.

    Attributes:
        name: What such a file is called.
        recognizes: Tells from a path and the file's first bytes whether it is of this kind.
        read: Gives the file's samples, in one array or in several.
        describe: Says in a sentence what reading does to the values, if that is not obvious.
    """

    name: str
    recognizes: Callable[[Path, bytes], bool]
    read: Callable[[Path, Request, Warn], Iterable[Array]]
    describe: Callable[[Path, Request], str] | None = None


def warner(file: Path, said: set[str], *, among_many: bool) -> Warn:
    """Give a `Warn` that skips what has been `said`, so that 1,000 files give one warning."""

    def warn(remark: str) -> None:
        if remark not in said:
            said.add(remark)
            warn_about_data(f"{file} {remark}" + " Later files are not named." * among_many)

    return warn
