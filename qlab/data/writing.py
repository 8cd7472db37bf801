"""Writing tensors to a file, in the format that its suffix names."""

import csv
import io
import json
import zipfile
from collections.abc import Callable, Mapping

import numpy as np

from qlab.graph import plain
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import PathLike, as_path, write_file
from qlab.support.text import counted, join_words, printable

Writer = Callable[[PathLike, Mapping[str, Array]], None]


def writer_for(path: PathLike) -> Writer:
    """Give the function that writes a path's format. A name with no suffix gets an .npz file."""
    writers = {
        ".npz": write_arrays,
        ".npy": _write_array,
        ".csv": write_table,
        ".json": _write_json,
    }
    if (suffix := as_path(path).suffix.lower() or ".npz") not in writers:
        raise Error(f"Cannot write tensors to {path}. End it in {join_words(writers, 'or')}.")
    return writers[suffix]


def write_arrays(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. Unlike `numpy.savez`, this takes any name and adds no suffix."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.hasobject:  # such as a resource handle, which has no values to store
                continue
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    write_file(path, stream.getvalue())


def _write_array(path: PathLike, arrays: Mapping[str, Array]) -> None:
    stored = [array for array in arrays.values() if not array.dtype.hasobject]
    if len(stored) != 1:
        found = counted(len(stored), "tensor")
        raise Error(f"An .npy file holds one array, but there are {found}. End {path} in .npz.")
    np.save(stream := io.BytesIO(), stored[0], allow_pickle=False)
    write_file(path, stream.getvalue())


def _write_json(path: PathLike, arrays: Mapping[str, Array]) -> None:
    values = {name: plain(array) for name, array in arrays.items() if not array.dtype.hasobject}
    write_file(path, json.dumps(values).encode())


def write_table(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write a CSV file with a row for each value: the array's name, the index, and the value."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("tensor", "index", "value"))
    for name, array in arrays.items():
        # A spreadsheet would run a cell that starts like a formula. An apostrophe marks it as text.
        cell = "'" * name.lstrip().startswith(("=", "+", "-", "@")) + printable(name)
        for index, value in np.ndenumerate(array) if not array.dtype.hasobject else ():
            writer.writerow((cell, " ".join(map(str, index)), str(value)))
    write_file(path, text.getvalue().encode())
