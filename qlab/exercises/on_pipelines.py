"""The exercises of lessons 09 and 10, on the steps from a float model to an integer one.

In the short functions, s is a scale and z a zero point.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import product
from random import Random
from typing import Any

import numpy as np

from qlab.exercises.case_numbers import (
    clear_of_ties,
    draw_code,
    draw_real,
    draw_scale,
    int8,
    nearest,
)
from qlab.exercises.checker import Exercise
from qlab.exercises.on_rounding import exact_sum_of_products, products_to_sum
from qlab.support.frozen import Array

_Ranges = Sequence[tuple[float, float]]


def _ranges_to_join(random: Random) -> Iterator[tuple[_Ranges]]:
    spans = [(-9, 9), (0, 0.5), (-0.5, 0), (20, 500), (-500, -20)]
    for count, (low, high) in product((2, 3, 5), spans):
        for _ in range(2):
            ends = [[draw_real(random, low, high) for _ in range(2)] for _ in range(count)]
            yield ([(min(pair), max(pair)) for pair in ends],)


def _outermost_ends(ranges: _Ranges) -> tuple[float, float]:
    """Sort 0 and the ends of all ranges, and give the first and the last."""
    ends = sorted([0.0, *(end for pair in ranges for end in pair)])
    return ends[0], ends[-1]


_SHARED_RANGE = Exercise(
    "ranges",
    by_hand=[
        ([(0.0, 6.0), (-2.0, 3.0)], (-2.0, 6.0)),
        ([(-1.0, 1.0), (-4.0, 0.5), (0.0, 9.0)], (-4.0, 9.0)),
        ([(1.0, 2.0), (3.0, 5.0)], (0.0, 5.0)),
        ([(-3.0, -1.0), (-5.0, -2.0)], (-5.0, 0.0)),
    ],
    generate=_ranges_to_join,
    reference=_outermost_ends,
    slips={
        "That is what they have in common. No input may be clipped.": lambda ranges: (
            max(low for low, _ in ranges),
            min(high for _, high in ranges),
        ),
        "A range has to hold 0.": lambda ranges: (np.min(ranges), np.max(ranges)),
        "A range has to hold 0, even if all values are negative.": lambda ranges: (
            min(np.min(ranges), 0),
            np.max(ranges),
        ),
        "A range has to hold 0, even if all values are positive.": lambda ranges: (
            np.min(ranges),
            max(np.max(ranges), 0),
        ),
    },
)


def _biases(random: Random) -> Iterator[tuple[float, float, float]]:
    for size, sign in product((0.12, 0.13, 0.62, 0.63, 25_000.0), (1, -1)):
        yield sign * size, 0.5, 0.5  # the first four are 0.48, 0.52, 2.48 and 2.52 steps
    yield 0.0, 0.5, 0.25
    for _ in range(30):
        bias, scales = draw_real(random, -9, 9), (draw_scale(random), draw_scale(random))
        if clear_of_ties(bias / scales[0] / scales[1]):
            yield bias, *scales


_BIAS_CODE = Exercise(
    "bias input_scale weight_scale",
    by_hand=[(3.0, 0.5, 0.25, 24), (-0.7, 0.1, 0.04, -175), (0.36, 0.5, 0.25, 3)],
    generate=_biases,
    reference=lambda bias, s_x, s_w: nearest(Fraction(bias) / Fraction(s_x) / Fraction(s_w)),
    slips={
        "The accumulator's scale is the product of both scales.": lambda bias, s_x, s_w: round(
            bias / s_w
        ),
        "Divide by the scale.": lambda bias, s_x, s_w: round(bias * s_x * s_w),
        "A bias is an int32. Do not clamp it to int8.": lambda bias, s_x, s_w: np.clip(
            round(bias / (s_x * s_w)), -128, 127
        ),
        "int() cuts off. Round to the nearest.": lambda bias, s_x, s_w: int(bias / (s_x * s_w)),
        "A code is a whole number. Round it.": lambda bias, s_x, s_w: bias / (s_x * s_w),
    },
)


def _clamps(random: Random) -> Iterator[tuple[float, float, float, int]]:
    # The bounds stay inside int8, since all bounds beyond it would change the same codes: none.
    for _ in range(30):
        scale, zero_point = draw_scale(random), draw_code(random)
        lowest, highest = scale * (-120 - zero_point), scale * (120 - zero_point)
        low, high = sorted(draw_real(random, lowest, highest) for _ in range(2))
        yield low, high, scale, zero_point


def _codes_that_mean(low: float, high: float, scale: float, zero_point: int) -> list[float]:
    """Solve scale * code - scale * zero_point = bound exactly, for both bounds."""
    step = Fraction(scale)
    return [float((Fraction(bound) + step * zero_point) / step) for bound in (low, high)]


_MOVED_BOUNDS = Exercise(
    "low high scale zero_point",
    by_hand=[
        (0.0, 6.0, 0.5, -20, (-20.0, -8.0)),
        (-1.0, 1.0, 0.25, 3, (-1.0, 7.0)),
        (0.0, 6.0, 0.8, 0, (0.0, 7.5)),
    ],
    generate=_clamps,
    reference=_codes_that_mean,
    slips={
        "Add the zero point: it is the code of 0.0.": lambda low, high, s, z: (low / s, high / s),
        "The zero point is added.": lambda low, high, s, z: (low / s - z, high / s - z),
        "Divide by the scale.": lambda low, high, s, z: (low * s + z, high * s + z),
        "Cutting a bound to a code changes the result.": lambda low, high, s, z: (
            low // s + z,
            high // s + z,
        ),
        "Rounding a bound to a code changes the result.": lambda low, high, s, z: (
            round(low / s) + z,
            round(high / s) + z,
        ),
    },
    absolute_error=1e-4,
)


def _dot_products(random: Random) -> Iterator[tuple[Array, float, int, Array, float]]:
    for codes, zero_point, weights in products_to_sum(random):
        yield codes, draw_scale(random), zero_point, weights, draw_scale(random)


def _with_sum(total: Any) -> Any:
    """Give the answer that has the right scale, and `total(x, x_zero, w)` for its sum."""
    return lambda x, x_scale, x_zero, w, w_scale: (total(x, x_zero, w), x_scale * w_scale)


_DOT_ON_CODES = Exercise(
    "x x_scale x_zero w w_scale",
    by_hand=[
        (int8(12, 14), 0.5, 10, int8(3, -1), 0.25, (2, 0.125)),
        (int8(127, 0), 0.1, -128, int8(100, 1), 2.0, (25628, 0.2)),
    ],
    generate=_dot_products,
    reference=_with_sum(exact_sum_of_products),
    slips={
        "Subtract the zero point inside the sum.": _with_sum(lambda x, z, w: x.astype(int) @ w),
        "The sum wrapped around in int8. Widen first.": _with_sum(lambda x, z, w: (x - z) @ w),
        "The products wrapped around in int8. Widen first.": _with_sum(
            lambda x, z, w: np.sum((x - z) * w)
        ),
        "Both scales come out of the sum.": lambda x, x_scale, x_zero, w, w_scale: (
            exact_sum_of_products(x, x_zero, w),
            x_scale,
        ),
    },
)

EXERCISES = {
    "shared_range": _SHARED_RANGE,
    "bias_code": _BIAS_CODE,
    "moved_bounds": _MOVED_BOUNDS,
    "dot_on_codes": _DOT_ON_CODES,
}
