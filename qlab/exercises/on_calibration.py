"""The exercises on choosing ranges, and on measuring the harm."""

from typing import Any

import numpy as np

from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def _errors(values: Array, step: float, high: float, to_whole: Any = np.round) -> Array:
    return np.asarray(np.minimum(to_whole(values / step) * step, high) - values)


def _ends(values: Array, low: int, high: int) -> tuple[float, float]:
    return min(values[low], 0), max(values[high], 0)


def _ratio(signal: Array, noise: Array) -> float:
    return float(np.sum(signal**2) / np.sum(noise**2))


_SQUARED_ERROR = Exercise(
    "values high codes",
    [
        (np.array([1.0, 2.0, 3.0, 9.0]), 9.0, 4, 2.0),  # 1 + 1 + 0 + 0
        (np.array([1.0, 2.0, 3.0, 9.0]), 3.0, 4, 36.0),
        (np.array([0.2, 0.9, 2.5]), 2.0, 5, 0.3),  # 0.04 + 0.01 + 0.25
    ],
    {
        "Four codes have only three steps between them.": lambda v, high, n: np.sum(
            _errors(v, high / n, high) ** 2
        ),
        "A value above high is clipped to it.": lambda v, high, n: np.sum(
            _errors(v, high / (n - 1), np.inf) ** 2
        ),
        "Give the sum, not the mean.": lambda v, high, n: np.mean(
            _errors(v, high / (n - 1), high) ** 2
        ),
        "Square each error before you add them.": lambda v, high, n: (
            np.sum(_errors(v, high / (n - 1), high)) ** 2
        ),
        "Round to the nearest code, not down.": lambda v, high, n: np.sum(
            _errors(v, high / (n - 1), high, np.floor) ** 2
        ),
    },
)

_TRIMMED_RANGE = Exercise(
    "values spare",
    [
        (np.array([2.0, -50.0, 90.0, -1.0, 0.5, 3.0]), 1, (-1.0, 3.0)),
        (np.array([4.0, -2.0, 1.0]), 0, (-2.0, 4.0)),
        (np.array([5.0, 1.0, 7.0, 3.0, 2.0, 6.0, 4.0]), 2, (0.0, 5.0)),
        (np.array([-3.0, -9.0, -1.0, -2.0]), 1, (-3.0, 0.0)),
    ],
    {
        "Sort the values first.": lambda v, spare: _ends(v, spare, -1 - spare),
        "The highest value has the index -1, not -0.": lambda v, spare: _ends(
            np.sort(v), spare, -spare
        ),
        "With a spare of 0, the slice [0:-0] is empty.": lambda v, spare: (
            min(np.sort(v)[spare:-spare].min(), 0),
            max(np.sort(v)[spare:-spare].max(), 0),
        ),
        "Leave out the lowest values too.": lambda v, spare: _ends(np.sort(v), 0, -1 - spare),
        "A range has to hold 0.": lambda v, spare: np.sort(v)[[spare, -1 - spare]],
    },
)

_SQNR = Exercise(
    "right found",
    [
        (np.array([60.0, 80.0]), np.array([61.0, 80.0]), 40.0),
        (np.array([3.0, -4.0]), np.array([3.3, -4.4]), 20.0),  # 25 / 0.25
        (np.array([1.0, 1.0]), np.array([2.0, -2.0]), -6.9897),  # 2 / 10
    ],
    {
        "That is the ratio. Turn it into decibels.": lambda r, f: _ratio(r, f - r),
        "np.log is the natural logarithm. Use np.log10.": lambda r, f: (
            10 * np.log(_ratio(r, f - r))
        ),
        "The values are squared already, so the factor is 10.": lambda r, f: (
            20 * np.log10(_ratio(r, f - r))
        ),
        "Divide the signal by the noise.": lambda r, f: 10 * np.log10(_ratio(f - r, r)),
        "Square each error before you add them.": lambda r, f: (
            10 * np.log10(_ratio(r, np.sum(f - r)))
        ),
        "The signal is the right values.": lambda r, f: 10 * np.log10(_ratio(f, f - r)),
    },
)

_COMBINED_SQNR = Exercise(
    "decibels",
    [
        (np.array([20.0, 20.0]), 16.9897),  # a noise of 0.02
        (np.array([20.0, 40.0]), 19.9568),  # 0.0101
        (np.full(10, 30.0), 20.0),
        (np.array([35.0]), 35.0),
    ],
    {
        "Decibels do not add up. Turn each into a noise first.": sum,
        "The other layers add their noise to the worst one's.": min,
        "Add the noises, and do not take their mean.": lambda each: (
            -10 * np.log10(np.mean(10 ** (-each / 10)))
        ),
        "More decibels mean less noise: 20 dB is a noise of 0.01.": lambda each: (
            10 * np.log10(np.sum(10 ** (each / 10)))
        ),
        "Divide the signal by the noise.": lambda each: 10 * np.log10(np.sum(10 ** (-each / 10))),
    },
)

EXERCISES = {
    "squared_error": _SQUARED_ERROR,
    "trimmed_range": _TRIMMED_RANGE,
    "sqnr": _SQNR,
    "combined_sqnr": _COMBINED_SQNR,
}
