"""Arrays in files: NumPy's .npy and .npz."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from tokenize import TokenError

import numpy as np

from qlab.data.fitting import as_stated, scaled_pixels
from qlab.data.raw import RAW_SUFFIXES
from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.runtime.inputs import fits_input, is_stack
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import Array
from qlab.support.limits import current_limits
from qlab.support.storage import PathLike, as_path, read_file
from qlab.support.text import join_words

ARRAY_STARTS = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")  # .npy, .npz, and an empty .npz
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


@np.errstate(all="ignore")  # the product of a damaged shape overflows before it is refused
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
        source, mode = (file, "r") if is_mapped else (BytesIO(content), None)
        stored = np.load(source, mode, allow_pickle=False)  # type: ignore[arg-type]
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


def _is_array(file: Path, start: bytes) -> bool:
    suffix = file.suffix.lower()
    starts = ARRAY_STARTS[:1] if suffix in RAW_SUFFIXES else ARRAY_STARTS
    return start.startswith(starts) or suffix in (".npy", ".npz")


def read_samples(file: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    """Yield the file's array of samples, converted as the options `pixels` and `values` ask."""
    array, tensor = _pick(read_arrays(file), request, file), request.tensor
    if not array.itemsize:
        raise Error(f"{file} holds values of the type {array.dtype}, which are no numbers.")
    if not array.size:  # the file's size is then no bound on the other axes
        current_limits().check_array(array.shape, array.itemsize, f"the empty array in {file}")
    if request.pixels is not None:
        if array.dtype == np.uint8:
            yield scaled_pixels(array, tensor, request.pixels)
            return
        warn(f"holds {array.dtype} values. pixels scales only uint8 ones, so it has no effect.")
    yield as_stated(array, tensor, request.values, file)


def _pick(arrays: Mapping[str, Array], request: DataRequest, file: Path) -> Array:
    """Choose an array: by `key`, by the input's name, or as the only one whose shape fits."""
    tensor = request.tensor
    if request.key is not None and "" not in arrays:
        check_choice(f"array in {file} named", request.key, arrays)
        return arrays[request.key]
    if tensor.name in arrays:
        return arrays[tensor.name]
    fitting = [
        array
        for array in arrays.values()
        if array.dtype.kind in "biufc"
        and (fits_input(tensor, array.shape) or is_stack(tensor, array.shape))
    ]
    for candidates in (list(arrays.values()), fitting):
        if len(candidates) == 1:
            return candidates[0]
    found = join_words(f"{key!r} {array.shape}" for key, array in arrays.items())
    raise Error(
        f"{file} holds {found}, and {'several' if fitting else 'none'} of them could be the input "
        f"of shape {tensor.shape}. Name the right one with key= (--key on the command line)."
    )


def _folder_rank(file: Path) -> int | None:
    """Rank an .npz file after other samples, since beside them it holds their labels."""
    return {".npy": 0, ".npz": 1}.get(file.suffix.lower())


READER = DataReader("NumPy", _is_array, read_samples, folder_rank=_folder_rank)
