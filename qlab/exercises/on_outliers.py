"""The exercises of lesson 19, on outliers. In the short functions, w is the weights."""

import math
from collections.abc import Iterator
from itertools import product
from random import Random

import numpy as np

from qlab.exercises.case_numbers import draw_reals
from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def _inputs(random: Random) -> Iterator[tuple[Array]]:
    for tokens, channels, (low, high) in product((2, 3), (1, 2, 3), ((-9, 9), (1, 90), (-9, -1))):
        yield (draw_reals(random, low, high, tokens, channels),)


def _steps_by_sorting(x: Array) -> list[float]:
    everything = sorted([0.0, *x.flat])
    columns = map(sorted, x.T.tolist())
    return [255 * (each[-1] - each[0]) / (everything[-1] - everything[0]) for each in columns]


_STEPS_PER_CHANNEL = Exercise(
    "x",
    by_hand=[
        (np.array([[-1.0, 509.0], [1.0, 9.0]]), [1.0, 250.0]),  # the scale is 510 / 255
        (np.array([[1.0, 51.0], [2.0, 50.0], [4.0, 41.0]]), [15.0, 50.0]),  # 51 / 255
    ],
    generate=_inputs,
    reference=_steps_by_sorting,
    slips={
        "The range must hold 0.": lambda x: 255 * np.ptp(x, axis=0) / np.ptp(x),
        "A channel is a column, so work along axis 0.": lambda x: np.ptp(x, axis=1) / _scale(x),
        "256 codes have 255 steps between them.": lambda x: (
            np.ptp(x, axis=0) / _scale(x) * 256 / 255
        ),
        "Measure from a channel's lowest value to its highest.": lambda x: (
            np.abs(x).max(axis=0) / _scale(x)
        ),
    },
)


def _scale(x: Array) -> float:
    return float(x.max(initial=0) - x.min(initial=0)) / 255


def _layers(random: Random) -> Iterator[tuple[Array, Array, float]]:
    for rows, channels, alpha in product((1, 2, 3), (1, 2, 3), (0.0, 0.3, 0.8, 1.0)):
        x, w = draw_reals(random, -90, 90, rows, channels), draw_reals(random, -2, 2, 2, channels)
        if x.all() and w.all():
            yield x, w, alpha


def _factors_by_logarithms(x: Array, weights: Array, alpha: float) -> list[float]:
    """A factor's logarithm lies between those of 1 / weight and of the input."""
    ends = ([math.log(max(map(abs, column))) for column in each.T] for each in (x, weights))
    return [math.exp(alpha * (a + w) - w) for a, w in zip(*ends, strict=True)]


def _widest(values: Array) -> Array:
    return np.asarray(np.abs(values).max(axis=0))


_SMOOTHING_FACTORS = Exercise(
    "x weights alpha",
    by_hand=[
        (np.array([[-64.0, 1.0], [2.0, 0.5]]), np.array([[1.0, -4.0]]), 0.5, [8.0, 0.5]),
        (np.array([[16.0]]), np.array([[3.0], [81.0]]), 0.75, [8 / 3]),
    ],
    generate=_layers,
    reference=_factors_by_logarithms,
    slips={
        "The largest value may be negative. Take np.abs first.": lambda x, w, a: (
            x.max(axis=0) ** a / w.max(axis=0) ** (1 - a)
        ),
        "Alpha belongs to the input, and 1 - alpha to the weights.": lambda x, w, a: (
            _widest(x) ** (1 - a) / _widest(w) ** a
        ),
        "Large weights call for a smaller factor: divide.": lambda x, w, a: (
            _widest(x) ** a * _widest(w) ** (1 - a)
        ),
        "Each channel needs a factor of its own.": lambda x, w, a: (
            np.abs(x).max() ** a / np.abs(w).max() ** (1 - a)
        ),
    },
)


def _norms(random: Random) -> Iterator[tuple[Array, Array, Array, Array]]:
    for outputs, channels, _ in product((1, 2, 3), (1, 2, 3), range(2)):
        gain, bias = (draw_reals(random, -9, 9, channels) for _ in "gb")
        weights = draw_reals(random, -2, 2, outputs, channels)
        yield gain, bias, weights, draw_reals(random, 0.1, 9, channels)


def _fold_by_matrices(gain: Array, bias: Array, w: Array, factors: Array) -> tuple[Array, ...]:
    """Put a diagonal matrix and its inverse between the norm and the layer."""
    stretch = np.diag(factors)
    return np.linalg.solve(stretch, gain), np.linalg.solve(stretch, bias), w @ stretch


_FOLD_FACTORS = Exercise(
    "gain bias weights factors",
    by_hand=[
        (
            *map(np.array, ([8.0, 1.0], [4.0, -1.0], [[1.0, 2.0], [3.0, 4.0]], [4.0, 0.5])),
            ([2.0, 2.0], [1.0, -2.0], [[4.0, 1.0], [12.0, 2.0]]),
        ),
        (*map(np.array, ([-6.0], [3.0], [[1.0], [-2.0]], [3.0])), ([-2.0], [1.0], [[3.0], [-6.0]])),
    ],
    generate=_norms,
    reference=_fold_by_matrices,
    slips={
        "The bias is part of the norm's output too.": lambda g, b, w, s: (g / s, b, w * s),
        "The weights must undo the division.": lambda g, b, w, s: (g / s, b / s, w),
        "It is the input that shrinks.": lambda g, b, w, s: (g * s, b * s, w / s),
        "A channel of the input is a column of the weights.": lambda g, b, w, s: (
            g / s,
            b / s,
            w * s[:, np.newaxis],
        ),
    },
)

EXERCISES = {
    "steps_per_channel": _STEPS_PER_CHANNEL,
    "smoothing_factors": _SMOOTHING_FACTORS,
    "fold_factors": _FOLD_FACTORS,
}
