"""Choosing a reader for each file, and reading the files one after another."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from qlab.data import arrays, images, raw, tables, wav
from qlab.data.folders import files_in
from qlab.data.reader import Reader, Request, warner
from qlab.runtime.batches import batch_size
from qlab.runtime.inputs import fits_input, is_stack, takes_batches
from qlab.support.errors import Error, warn_about_data
from qlab.support.frozen import Array
from qlab.support.storage import read_file
from qlab.support.text import counted, join_words, shorten

# The first that recognizes a file reads it, so those that go by the content come first.
READERS = (arrays.READER, wav.READER, images.READER, raw.READER, tables.READER)
_TELLING_BYTES = 4096
_MOST_FILES_NAMED = 3
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


@dataclass(frozen=True, eq=False, repr=False)
class DataStream:
    """The samples for one input. Each loop over it reads the files again, one at a time."""

    path: Path
    files: Sequence[tuple[Path, Reader]]
    request: Request
    _said: set[str] = field(default_factory=set)

    def __iter__(self) -> Iterator[Array]:
        tensor = self.request.tensor
        arrays = (array for file, reader in self.files for array in self.read(file, reader))
        for (shape, _), alike in groupby(arrays, lambda array: (array.shape, array.dtype)):
            # Each batch has its overhead, so single samples are gathered.
            has_batch_axis = shape[:1] == (1,) and len(shape) == len(tensor.shape or ())
            size = batch_size(math.prod(shape)) if has_batch_axis and takes_batches(tensor) else 1
            while batch := list(islice(alike, size)):
                yield np.concatenate(batch) if len(batch) > 1 else batch[0]

    def read(self, file: Path, reader: Reader) -> Iterator[Array]:
        """Give the samples of one of the files."""
        tensor, in_folder = self.request.tensor, file != self.path
        batch = (tensor.shape or (1,))[0] or 1  # several files may make up a fixed batch
        warn = warner(file, self._said, among_many=len(self.files) > 1)
        for array in reader.read(file, self.request, warn):
            # Among a thousand files, an error about the shape has to name the one.
            shapes = (array.shape, (batch, *array.shape[1:]))
            if in_folder and not any(fits_input(tensor, s) or is_stack(tensor, s) for s in shapes):
                raise Error(
                    f"{file} gives the shape {array.shape}, but the input {tensor.name!r} takes "
                    f"{tensor.shape}. If it is no sample, move it out of the folder."
                )
            yield array

    def notes(self, reader: Reader | None = None) -> list[str]:
        """Say what reading does to the values, for all files or for those of one reader."""
        described = (
            each.describe(file, self.request)
            for file, each in self.files
            if each.describe and reader in (None, each)
        )
        return list(dict.fromkeys(filter(None, described)))

    def __repr__(self) -> str:
        return f"<DataStream {shorten(self.path.name)}: {counted(len(self.files), 'file')}>"


def open_stream(path: Path, request: Request) -> DataStream:
    """Find the files at a path, and the reader of each."""
    if not path.is_dir():
        return DataStream(path, [(path, _reader_of(path) or _no_data(path))], request)
    stream = DataStream(path, _sample_files(path), request)
    for reader in READERS:  # such as sounds of two rates, or tables with other columns
        if len(notes := stream.notes(reader)) > 1:
            warn_about_data(f"The {reader.name} files in {path} differ. {notes[0]} {notes[1]}")
    return stream


def _reader_of(file: Path) -> Reader | None:
    is_pipe = file.exists() and not file.is_file()  # which can be read only once
    start = b"" if is_pipe else read_file(file, _TELLING_BYTES)
    return next((reader for reader in READERS if reader.recognizes(file, start)), None)


def _no_data(file: Path) -> Reader:
    if read_file(file, 2).startswith(_PICKLES):
        raise Error(f"{file} is a pickle, which could run any code. Save it with numpy.save.")
    raise Error(
        f"{file} is no text, array or image, and no WAV sound. Convert it to one of those. "
        "A file of bare values, with no header or compression, ends in .bin."
    )


def _sample_files(folder: Path) -> list[tuple[Path, Reader]]:
    """Give a folder's samples, and warn of any other file.

    Text and .npz files beside other samples hold labels or notes, so they count only on their own.
    """
    files = files_in(folder)
    # A broken link is asked for too, since it is a missing sample. A pipe might never answer.
    readers = {file: _reader_of(file) for file in files if file.is_file() or not file.exists()}
    known = [(file, reader) for file, reader in readers.items() if reader]
    texts = [pair for pair in known if pair[1] is tables.READER]
    archives = [
        pair for pair in known if pair[0].suffix.lower() != ".npy" and pair[1] is arrays.READER
    ]
    aside = {file for file, _ in (*texts, *archives)}
    chosen = (
        [pair for pair in known if pair[0] not in aside]
        or [pair for pair in archives if pair[0].suffix.lower() == ".npz"]
        or [pair for pair in texts if pair[0].suffix.lower() in tables.TABLE_SUFFIXES]
    )
    if not chosen:
        raise Error(f"The folder {folder} holds no image, sound, array, table or .bin file.")
    if left := sorted(set(files).difference(file for file, _ in chosen)):
        names = [str(file.relative_to(folder)) for file in left[:_MOST_FILES_NAMED]]
        names += [f"{len(left) - len(names):,} more"] * (len(left) > len(names))
        warn_about_data(
            f"{folder} has {counted(len(chosen), 'file')} of samples. "
            f"Left out, as of another kind: {join_words(names)}."
        )
    return chosen
