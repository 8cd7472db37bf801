"""The exercises of lessons 11 and 12, on choosing ranges and on measuring the harm."""

import math
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import Any

import numpy as np

from qlab.exercises.case_numbers import clear_of_ties, draw_real, draw_reals
from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def _values_to_restore(random: Random) -> Iterator[tuple[Array, float, int]]:
    yield np.array([0.0, 3.0]), 3.0, 2
    yield np.array([0.49, 1.51, 3.2]), 3.0, 4
    for codes, count in product((2, 3, 4, 7, 16, 256), (1, 2, 3, 5, 6)):
        high = draw_real(random, 0.5, 9)
        values = draw_reals(random, 0, 1.4 * high, count)
        if clear_of_ties(*(values * (codes - 1) / high)):
            yield values, high, codes


def _error_to_nearest_level(values: Array, high: float, codes: int) -> float:
    """List the real value of every code, and sum each value's squared distance to the nearest."""
    levels = np.linspace(0, high, codes).tolist()
    return math.fsum(min((level - value) ** 2 for level in levels) for value in values.tolist())


def _errors(values: Array, step: float, clip_at: float, rounding: Any = np.round) -> Array:
    """Give each value's error after it is rounded to a multiple of `step` and clipped."""
    return np.asarray(np.minimum(rounding(values / step) * step, clip_at) - values)


_SQUARED_ERROR = Exercise(
    "values high codes",
    by_hand=[
        (np.array([1.0, 2.0, 3.0, 9.0]), 9.0, 4, 2.0),  # 1 + 1 + 0 + 0
        (np.array([1.0, 2.0, 3.0, 9.0]), 3.0, 4, 36.0),
        (np.array([0.2, 0.9, 2.5]), 2.0, 5, 0.3),  # 0.04 + 0.01 + 0.25
    ],
    generate=_values_to_restore,
    reference=_error_to_nearest_level,
    slips={
        "Four codes have only three steps between them.": lambda values, high, codes: np.sum(
            _errors(values, high / codes, high) ** 2
        ),
        "A value above high is clipped to it.": lambda values, high, codes: np.sum(
            _errors(values, high / (codes - 1), np.inf) ** 2
        ),
        "Give the sum, not the mean.": lambda values, high, codes: np.mean(
            _errors(values, high / (codes - 1), high) ** 2
        ),
        "Square each error before you add them.": lambda values, high, codes: (
            np.sum(_errors(values, high / (codes - 1), high)) ** 2
        ),
        "Round to the nearest code, not down.": lambda values, high, codes: np.sum(
            _errors(values, high / (codes - 1), high, np.floor) ** 2
        ),
    },
    absolute_error=1e-5,
)


def _values_to_trim(random: Random) -> Iterator[tuple[Array, int]]:
    yield np.array([5.0, -4.0, 5.0, 1.0, -4.0, -2.0]), 1  # equal values count one by one
    for spare, kept, ends in product((0, 1, 2, 3), (1, 2, 4), [(-9, 9), (0, 0.9), (-0.9, 0)]):
        yield draw_reals(random, *ends, 2 * spare + kept), spare


def _range_after_removing(values: Array, spare: int) -> tuple[float, float]:
    """Remove the lowest and the highest value `spare` times. Give the range of 0 and the rest."""
    rest = values.tolist()
    for _ in range(spare):
        rest.remove(min(rest))
        rest.remove(max(rest))
    return min(0.0, *rest), max(0.0, *rest)


def _range_between(values: Array, first: int, last: int) -> tuple[float, float]:
    """Give the range from the value at one index to that at another, widened to hold 0."""
    return min(values[first], 0), max(values[last], 0)


_TRIMMED_RANGE = Exercise(
    "values spare",
    by_hand=[
        (np.array([2.0, -50.0, 90.0, -1.0, 0.5, 3.0]), 1, (-1.0, 3.0)),
        (np.array([4.0, -2.0, 1.0]), 0, (-2.0, 4.0)),
        (np.array([5.0, 1.0, 7.0, 3.0, 2.0, 6.0, 4.0]), 2, (0.0, 5.0)),
        (np.array([-3.0, -9.0, -1.0, -2.0]), 1, (-3.0, 0.0)),
    ],
    generate=_values_to_trim,
    reference=_range_after_removing,
    slips={
        "Sort the values first.": lambda values, spare: _range_between(values, spare, -1 - spare),
        "The highest value has the index -1, not -0.": lambda values, spare: _range_between(
            np.sort(values), spare, -spare
        ),
        "With a spare of 0, the slice [0:-0] is empty.": lambda values, spare: (
            min(np.sort(values)[spare:-spare].min(), 0),
            max(np.sort(values)[spare:-spare].max(), 0),
        ),
        "Leave out the lowest values too.": lambda values, spare: _range_between(
            np.sort(values), 0, -1 - spare
        ),
        "A range has to hold 0.": lambda values, spare: np.sort(values)[[spare, -1 - spare]],
        "A range has to hold 0, even if all values are positive.": lambda values, spare: (
            np.sort(values)[spare],
            max(np.sort(values)[-1 - spare], 0),
        ),
        "A range has to hold 0, even if all values are negative.": lambda values, spare: (
            min(np.sort(values)[spare], 0),
            np.sort(values)[-1 - spare],
        ),
    },
)


def _signals_with_noise(random: Random) -> Iterator[tuple[Array, Array]]:
    for count, size, noise in product((1, 2, 3, 6), (0.2, 9), (0.1, 2, 30)):
        right = draw_reals(random, -size, size, count)
        found = np.round(right + draw_reals(random, -noise, noise, count), 2)
        if right.any() and math.dist(right, found) > 0.02:  # else the ratio is 0 or has no end
            yield right, found


def _power_ratio(signal: Array, noise: Array) -> float:
    return float(np.sum(signal**2) / np.sum(noise**2))


_SQNR = Exercise(
    "right found",
    by_hand=[
        (np.array([60.0, 80.0]), np.array([61.0, 80.0]), 40.0),
        (np.array([3.0, -4.0]), np.array([3.3, -4.4]), 20.0),  # 25 / 0.25
        (np.array([1.0, 1.0]), np.array([2.0, -2.0]), -6.9897),  # 2 / 10
    ],
    generate=_signals_with_noise,
    reference=lambda right, found: 20 * math.log10(math.hypot(*right) / math.dist(right, found)),
    slips={
        "That is the ratio. Turn it into decibels.": lambda right, found: _power_ratio(
            right, found - right
        ),
        "np.log is the natural logarithm. Use np.log10.": lambda right, found: (
            10 * np.log(_power_ratio(right, found - right))
        ),
        "The values are squared already, so the factor is 10.": lambda right, found: (
            20 * np.log10(_power_ratio(right, found - right))
        ),
        "Divide the signal by the noise.": lambda right, found: (
            10 * np.log10(_power_ratio(found - right, right))
        ),
        "Square each error before you add them.": lambda right, found: (
            10 * np.log10(_power_ratio(right, np.sum(found - right)))
        ),
        "The signal is the right values.": lambda right, found: (
            10 * np.log10(_power_ratio(found, found - right))
        ),
    },
    absolute_error=1e-3,
)


def _sqnrs_of_layers(random: Random) -> Iterator[tuple[Array]]:
    yield (np.array([0.0]),)
    for count, ends in product((1, 2, 3, 6), [(-10, 5), (0, 60), (25, 35), (60, 80)]):
        yield (draw_reals(random, *ends, count),)


def _sqnr_from_amplitudes(decibels: Array) -> float:
    """Add the noises' amplitudes as the sides of a right angle, which unrelated errors are."""
    return -20 * math.log10(math.hypot(*(0.1 ** (each / 20) for each in decibels)))


_COMBINED_SQNR = Exercise(
    "decibels",
    by_hand=[
        (np.array([20.0, 20.0]), 16.9897),  # a noise of 0.02
        (np.array([20.0, 40.0]), 19.9568),  # 0.0101
        (np.full(10, 30.0), 20.0),
        (np.array([35.0]), 35.0),
    ],
    generate=_sqnrs_of_layers,
    reference=_sqnr_from_amplitudes,
    slips={
        "Decibels do not add up. Turn each into a noise first.": sum,
        "The other layers add their noise to the worst one's.": min,
        "Add the noises, and do not take their mean.": lambda decibels: (
            -10 * np.log10(np.mean(10 ** (-decibels / 10)))
        ),
        "More decibels mean less noise: 20 dB is a noise of 0.01.": lambda decibels: (
            10 * np.log10(np.sum(10 ** (decibels / 10)))
        ),
        "Divide the signal by the noise.": lambda decibels: (
            10 * np.log10(np.sum(10 ** (-decibels / 10)))
        ),
    },
    absolute_error=1e-3,
)

EXERCISES = {
    "squared_error": _SQUARED_ERROR,
    "trimmed_range": _TRIMMED_RANGE,
    "sqnr": _SQNR,
    "combined_sqnr": _COMBINED_SQNR,
}
