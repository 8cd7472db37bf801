"""Arrays in files: NumPy's .npy and .npz."""

import zipfile
import zlib
from collections.abc import Mapping
from io import BytesIO
from tokenize import TokenError

import numpy as np

from qlab.errors import Error
from qlab.frozen import Array
from qlab.storage import PathLike, read_file, write_file

_NPY, _NPZ = b"\x93NUMPY", b"PK"
_DAMAGE = (ValueError, OSError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


def read_arrays(path: PathLike) -> dict[str, Array]:
    """Give the arrays of an .npz file by name, or that of an .npy file under the name ""."""
    content = read_file(path)
    if not content.startswith((_NPY, _NPZ)):
        raise Error(f"{path} is no .npy or .npz file. Write one with numpy.save(path, array).")
    try:
        stored = np.load(BytesIO(content), allow_pickle=False)  # a pickle could run any code
        arrays = {"": stored} if isinstance(stored, np.ndarray) else dict(stored)
    except (*_DAMAGE, MemoryError) as problem:
        if "allow_pickle" in str(problem):
            raise Error(f"{path} holds Python objects. Save a plain array of numbers.") from None
        raise Error(f"{path} is cut off or damaged: {problem}") from None
    arrays = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
    if not arrays:
        raise Error(f"{path} holds no array. Write one with numpy.savez(path, x=array).")
    return arrays


def write_arrays(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. Unlike `numpy.savez`, this takes any name and adds no suffix."""
    stream = BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            if array.dtype.hasobject:  # such as a resource handle, which has no values to store
                continue
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    write_file(path, stream.getvalue())
