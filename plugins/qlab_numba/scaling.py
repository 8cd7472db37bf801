"""Laying out a rescaling rule's multipliers for the compiled code."""

import math
from typing import Any

import numpy as np

from qlab import Array, Declined, Plan
from qlab.quant import RESCALES, Rescale
from qlab_numba.arrays import aligned
from qlab_numba.records import IN_FLOAT32, IN_FLOAT64, LANES, ROUND_ONCE, ROUND_TWICE, Scaling

_LEAST_PERIOD = 256  # so that starting over costs little
_INT32, _INT64 = np.zeros(0, np.int32), np.zeros(0, np.int64)
NO_SCALING = Scaling(
    form=ROUND_TWICE,
    period=0,
    left_shift=_INT32,
    mantissa=_INT32,
    early_shift=_INT32,
    last_shift=_INT32,
    ties_down_below=_INT32,
    factor=_INT64,
    shift=_INT64,
    real32=np.zeros(0, np.float32),
    real64=np.zeros(0, np.float64),
)


def scaling_for(rule: Rescale, plain: Plan, channels: int) -> Scaling:
    """Bring a built-in rule, with the multiplier of a NumPy plan, into one of the four forms."""
    multiplier = plain.multipliers.get("output")
    if multiplier is None or multiplier.real.size not in (1, channels):
        raise Declined("the runtime does not rescale an integer sum here")
    real, mantissa, exponent = multiplier.real, multiplier.mantissa, multiplier.exponent
    if real.max() >= 2**30:
        raise Declined(f"the multiplier {real.max():.3g} would shift every bit out of an int32")

    if rule in (RESCALES["double"], RESCALES["up"]):
        right_shift = np.maximum(-exponent, 0)
        ties_away = (right_shift > 0) & (rule == RESCALES["double"])
        return _laid_out(
            ROUND_TWICE,
            real.size,
            left_shift=np.maximum(exponent, 0),
            mantissa=mantissa,
            early_shift=np.maximum(right_shift - 1, 0),
            last_shift=np.minimum(right_shift, 1),
            ties_down_below=np.where(ties_away, 0, -(2**31)),
        )
    if rule == RESCALES["float32"]:
        return _laid_out(IN_FLOAT32, real.size, real32=real)
    if rule == RESCALES["real"]:
        return _laid_out(IN_FLOAT64, real.size, real64=real)
    if rule == RESCALES["single"]:
        return _laid_out(ROUND_ONCE, real.size, factor=mantissa, shift=np.maximum(31 - exponent, 0))
    if rule == RESCALES["short"]:
        shift = np.maximum(15 - exponent, 0)
        return _laid_out(ROUND_ONCE, real.size, factor=multiplier.short_mantissa, shift=shift)
    if rule == RESCALES["coarse"]:
        return _laid_out(
            ROUND_ONCE, real.size, factor=np.rint(256 * real), shift=np.full(real.shape, 8)
        )
    raise Declined(f"the rescaling rule {rule.name!r} is not compiled")


def _laid_out(form: int, channels: int, **fields: Array) -> Scaling:
    """Return a `Scaling` with these arrays, each repeated to the period."""
    shortest = math.lcm(channels, LANES)
    period = shortest * math.ceil(_LEAST_PERIOD / shortest)
    places = np.arange(period) % channels
    arrays: dict[str, Any] = {
        name: aligned(np.ravel(values)[places], getattr(NO_SCALING, name).dtype)
        for name, values in fields.items()
    }
    return NO_SCALING._replace(form=form, period=period, **arrays)
