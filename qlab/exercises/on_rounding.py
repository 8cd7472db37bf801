"""The exercises of lessons 07 and 08, on accumulators, fixed point and runtimes that disagree.

In the short functions, q is an array of int8 codes, z its zero point and w the weights.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import accumulate, product
from random import Random
from typing import Any

import numpy as np

from qlab.exercises.case_numbers import (
    clear_of_ties,
    draw_code,
    draw_codes,
    draw_scale,
    int8,
    nearest,
)
from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def products_to_sum(random: Random) -> Iterator[tuple[Array, int, Array]]:
    """Yield codes, their zero point and weights. Some of the sums are too large for int16."""
    for code, zero_point, weight in product((-128, 127), (-128, 127), (-127, 127)):
        yield int8(code, code, code), zero_point, int8(weight, weight, weight)
    for count in (1, 2, 3, 4, 6) * 4:
        yield draw_codes(random, count), draw_code(random), draw_codes(random, count)


def exact_sum_of_products(codes: Array, zero_point: int, weights: Array) -> int:
    """Give the sum of (code - zero_point) * weight as sum(q * w) - z * sum(w), in Python's ints."""
    pairs = zip(codes.tolist(), weights.tolist(), strict=True)
    return int(sum(code * weight for code, weight in pairs) - zero_point * sum(weights.tolist()))


_ACCUMULATE = Exercise(
    "codes zero_point weights bias",
    by_hand=[
        (int8(-6, -6), -10, int8(3, -2), 1, 5),
        (int8(100, 0), 0, int8(100, 7), -20, 9980),
        (int8(127, -128), -128, int8(2, 50), 0, 510),
    ],
    generate=lambda random: [
        (*case, random.choice((0, 7, -300, 100_000, -100_000))) for case in products_to_sum(random)
    ],
    reference=lambda q, z, w, bias: exact_sum_of_products(q, z, w) + bias,
    slips={
        "Subtract the zero point from the codes.": lambda q, z, w, bias: q.astype(int) @ w + bias,
        "The zero point is subtracted, not added.": lambda q, z, w, bias: (
            (q.astype(int) + z) @ w + bias
        ),
        "Add the bias.": lambda q, z, w, bias: (q.astype(int) - z) @ w,
        "Add the bias once, not to each product.": lambda q, z, w, bias: np.sum(
            (q.astype(int) - z) * w + bias
        ),
        "The products wrapped around in int8. Widen first.": lambda q, z, w, bias: (
            np.sum((q - z) * w) + bias
        ),
        "The difference wrapped around in int8. Widen first.": lambda q, z, w, bias: (
            (q - z).astype(int) @ w + bias
        ),
    },
)


def _multipliers(random: Random) -> Iterator[tuple[float]]:
    # None is so near a power of two that its mantissa rounds to 2**31: the task leaves that open.
    edges = [0.5, 0.4999, 0.5001, 0.9999, 1.0, 1.5, 2.0**-10, 1e-6]
    for multiplier in edges + [draw_scale(random) for _ in range(30)]:
        if clear_of_ties(math.frexp(multiplier)[0] * 2**31 % 1):
            yield (multiplier,)


def _split_by_search(multiplier: float) -> tuple[int, int]:
    """Find the first power of two above the multiplier, and count in 2**31 parts of it."""
    exponent = next(power for power in range(-64, 64) if multiplier < 2.0**power)
    return nearest(Fraction(multiplier) / Fraction(2) ** (exponent - 31)), exponent


def _split(
    multiplier: float, factor: int = 2**31, rounding: Any = round, sign: int = 1
) -> tuple[Any, int]:
    """Give the mantissa and the exponent. Each slip gets some of the defaults wrong."""
    fraction, exponent = math.frexp(multiplier)
    return rounding(fraction * factor), sign * exponent


_SPLIT_MULTIPLIER = Exercise(
    "multiplier",
    by_hand=[
        (0.25, (2**30, -1)),
        (0.75, (3 * 2**29, 0)),
        (0.05, (1717986918, -4)),
        (0.3, (1288490189, -1)),
    ],
    generate=_multipliers,
    reference=_split_by_search,
    slips={
        "The mantissa is an integer: the fraction times 2**31.": partial(
            _split, factor=1, rounding=float
        ),
        "The fraction is multiplied by 2**31.": partial(_split, factor=2**30),
        "A small multiplier has a negative exponent.": partial(_split, sign=-1),
        "int() cuts off. Round to the nearest.": partial(_split, rounding=int),
        "The mantissa is an integer, so round it.": partial(_split, rounding=float),
    },
)


def _accumulators_near_ties(random: Random) -> Iterator[tuple[int, int, int]]:
    # The mantissa 2**30 halves, so each odd accumulator is a tie. 2**30 + 1 just misses the tie.
    yield from product(range(-7, 8), (2**30,), (1, 2))
    yield from product((-3, -1, 1, 3), (2**30 + 1, 2**31 - 1), (1,))
    for shift, sign, offset in product((3, 8), (1, -1), (-2, -1, 0, 1, 2)):
        yield sign * 5 * 2**shift + offset, 2**30, shift  # near 2.5 in the second division
    for shift in (1, 1, 1, 2, 2, 3, 5, 8, 12, 20) * 2:
        yield random.randint(-(2**21), 2**21), random.randrange(2**30, 2**31), shift


def _divide_twice(first: Callable[..., Any], second: Callable[..., int]) -> Callable[..., int]:
    """Give the function that divides exactly by 2**31 and by 2**shift, with these roundings."""
    return lambda accumulator, mantissa, shift: second(
        Fraction(first(Fraction(accumulator * mantissa, 2**31)), 2**shift)
    )


_ties_away, _ties_up = nearest, partial(nearest, ties_up=True)


def _rounding_slips(second: Callable[..., int]) -> dict[str, Callable[..., int]]:
    """Give the slips that both exercises share. `second` is the right second rounding."""
    return {
        "Python's round and np.round send a tie to the even number.": _divide_twice(round, round),
        "The first rounding sends a tie up: -2.5 becomes -2.": _divide_twice(_ties_away, second),
        "Only a tie goes up. Other values go to the nearest whole number.": _divide_twice(
            math.ceil, math.ceil
        ),
        "That rounds once. Round after each of the two divisions.": _divide_twice(Fraction, second),
        "// rounds down. Add half of the divisor first.": _divide_twice(math.floor, math.floor),
    }


_ROUND_TWICE = Exercise(
    "accumulator mantissa shift",
    by_hand=[
        (8, 2**30, 1, 2),
        (5, 2**30, 1, 2),
        (-6, 2**30, 1, -2),
        (-5, 2**30, 1, -1),
        (33408, 1242405367, 8, 76),
    ],
    generate=_accumulators_near_ties,
    reference=_divide_twice(_ties_up, _ties_away),
    slips={
        **_rounding_slips(_ties_away),
        "The first division rounds down. Add half of 2**31 before it.": _divide_twice(
            math.floor, _ties_away
        ),
        "The second division cuts off. Add half of 2**shift before it.": _divide_twice(
            _ties_up, math.trunc
        ),
        "The second rounding sends a negative tie down, away from zero.": _divide_twice(
            _ties_up, _ties_up
        ),
    },
)

_ROUND_UP_TWICE = Exercise(
    "accumulator mantissa shift",
    by_hand=[
        (8, 2**30, 1, 2),
        (5, 2**30, 1, 2),
        (-6, 2**30, 1, -1),
        (-2, 2**30, 1, 0),
        (-8, 2**30, 1, -2),
        (10, 2**30, 2, 1),  # 5, and then 1.25
    ],
    generate=_accumulators_near_ties,
    reference=_divide_twice(_ties_up, _ties_up),
    slips={
        **_rounding_slips(_ties_up),
        "Only a tie goes up in the second rounding, too.": _divide_twice(_ties_up, math.ceil),
        "Up means toward the larger number: -1.5 becomes -1.": _divide_twice(_ties_up, _ties_away),
    },
)

_Chain = Sequence[Callable[[int], int]]


def double(x: int) -> int:
    """Give 2 * x. A failing case shows this op by its name."""
    return 2 * x


def add_one(x: int) -> int:
    """Give x + 1. A failing case shows this op by its name."""
    return x + 1


def _chains_with_errors(random: Random) -> Iterator[tuple[_Chain, list[int]]]:
    yield [add_one, add_one], [0, 2, 2]  # the second error undoes the first
    yield [double], [500_000, 1_000_001]  # an error of 1 counts, however large the value
    for length in (1, 2, 3, 4, 6) * 6:
        ops = [random.choice((double, add_one)) for _ in range(length)]
        theirs = [random.randint(-5, 5)]
        for op in ops:
            theirs.append(op(theirs[-1]) + random.choice((0, 0, 0, 1, -1, 3)))
        yield ops, theirs


def _errors_with_inherited_ones(ops: _Chain, theirs: Sequence[int]) -> list[int]:
    """Run the whole chain from its input, and give the ops after which the device differs."""
    ours = list(accumulate(ops, lambda x, op: op(x), initial=theirs[0]))
    return [i for i in range(len(ops)) if ours[i + 1] != theirs[i + 1]]


def _errors_by_restarting(ops: _Chain, theirs: Sequence[int]) -> list[int]:
    """Find the first op that differs, go on from the device's value after it, and repeat."""
    found, start = [], 0
    while later := _errors_with_inherited_ones(ops[start:], theirs[start:]):
        found.append(start + later[0])
        start = found[-1] + 1
    return found


_OWN_ERRORS = Exercise(
    "ops theirs",
    by_hand=[
        ([double, add_one], [3, 6, 7], []),
        ([double, add_one, double], [3, 7, 8, 16], [0]),
        ([add_one, double, add_one], [0, 2, 4, 3], [0, 2]),
    ],
    generate=_chains_with_errors,
    reference=_errors_by_restarting,
    slips={
        "That counts inherited errors too. Start each op from the device's value.": (
            _errors_with_inherited_ones
        ),
        "Several ops may have errors of their own.": lambda *case: _errors_by_restarting(*case)[:1],
        "The first op has the position 0.": lambda *case: [
            position + 1 for position in _errors_by_restarting(*case)
        ],
    },
)

EXERCISES = {
    "accumulate": _ACCUMULATE,
    "split_multiplier": _SPLIT_MULTIPLIER,
    "round_twice": _ROUND_TWICE,
    "round_up_twice": _ROUND_UP_TWICE,
    "own_errors": _OWN_ERRORS,
}
