"""Raw files, which state neither a shape nor a type. The input has to settle both."""

import codecs
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qlab.data.fitting import ASK_FOR_VALUES, as_samples, as_stated, sample_shape
from qlab.graph import Tensor
from qlab.quant import DType
from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import read_file
from qlab.support.text import counted

RAW_SUFFIXES = (".bin", ".raw", ".dat")
_BYTES_JUDGED = 1 << 22
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_LINE_OF_NUMBERS = re.compile(r"^(?=.*\d)(?=.*[ \t,;\n])[-+.,;\deE \t\r]+$", re.MULTILINE)
_ASK_FOR_TYPE = "Name its type, as in dtype='{}' (--dtype on the command line)."


def _is_raw(file: Path, start: bytes) -> bool:
    """Go by the suffix, unless the file is numbers in text, as many a .dat file is."""
    text = start.decode(
        "utf-16" if start.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", "replace"
    )
    is_table = not _CONTROL_CHARACTER.search(text) and _LINE_OF_NUMBERS.search(text)
    return file.suffix.lower() in RAW_SUFFIXES and not is_table


def read_raw(file: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    """Give the samples that a file holds one after another, little-endian."""
    content, tensor = read_file(file), request.tensor
    dtype = _named(request.dtype) if request.dtype else _stored_type(file, content, request, warn)
    if len(content) % dtype.itemsize or dtype.hasobject:
        raise Error(f"{file} has {counted(len(content), 'byte')}, which are no {dtype} values.")
    flat = np.frombuffer(content, dtype if dtype.byteorder == ">" else dtype.newbyteorder("<"))
    source = f"{file} has {counted(flat.size, f'{dtype} value')}"
    samples = flat if request.language else as_samples(flat, tensor, source)
    yield as_stated(samples, tensor, request.values, file)


def _named(name: str) -> DType:
    try:
        if (dtype := np.dtype(name)).kind in "biufc":
            return dtype
    except (TypeError, ValueError, SyntaxError):
        pass
    raise Error(f"dtype names a type of numbers, such as 'float64' or '>i2', not {name!r}.")


def _stored_type(file: Path, content: bytes, request: DataRequest, warn: Warn) -> DType:
    """Choose the type to read a file in: the input's own, or float32 for real values.

    If the bytes look like another type, warn or raise, so that they are not silently misread.
    """
    tensor = request.tensor
    is_real = request.values == "real" and tensor.is_quantized
    dtype = np.dtype(np.float32 if is_real or tensor.dtype is None else tensor.dtype)
    if request.values is None and tensor.is_quantized:
        for float_type in ("float32", "float64"):
            if _could_be_floats(_values(content, float_type, tensor)):
                raise Error(
                    f"{file} may hold {float_type} real values, or {tensor.type_name} codes. "
                    + ASK_FOR_VALUES
                )
    if dtype == np.float32:
        return _float_type(file, content, tensor, warn)
    # NumPy's default for integers is int64. Read as int32, every other value is 0.
    if dtype == np.int32 and (wide := _values(content, "int64", tensor)).size > 1:  # noqa: SIM102
        if wide.any() and np.array_equal(wide, wide.astype(np.int32)):
            raise Error(f"{file} may hold int32 or int64 values. {_ASK_FOR_TYPE.format('int64')}")
    return dtype


def _float_type(file: Path, content: bytes, tensor: Tensor, warn: Warn) -> DType:
    """Tell float32 from float64, which is what NumPy writes by default.

    Read as float32, the lower half of each float64 is noise, or is 0 if the number is a round one.
    """
    singles, doubles = (_values(content, name, tensor) for name in ("float32", "float64"))
    is_noise = np.count_nonzero(~_is_ordinary(singles)) > singles.size / 8
    if doubles.any() and _is_ordinary(doubles).all():
        if is_noise and _is_ordinary(singles[1::2]).all():
            warn("makes no sense as float32 values, and is read as float64.")
            return np.dtype(np.float64)
        if doubles.size > 1 and not singles[::2].any():
            raise Error(
                f"{file} may hold float64 values, or float32 ones of which every other is 0. "
                + _ASK_FOR_TYPE.format("float64")
            )
    if is_noise:
        warn(
            "holds NaN, huge or tiny values when read as float32, so it may be of another type. "
            + _ASK_FOR_TYPE.format("uint8")
        )
    return np.dtype(np.float32)


def _values(content: bytes, name: str, tensor: Tensor) -> Array:
    """Give the file's first values in a type, or none if they would be no whole samples."""
    dtype = np.dtype(name).newbyteorder("<")
    sample_bytes = dtype.itemsize * max(math.prod(sample_shape(tensor) or ()), 1)
    return np.frombuffer(b"" if len(content) % sample_bytes else content[:_BYTES_JUDGED], dtype)


def _is_ordinary(values: Array, smallest: float = 1e-18, largest: float = 1e18) -> Array:
    sizes = np.abs(values)
    with np.errstate(invalid="ignore"):
        return np.asarray((sizes == 0) | ((sizes > smallest) & (sizes < largest)))


def _could_be_floats(values: Array) -> bool:
    """Tell whether bytes that were read as floats look like real data.

    Integer codes misread as floats jump over dozens of orders of magnitude, or are constant.
    """
    is_varied = values.size >= 4 and len(set(values.tobytes())) >= 3
    return is_varied and bool(_is_ordinary(values, 1e-10, 1e6).all())


READER = DataReader("raw", _is_raw, read_raw)
