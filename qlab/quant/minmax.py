"""TensorFlow's older convention, in which a float32 min and max travel beside the codes."""

import math

import numpy as np
from numpy.typing import DTypeLike

from qlab.quant.rounding import round_to_whole
from qlab.quant.types import code_range
from qlab.support.errors import Error, check_numbers
from qlab.support.text import number


def minmax_code(value: float, low: float, high: float, dtype: DTypeLike) -> int:
    """Give the code of `value` in the range [low, high], exactly as TensorFlow finds it.

        code = clip(round(value * k) - round(low * k) + lowest code)

    where k is the codes per unit. There is no zero point: `value` and `low` are rounded apart,
    with ties away from zero. An empty range puts every value on the lowest code.

    >>> minmax_code(6.0, -10.0, 10.0, "uint8")
    205
    """
    check_numbers(value=value, low=low, high=high)
    with np.errstate(over="ignore", invalid="ignore"):
        low32, high32 = np.float32(low), np.float32(high)
        width = float(high32 - low32)  # the one step that is done in float32
    if not (math.isfinite(width) and width >= 0):
        raise Error(
            f"The range [{number(low)}, {number(high)}] is unusable: min, max and their "
            "distance must be finite in float32, and min must not be above max."
        )
    lowest, highest = code_range(dtype)
    if width == 0:
        return lowest
    count = highest - lowest + 1
    # Over the reals this is (count - 1) / width, but that form rounds the other way on some ties.
    per_unit = count / (width * (count / (count - 1)))
    steps, offset = round_to_whole([value * per_unit, float(low32) * per_unit], "half-away")
    return min(max(int(steps) - int(offset) + lowest, lowest), highest)
