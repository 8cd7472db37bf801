"""The exercises on accumulators, fixed point and differences between runtimes."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from qlab.exercises.checker import Exercise
from qlab.exercises.on_codes import int8
from qlab.quant import RESCALES, Multiplier, round_to_whole

_ACCUMULATE = Exercise(
    "codes zero_point weights bias",
    [
        (int8(-6, -6), -10, int8(3, -2), 1, 5),
        (int8(100, 0), 0, int8(100, 7), -20, 9980),
        (int8(127, -128), -128, int8(2, 50), 0, 510),
    ],
    {
        "Subtract the zero point from the codes.": lambda q, z, w, b: q.astype(int) @ w + b,
        "The zero point is subtracted, not added.": lambda q, z, w, b: (q.astype(int) + z) @ w + b,
        "Add the bias, once.": lambda q, z, w, b: (q.astype(int) - z) @ w,
        "The products wrapped around in int8. Widen first.": lambda q, z, w, b: (
            np.sum((q - z) * w) + b
        ),
        "The difference wrapped around in int8. Widen first.": lambda q, z, w, b: (
            (q - z).astype(int) @ w + b
        ),
    },
)


def _split(scale: float, rounding: Callable[..., Any] = round, sign: int = 1) -> Callable[..., Any]:
    return lambda m: (rounding(np.frexp(m)[0] * scale), sign * np.frexp(m)[1])


_SPLIT_MULTIPLIER = Exercise(
    "multiplier",
    [
        (0.25, (2**30, -1)),
        (0.75, (3 * 2**29, 0)),
        (0.05, (1717986918, -4)),
        (0.3, (1288490189, -1)),
    ],
    {
        "The mantissa is an integer: the fraction times 2**31.": _split(1, float),
        "The fraction is multiplied by 2**31.": _split(2**30),
        "A small multiplier has a negative exponent.": _split(2**31, sign=-1),
        "int() cuts off. Round to the nearest.": _split(2**31, int),
        "The mantissa is an integer, so round it.": _split(2**31, float),
    },
)


def _rule(name: str) -> Callable[..., Any]:
    return lambda x, mantissa, shift: RESCALES[name](
        x, Multiplier.from_fixed_point(mantissa, -shift)
    )


def _twice(rounding: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, mantissa, shift: rounding(rounding(x * mantissa / 2**31) / 2**shift)


_ROUNDING_SLIPS = {
    "Python's round and np.round send a tie to the even number.": _twice(round),
    "The first rounding sends a tie up: -2.5 becomes -2.": _twice(round_to_whole),
    "Only a tie goes up. Other values go to the nearest whole number.": _twice(np.ceil),
    "That rounds once. Round after each of the two divisions.": _rule("single"),
    "That rounds the exact product once. Round after each division.": _rule("real"),
    "// rounds down. Add half of the divisor first.": lambda x, m, shift: x * m >> (31 + shift),
}

_ROUND_TWICE = Exercise(
    "accumulator mantissa shift",
    [
        (8, 2**30, 1, 2),
        (5, 2**30, 1, 2),
        (-6, 2**30, 1, -2),
        (-5, 2**30, 1, -1),
        (33408, 1242405367, 8, 76),
    ],
    {
        **_ROUNDING_SLIPS,
        "The second rounding sends a negative tie down, away from zero.": _rule("up"),
    },
)

_ROUND_UP_TWICE = Exercise(
    "accumulator mantissa shift",
    [
        (8, 2**30, 1, 2),
        (5, 2**30, 1, 2),
        (-6, 2**30, 1, -1),
        (-2, 2**30, 1, 0),
        (-8, 2**30, 1, -2),
        (10, 2**30, 2, 1),  # 5, and then 1.25
    ],
    {**_ROUNDING_SLIPS, "Up means toward the larger number: -1.5 becomes -1.": _rule("double")},
)


def double(x: int) -> int:
    """An op of the chain."""
    return 2 * x


def add_one(x: int) -> int:
    """An op of the chain."""
    return x + 1


def _all_errors(ops: Sequence[Callable[[int], int]], theirs: Sequence[int]) -> list[int]:
    ours = list(accumulate(ops, lambda x, op: op(x), initial=theirs[0]))
    return [i for i in range(len(ops)) if ours[i + 1] != theirs[i + 1]]


def _first_error(ops: Sequence[Callable[[int], int]], theirs: Sequence[int]) -> list[int]:
    return _all_errors(ops, theirs)[:1]


def _counted_from_one(ops: Sequence[Callable[[int], int]], theirs: Sequence[int]) -> list[int]:
    return [i + 1 for i, op in enumerate(ops) if op(theirs[i]) != theirs[i + 1]]


_OWN_ERRORS = Exercise(
    "ops theirs",
    [
        ([double, add_one], [3, 6, 7], []),
        ([double, add_one, double], [3, 7, 8, 16], [0]),
        ([add_one, double, add_one], [0, 2, 4, 3], [0, 2]),
    ],
    {
        "That counts inherited errors too. Start each op from the device's value.": _all_errors,
        "Several ops may have errors of their own.": _first_error,
        "The first op has the position 0.": _counted_from_one,
    },
)

EXERCISES = {
    "accumulate": _ACCUMULATE,
    "split_multiplier": _SPLIT_MULTIPLIER,
    "round_twice": _ROUND_TWICE,
    "round_up_twice": _ROUND_UP_TWICE,
    "own_errors": _OWN_ERRORS,
}
