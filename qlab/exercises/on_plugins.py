"""The exercises on writing a plugin."""

import numpy as np

from qlab.exercises.checker import Exercise
from qlab.exercises.on_codes import int8

_ABS_ON_CODES = Exercise(
    "codes zero_point",
    [
        (int8(-5, 0, 7), 0, [5, 0, 7]),
        (int8(4, 10, 13), 10, [16, 10, 13]),
        (int8(-128, -1), 0, [127, 1]),
        (int8(100, -110), -100, [100, -90]),
    ],
    {
        "Mirror at the zero point, not at the code 0.": lambda q, z: np.minimum(
            abs(q.astype(int)), 127
        ),
        "Add the zero point again.": lambda q, z: np.minimum(abs(q.astype(int) - z), 127),
        "Clamp: the mirror image may lie above 127.": lambda q, z: z + abs(q.astype(int) - z),
        "It wrapped around in int8. Widen first.": lambda q, z: np.minimum(z + abs(q - z), 127),
    },
)

_SHIFT_TOWARD_ZERO = Exercise(
    "values bits",
    [
        (np.array([5, 7, 8]), 2, [1, 1, 2]),
        (np.array([-5, -7, -8]), 2, [-1, -1, -2]),
        (np.array([-1, 0, 3]), 1, [0, 0, 1]),
    ],
    {
        "A plain shift rounds toward minus infinity.": lambda x, bits: x >> bits,
        "The sign is lost.": lambda x, bits: abs(x) >> bits,
        "That rounds to the nearest. Cut off instead.": lambda x, bits: np.rint(x / 2**bits),
    },
)

EXERCISES = {"abs_on_codes": _ABS_ON_CODES, "shift_toward_zero": _SHIFT_TOWARD_ZERO}
