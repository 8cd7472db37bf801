"""Turning a kernel's inputs into the flat arrays that compiled code takes."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from qlab import Array, Error, Operand
from qlab_numba.records import Centering

TO_CHANNELS_LAST, TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_CACHE_LINE = 64


def aligned(array: Array, dtype: DTypeLike | None = None) -> Array:
    """Return a flat copy at an address that is a multiple of 64, for fast vector loads."""
    dtype = array.dtype if dtype is None else np.dtype(dtype)
    size = array.size * dtype.itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    flat = memory[start : start + size].view(dtype)
    flat.reshape(array.shape)[...] = array
    return flat


def centering_of(operand: Operand, zero_point: int) -> Centering:
    """Return the numbers that turn an operand's raw bytes into q - zero_point."""
    flip = 128 if operand.dtype.kind == "i" else 0
    return Centering(np.uint8(flip), np.int16(zero_point + flip))


def flat_bytes(codes: Array, operand: Operand) -> Array:
    """Return 8-bit codes as a flat array of bytes, with no copy if they lie in order."""
    if codes.dtype != operand.dtype:
        raise Error(f"The plan is for {operand.type_name} codes, but got {codes.dtype}.")
    return codes.ravel().view(np.uint8)


def in_memory_order(compute: Callable[..., Array], inputs: Sequence[Array]) -> Array:
    """Call an element-wise function with the axes as they lie in memory, which spares a copy.

    The compiled layers store images as NHWC, and an NCHW layer returns a transposed view of that.
    Here such a view is transposed back for `compute`, and its result is made a view like it.
    """
    first = inputs[0]
    if first.ndim == 4 and not first.flags.c_contiguous:
        channels_last = [array.transpose(TO_CHANNELS_LAST) for array in inputs]
        if channels_last[0].flags.c_contiguous:
            return compute(*channels_last).transpose(TO_CHANNELS_FIRST)
    return compute(*inputs)
