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
    """sums = round(sums * multiplier), for whole pixels. It may spoil LANES values past `count`."""
    channel, period = 0, scaling.period
    if scaling.form == ROUND_TWICE:
        for at in range(0, count, LANES):
            shifted = load(sums, at, 0) << load(scaling.left_shift, channel, 0)
            high = high_multiply(shifted, load(scaling.mantissa, channel, 0))
            # Taking 1 off moves only an exact tie to the other side.
            high = high + minus_one_if_less(high, load(scaling.ties_down_below, channel, 0))
            # The half is added just before the last bit goes. Any earlier, it could overflow.
            last = load(scaling.last_shift, channel, 0)
            store(sums, at, 0, ((high >> load(scaling.early_shift, channel, 0)) + last) >> last)
            channel = channel + LANES if channel + LANES < period else channel + LANES - period
    elif scaling.form == IN_FLOAT32:
        for at in range(0, count, LANES):
            multipliers = load(scaling.real32, channel, 0)
            store(sums, at, 0, float32_multiply(load(sums, at, 0), multipliers))
            channel = channel + LANES if channel + LANES < period else channel + LANES - period
    else:
        # Runtimes use these only in dense layers, if at all, where sums are few and long.
        for at in range(count):
            if scaling.form == ROUND_ONCE:
                shift = scaling.shift[channel]
                whole = (sums[at] * scaling.factor[channel] + ((1 << shift) >> 1)) >> shift
                sums[at] = min(max(whole, -FAR_OUTSIDE), FAR_OUTSIDE)
            else:
                real = min(max(sums[at] * scaling.real64[channel], -FAR_OUTSIDE), FAR_OUTSIDE)
                sums[at] = round_to_int32(real, np.int64(_HALF_AWAY))
            channel = channel + 1 if channel + 1 < period else 0
