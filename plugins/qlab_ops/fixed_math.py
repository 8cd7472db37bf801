"""exp and 1/x in 32-bit fixed point, with the roundings of the runtimes' integer softmax.

Qm.n is an int32 with m bits before the binary point and n after it. `high_multiply` of a Qa and
a Qb number gives Q(a+b), so products of Q0.31 fractions stay Q0.31.
"""

import math

import numpy as np

from qlab import Array
from qlab.quant import high_multiply, shift_half_away

ALMOST_ONE = 2**31 - 1  # Q0.31 has no 1
EXP_FRACTION_BITS = 26  # `exp_of_negative` takes Q5.26


def _fraction(value: float) -> int:
    return round(value * 2**31)


def exp_of_negative(x: Array) -> Array:
    """Give exp(x) in Q0.31, for x <= 0 in Q5.26.

    x is split into a rest in [-1/4, 0) and a whole number of quarters. A polynomial handles the
    rest, and each set bit of the quarters multiplies by a constant exp(-2**j).
    """
    quarter = 1 << (EXP_FRACTION_BITS - 2)
    rest = x % quarter - quarter
    quarters = rest - x
    result = _exp_near_zero(rest << (31 - EXP_FRACTION_BITS))
    for j in range(-2, 31 - EXP_FRACTION_BITS):
        bit_is_set = (quarters >> (EXP_FRACTION_BITS + j)) & 1
        result = np.where(bit_is_set, high_multiply(result, _fraction(math.exp(-(2.0**j)))), result)
    return np.where(x == 0, ALMOST_ONE, result)


def _exp_near_zero(x: Array) -> Array:
    """Give exp(x) for x in [-1/4, 0): exp(-1/8) * (1 + t + t^2/2 + t^3/6 + t^4/24), t = x + 1/8."""
    t = x + _fraction(1 / 8)
    t2 = high_multiply(t, t)
    t3, t4 = high_multiply(t2, t), high_multiply(t2, t2)
    higher = shift_half_away(high_multiply(shift_half_away(t4, 2) + t3, _fraction(1 / 3)) + t2, 1)
    at_centre = _fraction(math.exp(-1 / 8))
    return at_centre + high_multiply(at_centre, t + higher)


def half_reciprocal(x: Array) -> Array:
    """Give 1 / (2 * x) in Q0.31, for x in [1/2, 1) in Q0.31.

    Three Newton steps v += v * (1 - x * v) in Q2.29, from the best straight line, 48/17 - 32/17 x.
    """
    one = 1 << 29
    estimate = _fraction(12 / 17) + high_multiply(x, _fraction(-8 / 17))
    for _ in range(3):
        estimate = estimate + 4 * high_multiply(estimate, one - high_multiply(x, estimate))
    return np.asarray(np.minimum(2 * estimate, ALMOST_ONE))
