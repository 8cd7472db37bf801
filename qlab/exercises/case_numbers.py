"""The numbers that cases are made of. They have few digits, so that a failure is easy to read."""

import math
from fractions import Fraction
from random import Random
from typing import Any

import numpy as np

from qlab.support.frozen import Array

INT8_CODES = range(-128, 128)
EDGE_CODES = (-128, -127, -1, 0, 1, 126, 127)


def int8(*codes: Any) -> Array:
    """Make an int8 array from codes, or from rows of codes."""
    return np.array(codes, np.int8)


def draw_code(random: Random) -> int:
    """Draw an int8 code. One in three is at an end of int8 or next to 0."""
    return random.choice(EDGE_CODES if random.random() < 1 / 3 else INT8_CODES)


def draw_codes(random: Random, count: int) -> Array:
    """Draw an array of `count` int8 codes."""
    return int8(*(draw_code(random) for _ in range(count)))


def codes_around(*centres: int) -> Array:
    """Give the two ends of int8, and each centre with its two neighbours, where int8 has them."""
    near = {centre + step for centre in centres for step in (-1, 0, 1)}
    return int8(*sorted(code for code in near | {-128, 127} if code in INT8_CODES))


def draw_scale(random: Random) -> float:
    """Draw a scale of two digits, from 0.001 to 9.9."""
    return random.randint(1, 99) / random.choice((10, 100, 1000))


def draw_real(random: Random, low: float, high: float) -> float:
    """Draw a number with two decimals between `low` and `high`."""
    return round(random.uniform(low, high), 2) + 0.0  # + 0.0 turns -0.0 into 0.0


def draw_reals(random: Random, low: float, high: float, *shape: int) -> Array:
    """Draw an array of numbers with two decimals between `low` and `high`."""
    return np.reshape([draw_real(random, low, high) for _ in range(math.prod(shape))], shape)


def clear_of_ties(*values: float) -> bool:
    """Say whether no value is near a tie, so that float32 and every rule for ties round alike."""
    return all(abs(value % 1 - 0.5) > 0.003 + 1e-6 * abs(value) for value in values)


def nearest(value: Fraction, *, ties_up: bool = False) -> int:
    """Give the whole number nearest to an exact value. A tie goes away from 0, or else up."""
    below, above = math.floor(value), math.ceil(value)
    if value - below == above - value:
        return above if ties_up or value > 0 else below
    return below if value - below < above - value else above


def nearest_in(codes: range, value: Fraction | int) -> int:
    """Give the code nearest to a value, which is an end of `codes` if the value lies beyond it."""
    return sorted([codes[0], nearest(Fraction(value)), codes[-1]])[1]
