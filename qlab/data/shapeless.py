"""Raw files and tables, which state neither a shape nor a type. The input has to settle both."""

import math
from pathlib import Path

import numpy as np

from qlab.data.tables import read_table
from qlab.errors import Error
from qlab.frozen import Array
from qlab.graph import Tensor
from qlab.quant import code_range, is_integer, representable_range
from qlab.storage import read_file
from qlab.text import counted


def _as_samples(flat: Array, tensor: Tensor, source: str) -> Array:
    if (shape := _sample_shape(tensor)) is None:
        if tensor.shape is not None and tensor.shape.count(None) == 1:
            sizes = [-1 if size is None else size for size in tensor.shape]
            if flat.size and not flat.size % max(-math.prod(sizes), 1):
                return flat.reshape(sizes)
        raise Error(f"{source}, and the input's shape {tensor.shape} is open. Use an .npy file.")
    if not flat.size or flat.size % max(size := math.prod(shape), 1):
        raise Error(
            f"{source}, but a sample of {tensor.name!r} has {counted(math.prod(shape), 'value')}."
        )
    samples = flat.reshape(flat.size // max(size, 1), *shape)
    if shape[:1] == (1,):
        return samples[:, 0]
    return samples[0, ...] if len(samples) == 1 else samples


def samples_from_bytes(file: Path, tensor: Tensor, values: str | None) -> Array:
    """Read a raw file. `values` is "real", "codes" or None."""
    content, is_real = read_file(file), values == "real" and tensor.is_quantized
    dtype = np.dtype(np.float32 if is_real or tensor.dtype is None else tensor.dtype)
    if len(content) % dtype.itemsize or dtype.hasobject:
        raise Error(f"{file} has {counted(len(content), 'byte')}, which are no {dtype} values.")
    if values is None and tensor.is_quantized and _looks_like_float32(content, tensor):
        raise Error(
            f"{file} may hold float32 real values, or {tensor.type_name} codes. "
            "Say which, with values='real' or 'codes' (--values on the command line)."
        )
    flat = np.frombuffer(content, dtype.newbyteorder("<"))
    return _as_samples(flat, tensor, f"{file} has {counted(flat.size, f'{dtype} value')}")


def _looks_like_float32(content: bytes, tensor: Tensor) -> bool:
    """Codes that are read as floats jump over dozens of orders of magnitude, or are constant."""
    size = math.prod(_sample_shape(tensor) or ())
    if len(content) < 16 or len(content) % (4 * max(size, 1)) or len(set(content)) < 3:
        return False
    sizes = np.abs(np.frombuffer(content, "<f4"))
    with np.errstate(invalid="ignore"):
        return bool(((sizes == 0) | ((sizes > 1e-10) & (sizes < 1e6))).all())


def samples_from_table(file: Path, tensor: Tensor, values: str | None) -> Array:
    """Read a table. `values` is "real", "codes" or None."""
    shape = _sample_shape(tensor)
    table = read_table(file, None if shape is None else math.prod(shape))
    rows, columns = table.shape
    source = f"{file} has {counted(rows, 'row')} of {counted(columns, 'number')}"
    # A row is a sample, a row of one, or one of a list of values. Any other would cut across them.
    if shape is not None and rows > 1:
        widths = {math.prod(shape[axis:]) for axis in range(len(shape) + 1)}
        if columns not in widths:
            extra = " Is a column a label or an index?" * (columns == math.prod(shape) + 1)
            raise Error(f"{source}, but a sample of {tensor.name!r} has the shape {shape}.{extra}")
    return _as_samples(_typed(table.ravel(), tensor, values, file), tensor, source)


def _typed(numbers: Array, tensor: Tensor, values: str | None, file: Path) -> Array:
    """Give a table's numbers as floats, or as integers where that is what they are."""
    if tensor.type_name == "bool" and np.isin(numbers, (0, 1)).all():
        return numbers.astype(bool)
    if not is_integer(tensor.dtype) or (tensor.is_quantized and values == "real"):
        return numbers
    low, high = code_range(tensor.type_name)
    fits = (numbers == np.rint(numbers)) & (low <= numbers) & (numbers <= high)
    if tensor.quant and values is None:
        lowest, highest = representable_range(tensor.quant, tensor.type_name)
        if fits.all() and (numbers.min() < lowest - 1 or numbers.max() > highest + 1):
            raise Error(
                f"{file} holds whole numbers beyond the input's real range, {lowest:.4g} to "
                f"{highest:.4g}, so they may be codes. Say which they are, with values='real' or "
                "'codes' (--values on the command line)."
            )
        return numbers
    if not fits.all():
        raise Error(f"{file} holds {numbers[~fits][0]:g}, which is no {tensor.type_name} value.")
    return numbers.astype(tensor.dtype)


def _sample_shape(tensor: Tensor) -> tuple[int, ...] | None:
    """Give the shape of one sample, if only the batch size may be unknown."""
    if tensor.shape is None or None in tensor.shape[1:] or tensor.shape == (None,):
        return None
    return tuple(1 if size is None else size for size in tensor.shape)
