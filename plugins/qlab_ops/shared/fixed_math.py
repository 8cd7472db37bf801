"""exp, 1/x and their relatives in fixed point, with the roundings of the runtimes' integer kernels.

Qm is an integer with a sign, m bits before the binary point, and the rest after it. `bits` counts
all but the sign: 31 for an int32, 15 for an int16. The product of a Qa and a Qb number is Q(a+b),
so products of Q0 fractions stay Q0.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab import Array
from qlab.quant import shift_half_away, shift_half_up

ALMOST_ONE = 2**31 - 1  # Q0 has no 1


def times(first: ArrayLike, second: ArrayLike, bits: int = 31) -> Array:
    """Multiply two fixed-point numbers. Ties go up."""
    return shift_half_up(np.asarray(first, np.int64) * np.asarray(second), bits)


def saturate(values: ArrayLike, bits: int = 31) -> Array:
    """Stop values at the ends of the type."""
    return np.asarray(np.clip(values, -(2**bits), 2**bits - 1))


def bit_length(values: ArrayLike) -> Array:
    """Give the number of bits of values that are not negative."""
    return np.asarray(np.frexp(values)[1], np.int64)


def _fraction(value: float, bits: int = 31) -> int:
    return int(shift_half_away(round(value * 2**31), 31 - bits))


def exp_of_negative(x: Array, integer_bits: int, bits: int = 31) -> Array:
    """Give exp(x) in Q0, for x <= 0 with `integer_bits` before the point.

    x is split into a rest in [-1/4, 0) and a whole number of quarters. A polynomial handles the
    rest, and each set bit of the quarters multiplies by a constant exp(-2**j).
    """
    point = bits - integer_bits
    quarter = 1 << (point - 2)
    rest = x % quarter - quarter
    quarters = rest - x
    result = _exp_near_zero(rest << integer_bits, bits)
    for j in range(-2, integer_bits):
        factor = _fraction(math.exp(-(2.0**j)), bits)
        result = np.where((quarters >> (point + j)) & 1, times(result, factor, bits), result)
    return np.where(x == 0, 2**bits - 1, result)


def _exp_near_zero(x: Array, bits: int) -> Array:
    """Give exp(x) for x in [-1/4, 0): exp(-1/8) * (1 + t + t^2/2 + t^3/6 + t^4/24), t = x + 1/8."""
    t = x + _fraction(1 / 8, bits)
    t2 = times(t, t, bits)
    t3, t4 = times(t2, t, bits), times(t2, t2, bits)
    third = times(shift_half_away(t4, 2) + t3, _fraction(1 / 3, bits), bits)
    at_centre = _fraction(math.exp(-1 / 8), bits)
    return saturate(at_centre + times(at_centre, t + shift_half_away(third + t2, 1), bits), bits)


def _reciprocal(x: Array, bits: int) -> Any:
    """Give 1 / x in Q2, for x in [1/2, 1) in Q0.

    Three Newton steps v += v * (1 - x * v), from the best straight line, 48/17 - 32/17 x.
    """
    one = 1 << (bits - 2)
    estimate = _fraction(12 / 17, bits) + times(x, _fraction(-8 / 17, bits), bits)
    for _ in range(3):
        estimate = estimate + 4 * times(estimate, one - times(x, estimate, bits), bits)
    return estimate


def half_reciprocal(x: Array, bits: int = 31) -> Array:
    """Give 1 / (2 * x) in Q0, for x in [1/2, 1) in Q0."""
    return saturate(2 * _reciprocal(x, bits), bits)


def logistic(x: Array, integer_bits: int, bits: int) -> Array:
    """Give 1 / (1 + exp(-x)) in Q0."""
    decay = exp_of_negative(-np.abs(x), integer_bits, bits)
    above_half = half_reciprocal((decay + 2**bits) >> 1, bits)
    return np.where(x > 0, above_half, np.where(x < 0, 2**bits - 1 - above_half, 2 ** (bits - 1)))


def tanh(x: Array, integer_bits: int, bits: int) -> Array:
    """Give tanh(x) in Q0, as 2 / (1 + exp(-2x)) - 1."""
    decay = exp_of_negative(-np.abs(x), integer_bits + 1, bits)  # one more bit doubles x
    size = _reciprocal((decay + 2**bits) >> 1, bits) - (1 << (bits - 2))
    return np.asarray(np.sign(x) * saturate(4 * size, bits))


def inverse_sqrt(whole: Array) -> tuple[Array, Array]:
    """Give 1 / sqrt(whole) as the mantissa and the exponent of a multiplier.

    Shifting by pairs of bits brings the number to Q3 in [1/4, 1). From 1, five Newton steps
    v = 1.5 v - 0.5 x v^3 follow. Numbers up to 1 give 1.
    """
    pairs = (29 - bit_length(np.maximum(whole, 2))) // 2
    scaled = (whole << 2 * np.maximum(pairs, 0)) >> 2 * np.maximum(-pairs, 0)
    half_x, estimate = shift_half_away(scaled >> 1, 1), np.full_like(whole, 1 << 28)
    for _ in range(5):
        cube = saturate(times(times(estimate, estimate), estimate) << 6)
        estimate = saturate((times(3 << 27, estimate) - times(half_x, cube)) << 3)
    exponent = pairs - 11
    mantissa = times(estimate, _fraction(math.sqrt(0.5))) << np.maximum(exponent, 0)
    is_one = whole <= 1
    return np.where(is_one, ALMOST_ONE, mantissa), np.where(is_one, 0, np.minimum(exponent, 0))
