"""The rules of `qlab.quant.RESCALES` and `ROUNDING_MODES`, compiled."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from qlab_numba.compiler import Value, intrinsic
from qlab_numba.records import FAR_OUTSIDE, Form, Scaling

Rescaler: TypeAlias = Callable[[Value], Value]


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


def rescaler(scaling: Scaling | None, channel: Value | int, lanes: int) -> Rescaler:
    """Give the function sums -> round(sums * multiplier), for the channels from `channel` on."""
    if scaling is None:
        return lambda sums: sums
    return _FORMS[scaling.form](*(term.load(channel, lanes) for term in scaling.terms))


def _even_and_odd(values: Value) -> tuple[Value, Value]:
    """Widen int32 to int64. Two share each wide lane, and taking them in turn moves none across."""
    pairs = values.view(np.int64)
    return pairs << 32 >> 32, pairs >> 32


def _high_halves(even: Value, odd: Value) -> Value:
    """Give wide lanes >> 32 as int32, back in their order."""
    lanes = 2 * even.lanes
    order = (at + 1 if at % 2 == 0 else at + lanes for at in range(lanes))
    return even.view(np.int32).pick(order, odd.view(np.int32))


def _twice_ties_up(mantissa: Value, shift: Value) -> Rescaler:
    """Two roundings with ties up are one. For a mantissa M and a shift k of at least 1,

    (((x * M + 2^30) >> 31) + 2^(k-1)) >> k  =  (x * M + 2^30 + 2^(30+k)) >> 32 >> (k-1)
    """
    (m_even, m_odd), rest = _even_and_odd(mantissa), shift - 1
    add_even, add_odd = (2**30 + (2**30 << k) for k in _even_and_odd(shift))

    def rescale(sums: Value) -> Value:
        even, odd = _even_and_odd(sums)
        return _high_halves(even * m_even + add_even, odd * m_odd + add_odd) >> rest

    return rescale


def _twice_ties_away(mantissa: Value, shift: Value) -> Rescaler:
    """The first rounding has ties up, and the shift of at least 1 has them away from zero."""
    (m_even, m_odd), rest = _even_and_odd(mantissa), shift - 1

    def rescale(sums: Value) -> Value:
        even, odd = _even_and_odd(sums)
        high = _high_halves((even * m_even + 2**30) << 1, (odd * m_odd + 2**30) << 1)
        high += high >> 31  # 1 less makes a negative tie round down, and changes no other result
        # The half is added just before the last bit goes. Any earlier, it could overflow.
        return ((high >> rest) + 1) >> 1

    return rescale


def _twice(left: Value, mantissa: Value, right: Value, ties_away: Value) -> Rescaler:
    """The same two for any shifts, and for single values too."""
    last = (right > 0).to(np.int32)

    def rescale(sums: Value) -> Value:
        high = (((sums << left).to(np.int64) * mantissa.to(np.int64) + 2**30) >> 31).to(np.int32)
        high -= (high < 0).to(np.int32) & ties_away
        return ((high >> (right - last)) + last) >> last

    return rescale


def _once(factor: Value, shift: Value) -> Rescaler:
    factor, shift = factor.to(np.int64), shift.to(np.int64)
    half = (1 << shift) >> 1

    def rescale(sums: Value) -> Value:
        whole = (sums.to(np.int64) * factor + half) >> shift
        return whole.clip(-FAR_OUTSIDE, FAR_OUTSIDE).to(np.int32)

    return rescale


_FORMS: Mapping[Form, Callable[..., Rescaler]] = {
    Form.TWICE_TIES_UP: _twice_ties_up,
    Form.TWICE_TIES_AWAY: _twice_ties_away,
    Form.TWICE: _twice,
    Form.ONCE: _once,
    Form.IN_FLOAT32: lambda real: lambda sums: rounded(sums.to(np.float32) * real, "half-even"),
    Form.IN_FLOAT64: lambda real: lambda sums: rounded(sums.to(np.float64) * real, "half-away"),
}
