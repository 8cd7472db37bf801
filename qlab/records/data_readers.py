"""A reader for one kind of data file, and the request that it is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from qlab.graph import Language, Tensor
from qlab.support.frozen import Array

VALUE_KINDS = ("real", "codes")
RESIZINGS = ("stretch", "crop")


@dataclass(frozen=True)
class DataRequest:
    """What a `DataReader` is asked for: samples for the model's input `tensor`.

    `language` is the model's, if it takes text. The other fields are the options of
    `qlab.load_data`, as the user gave them.
    """

    tensor: Tensor
    pixels: str | None = None
    resize: str = "stretch"
    values: str | None = None
    key: str | None = None
    dtype: str | None = None
    header: bool | None = None
    window: int | None = None
    windows: int | None = None
    language: Language | None = None


Warn: TypeAlias = Callable[[str], None]
"""Gives a `DataWarning` about the file being read. The file's name is put before the text."""


@dataclass(frozen=True)
class DataReader:
    """One kind of data file, for `load_data`, `stream_data` and the command line.

    Attributes:
        name: What such a file is called in messages, such as "WAV".
        recognizes: `recognizes(path, start)` tells whether a file is of this kind. `start` is its
            first 4,096 bytes.
        read: `read(path, request, warn)` returns or yields arrays, each with one sample or several.
            It calls `warn("has ...")` if it has to drop or change anything.
        describe: `describe(path, request)` says in a sentence what reading does to the values.
            The command line prints it, and a folder whose files differ in it gets a warning.
        folder_rank: `folder_rank(path)` is 0 for a file that surely holds samples, higher for one
            that may hold labels or notes, and None for one to leave out. Of a folder, only the
            files of the lowest rank are read.
        needs_language: Whether it is asked only for a model that takes text.
    """

    name: str
    recognizes: Callable[[Path, bytes], bool] = field(repr=False)
    read: Callable[[Path, DataRequest, Warn], Iterable[Array]] = field(repr=False)
    describe: Callable[[Path, DataRequest], str] | None = field(default=None, repr=False)
    folder_rank: Callable[[Path], int | None] = field(default=lambda path: 0, repr=False)
    needs_language: bool = False
