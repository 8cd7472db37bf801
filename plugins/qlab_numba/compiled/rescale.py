"""The rules of `qlab.quant.RESCALES` and `ROUNDING_MODES`, compiled."""

from collections.abc import Callable, Mapping

import numpy as np

from qlab_numba.compiled.sinks import emit
from qlab_numba.compiler import Buffer, Value, Variable, constant, intrinsic, loop, where
from qlab_numba.compiler.machine_code import processor
from qlab_numba.records import FAR_OUTSIDE, Form, Scaling, Sink


def rounded(reals: Value, mode: str) -> Value:
    """Round floats of either width to int32. Those beyond FAR_OUTSIDE stop there."""
    reals = reals.clip(-FAR_OUTSIDE, FAR_OUTSIDE)
    if mode == "half-even":
        return intrinsic("llvm.rint.{}", reals).to(np.int32)
    whole = reals.to(np.int32)
    rest = reals - whole.to(reals.dtype)  # exact, and of the sign of `reals`
    if mode in ("half-away", "half-up"):
        goes_down = rest <= -0.5 if mode == "half-away" else rest < -0.5
        return whole + (rest >= 0.5).to(np.int32) - goes_down.to(np.int32)
    return whole - (rest < 0).to(np.int32) if mode == "floor" else whole


def high_multiply(first: Value, second: Value) -> Value:
    """(first * second + 2^30) >> 31, for int32 values, with the product in int64."""
    lanes = first.lanes
    if lanes == 1:
        return ((first.to(np.int64) * second.to(np.int64) + 2**30) >> 31).to(np.int32)
    # Two int32 share each int64 lane. Taking them in turn spares moving any across lanes.
    a, b = first.view(np.int64), second.view(np.int64)
    even = ((a << 32 >> 32) * (b << 32 >> 32) + 2**30) >> 31  # in the low half of each lane
    odd = ((a >> 32) * (b >> 32) + 2**30) << 1  # in the high half
    return even.view(np.int32).pick((i + i % 2 * lanes for i in range(lanes)), odd.view(np.int32))


def _twice_ties_up(sums: Value, mantissa: Value, shift_less_one: Value) -> Value:
    # The half is added just before the last bit goes. Any earlier, it could overflow.
    return ((high_multiply(sums, mantissa) >> shift_less_one) + 1) >> 1


def _twice_ties_away(sums: Value, mantissa: Value, shift_less_one: Value) -> Value:
    high = high_multiply(sums, mantissa)
    high += high >> 31  # 1 less makes a negative tie round down, and changes no other result
    return ((high >> shift_less_one) + 1) >> 1


def _twice(sums: Value, left: Value, mantissa: Value, right: Value, ties_away: Value) -> Value:
    high = high_multiply(sums << left, mantissa)
    high -= (high < 0).to(np.int32) & ties_away
    last = (right > 0).to(np.int32)
    return ((high >> (right - last)) + last) >> last


def _once(sums: Value, factor: Value, shift: Value) -> Value:
    products, shift = sums.to(np.int64) * factor.to(np.int64), shift.to(np.int64)
    whole = (products + ((1 << shift) >> 1)) >> shift
    return whole.clip(-FAR_OUTSIDE, FAR_OUTSIDE).to(np.int32)


_FORMS: Mapping[Form, Callable[..., Value]] = {
    Form.TWICE_TIES_UP: _twice_ties_up,
    Form.TWICE_TIES_AWAY: _twice_ties_away,
    Form.TWICE: _twice,
    Form.ONCE: _once,
    Form.IN_FLOAT32: lambda sums, real: rounded(sums.to(np.float32) * real, "half-even"),
    Form.IN_FLOAT64: lambda sums, real: rounded(sums.to(np.float64) * real, "half-away"),
}


def rescaled(sums: Value, scaling: Scaling, channel: Value | int) -> Value:
    """round(sums * multiplier), where the first of the sums belongs to `channel`."""
    return _FORMS[scaling.form](sums, *(term.load(channel, sums.lanes) for term in scaling.terms))


def rescale_strip(
    sums: Buffer, count: Value, y: Buffer, *, scaling: Scaling, sink: Sink | None
) -> None:
    """q_y = clamp(z_y + round(sums * multiplier)), for the sums of some whole pixels."""
    lanes = 2 * processor().lanes  # as int16, they fill a register
    channel, step = Variable(0), constant(lanes) % scaling.channels
    for at in loop(count, lanes):
        values = rescaled(sums.view(np.int32).load(at, lanes), scaling, channel.value)
        emit(y, at, values, sink)
        ahead = channel.value + step
        channel.value = where(ahead < scaling.channels, ahead, ahead - scaling.channels)
