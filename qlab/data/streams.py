"""Choosing a reader for each file, and reading the files one after another."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from qlab.data.folders import files_in
from qlab.data.text import windows_of
from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.registry import current_registry
from qlab.runtime.batches import batch_size
from qlab.runtime.inputs import fits_input, is_stack, takes_batches
from qlab.runtime.text_data import check_window, check_window_count
from qlab.support.errors import Error, warn_about_data
from qlab.support.frozen import Array
from qlab.support.progress import Advance
from qlab.support.storage import read_file
from qlab.support.text import counted, join_words, quoted, shorten

_TELLING_BYTES = 4096
_MOST_FILES_NAMED = 3
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


@dataclass(frozen=True, eq=False, repr=False)
class DataStream:
    """The samples for one input. Each loop over it reads the files again, one at a time."""

    path: Path
    files: Sequence[tuple[Path, DataReader]]
    request: DataRequest
    _said: set[str] = field(default_factory=set)

    def __iter__(self) -> Iterator[Array]:
        tensor = self.request.tensor
        arrays = (array for _, array in self.by_file())
        for (shape, _), alike in groupby(arrays, lambda array: (array.shape, array.dtype)):
            # Each batch has its overhead, so single samples are gathered.
            has_batch_axis = shape[:1] == (1,) and len(shape) == len(tensor.shape or ())
            size = batch_size(math.prod(shape)) if has_batch_axis and takes_batches(tensor) else 1
            while batch := list(islice(alike, size)):
                yield np.concatenate(batch) if len(batch) > 1 else batch[0]

    def by_file(self, advance: Advance | None = None) -> Iterator[tuple[Path, Array]]:
        """Give each array with its file. A language model's windows come one by one."""
        found = self._all_arrays(advance)
        if self.request.language is None:
            return found
        cut = ((file, windows_of(ids, self.request, file)) for file, ids in found)
        rows = ((file, row[np.newaxis]) for file, windows in cut for row in windows)
        return islice(rows, self.request.windows)

    def _all_arrays(self, advance: Advance | None) -> Iterator[tuple[Path, Array]]:
        for file, reader in self.files:
            yield from ((file, array) for array in self.read(file, reader))
            if advance:
                advance(1)

    def read(self, file: Path, reader: DataReader) -> Iterator[Array]:
        """Give the samples of one of the files."""
        tensor, in_folder = self.request.tensor, file != self.path
        batch = (tensor.shape or (1,))[0] or 1  # several files may make up a fixed batch
        for array in _arrays_from(reader, file, self.request, self._warner(file)):
            # Among a thousand files, an error about the shape has to name the one.
            shapes = (array.shape, (batch, *array.shape[1:]))
            if in_folder and not any(fits_input(tensor, s) or is_stack(tensor, s) for s in shapes):
                raise Error(
                    f"{file} gives the shape {array.shape}, but the input {tensor.name!r} takes "
                    f"{tensor.shape}. If it is no sample, move it out of the folder."
                )
            yield array

    def notes(self, reader: DataReader | None = None) -> list[str]:
        """Say what reading does to the values, for all files or for those of one reader."""
        notes = []
        for file, each in self.files:
            if each.describe and reader in (None, each):
                with _calling(each, file):
                    notes.append(each.describe(file, self.request))
        return list(dict.fromkeys(filter(None, notes)))

    def _warner(self, file: Path) -> Warn:
        """Return a reader's `warn`. It says each thing once, so 1,000 files give one warning."""

        def warn(remark: str) -> None:
            if remark not in self._said:
                self._said.add(remark)
                others = " Later files are not named." if len(self.files) > 1 else ""
                warn_about_data(f"{file} {remark}{others}")

        return warn

    def __repr__(self) -> str:
        return f"<DataStream {shorten(self.path.name)}: {counted(len(self.files), 'file')}>"


def open_stream(path: Path, request: DataRequest) -> DataStream:
    """Find the files at a path, and the reader of each."""
    if request.language:
        check_window(request.language, request.window)
    elif (request.window, request.windows) != (None, None):
        raise Error("Only a language model's data is cut into windows. Leave that option out.")
    check_window_count(request.windows)
    if not path.is_dir():
        return DataStream(path, [(path, _reader_of(path, request) or _no_data(path))], request)
    stream = DataStream(path, _sample_files(path, request), request)
    # A folder may mix sounds of two rates, or tables with different columns.
    for reader in current_registry().data_readers.values():
        if len(notes := stream.notes(reader)) > 1:
            warn_about_data(f"The {reader.name} files in {path} differ. {notes[0]} {notes[1]}")
    return stream


def _reader_of(file: Path, request: DataRequest) -> DataReader | None:
    is_pipe = file.exists() and not file.is_file()  # which can be read only once
    start = b"" if is_pipe else read_file(file, _TELLING_BYTES)
    for reader in current_registry().data_readers.values():
        with _calling(reader, file):
            if (request.language or not reader.needs_language) and reader.recognizes(file, start):
                return reader
    return None


@contextmanager
def _calling(reader: DataReader, file: Path) -> Iterator[None]:
    """Turn a crash in a reader into an error that names its plugin and the file."""
    try:
        yield
    except (Error, MemoryError, Warning):  # a warning is raised if the user has asked for that
        raise
    except Exception as crash:
        culprit = current_registry().culprit(reader)
        raise Error(f"{culprit} raised {type(crash).__name__} on {file}: {crash}") from crash


def _arrays_from(
    reader: DataReader, file: Path, request: DataRequest, warn: Warn
) -> Iterator[Array]:
    """Yield what a reader finds in a file. Raise unless that is one or more arrays."""
    found_any = False
    with _calling(reader, file):
        arrays = reader.read(file, request, warn)
        # A loop over a lone array would take it apart into rows.
        for array in [arrays] if isinstance(arrays, np.ndarray) else arrays:
            if not isinstance(array, np.ndarray):
                culprit = current_registry().culprit(reader)
                raise Error(f"{culprit} must give arrays, but gave {quoted(array)} for {file}.")
            found_any = True
            yield array
    if not found_any:
        raise Error(f"{current_registry().culprit(reader)} found no samples in {file}.")


def _no_data(file: Path) -> DataReader:
    """Raise the error for a file that no reader recognizes."""
    if not current_registry().data_readers:
        raise Error(f"Cannot read {file}, because no plugin with data readers is loaded.")
    if read_file(file, 2).startswith(_PICKLES):
        raise Error(f"{file} is a pickle, which could run any code. Save it with numpy.save.")
    raise Error(
        f"{file} is no text, array or image, and no WAV sound. Convert it to one of those. "
        "A file of bare values, with no header or compression, ends in .bin."
    )


def _sample_files(folder: Path, request: DataRequest) -> list[tuple[Path, DataReader]]:
    """Return a folder's sample files, each with its reader, and warn of any other file.

    Only the files of the lowest `folder_rank` count, so that labels.csv beside images is left out.
    """
    files = files_in(folder)
    # A broken link is asked for too, since it is a missing sample. A pipe might never answer.
    readers = {
        file: _reader_of(file, request) for file in files if file.is_file() or not file.exists()
    }
    by_rank: dict[int, list[tuple[Path, DataReader]]] = {}
    for file, reader in readers.items():
        if reader:
            with _calling(reader, file):
                if (rank := reader.folder_rank(file)) is not None:
                    by_rank.setdefault(rank, []).append((file, reader))
    chosen = by_rank[min(by_rank)] if by_rank else []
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
