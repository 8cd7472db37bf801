"""The exercises of lesson 13, on the integer steps of a plugin's kernel.

In the short functions, q is an array of int8 codes and z its zero point.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from random import Random

import numpy as np

from qlab.exercises.case_numbers import (
    EDGE_CODES,
    INT8_CODES,
    codes_around,
    draw_code,
    int8,
    nearest_in,
)
from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def _codes_to_mirror(random: Random) -> Iterator[tuple[Array, int]]:
    for zero_point in (*EDGE_CODES, *(draw_code(random) for _ in range(20))):
        mirrored_to_127 = 2 * zero_point - 127
        yield codes_around(zero_point, mirrored_to_127), zero_point


_ABS_ON_CODES = Exercise(
    "codes zero_point",
    by_hand=[
        (int8(-5, 0, 7), 0, [5, 0, 7]),
        (int8(4, 10, 13), 10, [16, 10, 13]),
        (int8(-128, -1), 0, [127, 1]),
        (int8(100, -110), -100, [100, -90]),
    ],
    generate=_codes_to_mirror,
    reference=lambda q, z: [nearest_in(INT8_CODES, max(code, 2 * z - code)) for code in q.tolist()],
    slips={
        "Mirror at the zero point, not at the code 0.": lambda q, z: np.minimum(
            abs(q.astype(int)), 127
        ),
        "Add the zero point again.": lambda q, z: np.minimum(abs(q.astype(int) - z), 127),
        "Clamp: the mirror image may lie above 127.": lambda q, z: z + abs(q.astype(int) - z),
        "It wrapped around in int8. Widen first.": lambda q, z: np.minimum(z + abs(q - z), 127),
    },
)


def _values_near_multiples(random: Random) -> Iterator[tuple[Array, int]]:
    for bits in (0, 1, 2, 3, 4, 7, 8, 12, 16):
        for multiple in (0, 1, -1, random.randint(2, 99), -random.randint(2, 99)):
            yield np.array([-1, 0, 1]) + multiple * 2**bits, bits


_SHIFT_TOWARD_ZERO = Exercise(
    "values bits",
    by_hand=[
        (np.array([5, 7, 8]), 2, [1, 1, 2]),
        (np.array([-5, -7, -8]), 2, [-1, -1, -2]),
        (np.array([-1, 0, 3]), 1, [0, 0, 1]),
    ],
    generate=_values_near_multiples,
    reference=lambda values, bits: [math.trunc(Fraction(x, 2**bits)) for x in values.tolist()],
    slips={
        "A plain shift rounds toward minus infinity.": lambda values, bits: values >> bits,
        "The sign is lost.": lambda values, bits: abs(values) >> bits,
        "That rounds to the nearest. Cut off instead.": lambda values, bits: np.rint(
            values / 2**bits
        ),
    },
)

EXERCISES = {"abs_on_codes": _ABS_ON_CODES, "shift_toward_zero": _SHIFT_TOWARD_ZERO}
