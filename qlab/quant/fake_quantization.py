"""TensorFlow's fake quantization: quantize and at once dequantize, so the result stays float.

Training uses it to let a float model feel the rounding. A *level* is the real value of one code.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.quant.rounding import round_to_whole
from qlab.support.errors import Error, check_numbers
from qlab.support.frozen import Array, array_of_numbers
from qlab.support.text import number


def _nudged_range(low: float, high: float, bits: int, narrow: bool) -> tuple[Any, Any, Any, Any]:
    """Shift [low, high] until 0.0 is exactly a level, which TensorFlow calls nudging.

    It gives the new low, the new high, the scale and 1 / scale, all in float32.
    """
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
    """Give the range that `fake_quant` really uses: [low, high], shifted so that 0 is a level.

    A range that does not hold 0 keeps its width, and moves until one end is 0.

    >>> fake_quant_range(1, 5)
    (0.0, 4.0)
    """
    first, last, *_ = _nudged_range(low, high, bits, narrow)
    return float(first), float(last)


def fake_quant(
    values: ArrayLike, low: float, high: float, bits: int = 8, *, narrow: bool = False
) -> Array:
    """Round each value to the nearest of 2**bits levels from `low` to `high`, with ties up.

    The result is float32. `narrow` uses one level fewer.
    """
    first, last, scale, per_unit = _nudged_range(low, high, bits, narrow)
    zero = np.floor(0.5 - first * per_unit)
    floats = np.asarray(array_of_numbers(values, "values"), np.float32)
    steps = (np.clip(floats, first, last) - first) / scale
    return np.asarray(np.floor(steps - zero + 0.5) * scale)


def straight_through(dy: Array, x: Array, y: Array, low: float, high: float) -> tuple[Array, Array]:
    """Take a gradient `dy` back through y = s * clamp(round(x / s)), to x and to the scale s.

    A staircase has the slope 0 nearly everywhere, which would teach nothing. The straight-through
    estimator (STE) takes the slope of `round` to be 1, and keeps the true slope of the clamp.
    Learned step sizes (LSQ) apply the product rule to s under the same pretence:

                          dy/dx     dy/d(log s)
        inside the clamp    1       y - x,  the rounding error
        outside             0       y,      since the clamp moves with the scale

    x is inside from `low` to `high`. Return the gradient of x, and each value's share in that of
    log s. Learning the logarithm keeps a scale positive.

    >>> straight_through(np.ones(2), np.array([0.75, 9]), np.array([1, 1]), -1.5, 1.5)
    (array([1., 0.]), array([0.25, 1.  ]))
    """
    inside = (low <= x) & (x <= high)
    return dy * inside, dy * (y - np.where(inside, x, 0))
