"""Arrays in files: NumPy's .npy and .npz."""

import zipfile
import zlib
from collections.abc import Mapping
from io import BytesIO
from tokenize import TokenError

import numpy as np

from qlab.errors import Error
from qlab.frozen import Array
from qlab.limits import current_limits
from qlab.storage import PathLike, as_path, read_file, write_file

ARRAY_STARTS = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")  # .npy, .npz, and an empty .npz
RAW_SUFFIXES = (".bin", ".raw", ".dat")
_LARGEST_READ_AT_ONCE = 64 << 20  # bytes; a larger .npy file is mapped, and read as it is used
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    RuntimeError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
    SyntaxError,
    TypeError,
    OverflowError,
)


def read_arrays(path: PathLike) -> dict[str, Array]:
    """Give the arrays of an .npz file by name, or that of an .npy file under the name ""."""
    file = as_path(path)
    is_mapped = (
        file.is_file()
        and file.stat().st_size > _LARGEST_READ_AT_ONCE
        and read_file(path, 6) == ARRAY_STARTS[0]
    )
    content = ARRAY_STARTS[0] if is_mapped else read_file(path)
    if not content.startswith(ARRAY_STARTS):
        raise Error(f"{path} is no .npy or .npz file. Write one with numpy.save(path, array).")
    try:
        # A pickle could run any code.
        stored = np.load(
            file if is_mapped else BytesIO(content), "r" if is_mapped else None, allow_pickle=False
        )
        if isinstance(stored, np.ndarray):
            return {"": stored}
        unpacked = sum(member.file_size for member in stored.zip.infolist())
        current_limits().check("file_bytes", unpacked, f"The unpacked size in bytes of {path}")
        arrays = dict(stored)
    except (*_DAMAGE, MemoryError) as problem:
        if "allow_pickle" in str(problem):
            raise Error(f"{path} holds Python objects. Save a plain array of numbers.") from None
        raise Error(f"{path} is cut off or damaged: {problem}") from None
    arrays = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
    if not arrays:
        raise Error(
            f"{path} is a ZIP archive with no NumPy array, as Excel and PyTorch files are. "
            "Save a sheet as CSV, and a tensor with numpy.save."
        )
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
