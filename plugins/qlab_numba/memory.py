"""Arrays that start on a cache line, from which vectors load fastest."""

import numpy as np
from numpy.typing import DTypeLike

from qlab import Array

CACHE_LINE = 64


def rounded_up(size: int, multiple: int) -> int:
    """Give the next multiple."""
    return -(-size // multiple) * multiple


def aligned_bytes(size: int) -> Array:
    """Give bytes that are not yet written."""
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size]


def aligned(array: Array, dtype: DTypeLike) -> Array:
    """Give a flat copy, converted to a type."""
    flat = aligned_bytes(array.size * np.dtype(dtype).itemsize).view(dtype)
    flat.reshape(array.shape)[...] = array
    return flat
