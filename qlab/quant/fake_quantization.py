"""TensorFlow's fake quantization: floats that take only the values which codes could."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.quant.rounding import round_to_whole
from qlab.support.errors import Error, check_numbers
from qlab.support.frozen import Array, array_of_numbers
from qlab.support.text import number


def _nudged(low: float, high: float, bits: int, narrow: bool) -> tuple[Any, Any, Any, Any]:
    """Give the ends, the scale and its reciprocal, once 0 lies on a level. All are float32."""
    check_numbers(low=low, high=high, bits=bits)
    with np.errstate(all="ignore"):
        width = np.float32(high) - np.float32(low)
    if not (0 < width < np.inf and 2 <= bits <= 16):
        raise Error(
            f"A fake-quant needs 2 to 16 bits and a finite range that is not empty, "
            f"not {bits} bits and [{number(low)}, {number(high)}]."
        )
    first, last = np.float32(narrow), np.float32(2**bits - 1)
    scale = width / (last - first)
    zero_point = np.clip(round_to_whole(first - np.float32(low) / scale), first, last)
    return (first - zero_point) * scale, (last - zero_point) * scale, scale, (last - first) / width


def fake_quant_range(
    low: float, high: float, bits: int = 8, *, narrow: bool = False
) -> tuple[float, float]:
    """Give the range that is really used. One that misses 0 slides onto it.

    >>> fake_quant_range(1, 5)
    (0.0, 4.0)
    """
    first, last, *_ = _nudged(low, high, bits, narrow)
    return float(first), float(last)


def fake_quant(
    values: ArrayLike, low: float, high: float, bits: int = 8, *, narrow: bool = False
) -> Array:
    """Give the nearest level for each value, with ties up."""
    first, last, scale, per_unit = _nudged(low, high, bits, narrow)
    zero = np.floor(0.5 - first * per_unit)
    floats = np.asarray(array_of_numbers(values, "values"), np.float32)
    steps = (np.clip(floats, first, last) - first) / scale
    return np.asarray(np.floor(steps - zero + 0.5) * scale)
