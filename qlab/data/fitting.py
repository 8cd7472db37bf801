"""Giving a file's numbers the shape and the type of an input, where the file leaves them open."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from qlab.graph import Shape, Tensor
from qlab.quant import code_range, is_integer
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.limits import current_limits
from qlab.support.text import counted

ASK_FOR_VALUES = "Say which, with values='real' or 'codes' (--values on the command line)."


def sample_shape(tensor: Tensor) -> Shape | None:
    """Give the shape of one sample, if only the batch size may be unknown."""
    if tensor.shape is None or None in tensor.shape[1:] or tensor.shape == (None,):
        return None
    return tuple(1 if size is None else size for size in tensor.shape)


def check_sample_size(tensor: Tensor) -> None:
    """Raise unless a reader may stretch or pad a small file to the size of this input."""
    itemsize = 4 if tensor.dtype is None else tensor.dtype.itemsize
    current_limits().check_array(tensor.shape or (), itemsize, f"the input {tensor.name!r}")


def as_samples(flat: Array, tensor: Tensor, source: str) -> Array:
    """Reshape a flat array into samples for the input `tensor`.

    If the values make no whole number of samples, raise an error that starts with `source`.
    """
    if (shape := sample_shape(tensor)) is None:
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


def are_codes(numbers: Array, tensor: Tensor) -> Array:
    """Mark the numbers that an integer input's type can hold."""
    low, high = code_range(tensor.type_name)
    return np.asarray((numbers == np.rint(numbers)) & (low <= numbers) & (numbers <= high))


def as_codes(numbers: Array, tensor: Tensor, file: Path) -> Array:
    """Give numbers in an integer input's type. Raise if that would change one."""
    if not (fits := are_codes(numbers, tensor)).all():
        raise Error(f"{file} holds {numbers[~fits][0]:g}, which is no {tensor.type_name} value.")
    return numbers.astype(tensor.dtype)


def check_no_overflow(numbers: Array, tensor: Tensor, file: Path) -> None:
    """Raise if a finite number would become infinite in a float input's type."""
    if tensor.type_name not in ("float16", "float32") or numbers.dtype.kind not in "iuf":
        return
    if np.can_cast(numbers.dtype, tensor.type_name):
        return
    # A part at a time, since the numbers may be a mapped file that is larger than the memory.
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for part in map(np.asarray, np.nditer(numbers, flags, buffersize=1 << 16)):
        with np.errstate(all="ignore"):
            overflows = np.isinf(part.astype(tensor.type_name)) & np.isfinite(part)
        if overflows.any():
            raise Error(f"{file} holds {part[overflows][0]}, too large for {tensor.type_name}.")


def as_stated(numbers: Array, tensor: Tensor, values: str | None, file: Path) -> Array:
    """Convert numbers to floats if `values` is "real", or to the input's type if it is "codes".

    `run` tells the two apart by the array's type. With `values` None, nothing is converted.
    """
    check_no_overflow(numbers, tensor, file)
    if values == "real" and tensor.is_quantized and numbers.dtype.kind in "biu":
        return numbers.astype(np.float32)
    if values == "codes" and is_integer(tensor.dtype) and numbers.dtype.kind in "iuf":
        return as_codes(numbers, tensor, file)
    return numbers


def takes_bytes(tensor: Tensor) -> bool:
    """Tell whether an input has 256 values, one for each level of an ordinary pixel."""
    return tensor.type_name in ("int8", "uint8")


def scaled_pixels(levels: Array, tensor: Tensor, pixels: str | None) -> Array:
    """Turn levels from 0 to 255 into an 8-bit input's codes, or into the real range `pixels`."""
    if pixels is None and takes_bytes(tensor):
        whole = np.rint(levels) if levels.dtype.kind == "f" else levels
        return (whole.astype(np.int16) - 128 * (tensor.type_name == "int8")).astype(tensor.dtype)
    low, high = pixel_range(pixels)
    if levels.dtype == np.uint8:  # a table needs no float64 copy of a whole data set
        return np.asarray(low + np.arange(256) * (high - low) / 255, np.float32)[levels]
    return np.asarray(low + levels * (high - low) / 255, np.float32)


def pixel_range(pixels: str | None) -> tuple[float, float]:
    """Read "-1..1" as the real values of black and white."""
    number = r"(-?\d+(?:\.\d+)?)"
    if not (found := re.fullmatch(rf"{number}\.\.{number}", str(pixels or "0..1"))):
        raise Error(f"pixels gives the values of black and white, as in '-1..1', not {pixels!r}.")
    return float(found[1]), float(found[2])
