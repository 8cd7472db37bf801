"""The rules of `qlab.quant.RESCALES` and `ROUNDING_MODES`, compiled."""

from typing import Any

import numpy as np

from qlab_numba.compiled.jit import helper
from qlab_numba.compiled.vectors import (
    float32_multiply,
    high_multiply,
    load,
    minus_one_if_less,
    store,
)
from qlab_numba.records import (
    FAR_OUTSIDE,
    IN_FLOAT32,
    LANES,
    MODES,
    ROUND_ONCE,
    ROUND_TWICE,
    Int32s,
    Scaling,
)

_HALF_AWAY, _HALF_EVEN, _HALF_UP, _FLOOR = map(
    MODES.index, ("half-away", "half-even", "half-up", "floor")
)


@helper
def round_to_int32(value: Any, mode: int) -> np.int32:
    """Round a float of either width, which must lie within FAR_OUTSIDE."""
    whole = np.trunc(value)
    rest = value - whole  # exact, and of the sign of `value`
    if mode == _HALF_EVEN:
        return np.int32(np.rint(value))
    up = mode in (_HALF_AWAY, _HALF_UP) and rest >= 0.5
    down = (
        (mode == _HALF_AWAY and rest <= -0.5)
        or (mode == _HALF_UP and rest < -0.5)
        or (mode == _FLOOR and rest < 0)
    )
    return np.int32(np.int32(whole) + up - down)


@helper
def rescale(sums: Int32s, count: int, scaling: Scaling) -> None:
    """sums = round(sums * multiplier), for whole pixels. It may write up to LANES past `count`."""
    for start in range(0, count, scaling.period):
        length = min(scaling.period, count - start)
        if scaling.form == ROUND_TWICE:
            for at in range(0, length, LANES):
                shifted = load(sums, start, at) << load(scaling.left_shift, 0, at)
                high = high_multiply(shifted, load(scaling.mantissa, 0, at))
                # Subtracting 1 makes an exact tie round down, and changes no other result.
                high = high + minus_one_if_less(high, load(scaling.ties_down_below, 0, at))
                # The half is added just before the last bit goes. Any earlier, it could overflow.
                early, last = load(scaling.early_shift, 0, at), load(scaling.last_shift, 0, at)
                store(sums, start, at, ((high >> early) + last) >> last)
        elif scaling.form == IN_FLOAT32:
            for at in range(0, length, LANES):
                multipliers = load(scaling.real32, 0, at)
                store(sums, start, at, float32_multiply(load(sums, start, at), multipliers))
        elif scaling.form == ROUND_ONCE:
            for at in range(length):
                shift = scaling.shift[at]
                whole = (sums[start + at] * scaling.factor[at] + ((1 << shift) >> 1)) >> shift
                sums[start + at] = min(max(whole, -FAR_OUTSIDE), FAR_OUTSIDE)
        else:
            for at in range(length):
                real = min(max(sums[start + at] * scaling.real64[at], -FAR_OUTSIDE), FAR_OUTSIDE)
                sums[start + at] = round_to_int32(real, _HALF_AWAY)
