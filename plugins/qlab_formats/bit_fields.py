"""Several short codes in one byte, in the order that GGUF's types use.

Neighbouring codes go into neighbouring bytes, and not into the same one. A processor then unpacks
many at once, with one shift and one mask.

    codes   0 1 2 3 | 4 5 6 7        byte j has code j in its low bits, and code j + 4 above it
"""

from functools import reduce

import numpy as np

from qlab import Array


def stacked(codes: Array, bits: int) -> Array:
    """Cut the last axis into 8 / bits runs, and stack the runs in bytes, the first one lowest.

    >>> stacked(np.array([1, 2, 3, 4]), 4).tobytes().hex(" ")
    '31 42'
    """
    length = codes.shape[-1] * bits // 8
    # NumPy is slow along short rows. So each run is moved as one item, to lie beside its like.
    items = np.ascontiguousarray(codes, np.uint8).view(f"V{length}")
    runs = np.moveaxis(items, -1, 0).copy().view(np.uint8).reshape(-1, *codes.shape[:-1], length)
    shifted = (run * 2 ** (place * bits) for place, run in enumerate(runs))
    return np.asarray(reduce(np.bitwise_or, shifted))


def unstacked(packed: Array, bits: int) -> Array:
    """Undo `stacked`."""
    runs = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.concatenate(runs, axis=-1)
