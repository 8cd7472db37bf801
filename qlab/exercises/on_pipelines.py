"""The exercises on the pipelines."""

import numpy as np

from qlab.exercises.checker import Exercise
from qlab.exercises.on_codes import int8

_SHARED_RANGE = Exercise(
    "ranges",
    [
        ([(0.0, 6.0), (-2.0, 3.0)], (-2.0, 6.0)),
        ([(-1.0, 1.0), (-4.0, 0.5), (0.0, 9.0)], (-4.0, 9.0)),
        ([(1.0, 2.0), (3.0, 5.0)], (0.0, 5.0)),
        ([(-3.0, -1.0), (-5.0, -2.0)], (-5.0, 0.0)),
    ],
    {
        "That is what they have in common. No input may be clipped.": lambda spans: (
            max(low for low, _ in spans),
            min(high for _, high in spans),
        ),
        "A range has to hold 0.": lambda spans: (np.min(spans), np.max(spans)),
        "A range has to hold 0, even if all values are negative.": lambda spans: (
            min(np.min(spans), 0),
            np.max(spans),
        ),
    },
)

_BIAS_CODE = Exercise(
    "bias input_scale weight_scale",
    [(3.0, 0.5, 0.25, 24), (-0.7, 0.1, 0.04, -175), (0.36, 0.5, 0.25, 3)],
    {
        "The accumulator's scale is the product of both scales.": lambda b, s, w: round(b / w),
        "Divide by the scale.": lambda b, s, w: round(b * s * w),
        "A bias is an int32. Do not clamp it to int8.": lambda b, s, w: np.clip(
            round(b / (s * w)), -128, 127
        ),
        "int() cuts off. Round to the nearest.": lambda b, s, w: int(b / (s * w)),
        "A code is a whole number. Round it.": lambda b, s, w: b / (s * w),
    },
)

_MOVED_BOUNDS = Exercise(
    "low high scale zero_point",
    [
        (0.0, 6.0, 0.5, -20, (-20.0, -8.0)),
        (-1.0, 1.0, 0.25, 3, (-1.0, 7.0)),
        (0.0, 6.0, 0.8, 0, (0.0, 7.5)),
    ],
    {
        "Add the zero point: it is the code of 0.0.": lambda a, b, s, z: (a / s, b / s),
        "The zero point is added.": lambda a, b, s, z: (a / s - z, b / s - z),
        "Divide by the scale.": lambda a, b, s, z: (a * s + z, b * s + z),
        "Cutting a bound to a code changes the result.": lambda a, b, s, z: (
            a // s + z,
            b // s + z,
        ),
        "Rounding a bound to a code changes the result.": lambda a, b, s, z: (
            round(a / s) + z,
            round(b / s) + z,
        ),
    },
)

_DOT_ON_CODES = Exercise(
    "x x_scale x_zero w w_scale",
    [
        (int8(12, 14), 0.5, 10, int8(3, -1), 0.25, (2, 0.125)),
        (int8(127, 0), 0.1, -128, int8(100, 1), 2.0, (25628, 0.2)),
    ],
    {
        "Subtract the zero point inside the sum.": lambda x, s, z, w, t: (x.astype(int) @ w, s * t),
        "The sum wrapped around in int8. Widen first.": lambda x, s, z, w, t: ((x - z) @ w, s * t),
        "The products wrapped around in int8. Widen first.": lambda x, s, z, w, t: (
            np.sum((x - z) * w),
            s * t,
        ),
        "Both scales come out of the sum.": lambda x, s, z, w, t: ((x.astype(int) - z) @ w, s),
    },
)

EXERCISES = {
    "shared_range": _SHARED_RANGE,
    "bias_code": _BIAS_CODE,
    "moved_bounds": _MOVED_BOUNDS,
    "dot_on_codes": _DOT_ON_CODES,
}
