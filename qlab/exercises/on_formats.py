"""The exercises of lessons 17 and 18, on blocks and on small floats."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np

from qlab.exercises.case_numbers import clear_of_ties, draw_real, draw_reals, nearest
from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def _rows_in_blocks(random: Random) -> Iterator[tuple[int, int, int]]:
    for block, bits in product((1, 16, 32, 256), (2, 4, 8)):
        for length in (1, block, block + 1, 3 * block - 1, random.randint(2, 5000)):
            yield length, block, bits


def _bits_by_counting(length: int, block: int, bits: int) -> float:
    """Walk along the row. A value that starts a block pays for its scale."""
    return sum(bits + (0 if column % block else 16) for column in range(length)) / length


_BITS_PER_VALUE = Exercise(
    "length block bits",
    by_hand=[(64, 32, 4, 4.5), (40, 32, 4, 4.8), (8, 32, 3, 5.0)],  # 288, 192 and 40 bits
    generate=_rows_in_blocks,
    reference=_bits_by_counting,
    slips={
        "A short last block needs a whole scale.": lambda n, block, bits: bits + 16 / block,
        "The short last block has a scale too.": lambda n, block, bits: (
            bits + 16 * (n // block) / n
        ),
        "If the blocks divide the row, there is no short one.": lambda n, block, bits: (
            bits + 16 * (n // block + 1) / n
        ),
        "That is the whole row. Divide by its length.": lambda n, block, bits: (
            bits * n + 16 * math.ceil(n / block)
        ),
        "The scales take room too.": lambda n, block, bits: bits,
    },
)


def _weights_in_blocks(random: Random) -> Iterator[tuple[Array, int]]:
    yield np.array([7.0, 2.49, 2.51, -0.007, -0.00249, -0.00251]), 3
    for blocks, block, size in product((1, 2, 3), (1, 2, 3, 4), (0.5, 9)):
        rows = draw_reals(random, -size, size, blocks, block)
        largest = np.abs(rows).max(axis=1, keepdims=True)
        if largest.all() and clear_of_ties(*(7 * rows / largest).flat):  # zeros have no scale
            yield rows.ravel(), block


def _nearest_levels(weights: Array, block: int) -> list[float]:
    """List the 15 levels of each weight's block, and take the nearest."""
    found = []
    for column, weight in enumerate(weights):
        start = column - column % block
        levels = np.arange(-7, 8) * max(abs(weights[start : start + block])) / 7
        found.append(float(levels[np.argmin(abs(levels - weight))]))
    return found


def _through(weights: Array, block: int, scale: Callable[[Array], Array]) -> Array:
    """Round with the scales that `scale` gives for a matrix with a row for each block."""
    rows = weights.reshape(-1, block)
    return np.ravel(np.round(rows / scale(rows)) * scale(rows))


def _largest(rows: Array) -> Array:
    return np.asarray(np.abs(rows).max(axis=1, keepdims=True))


_THROUGH_BLOCKS = Exercise(
    "weights block",
    by_hand=[
        (np.array([0.7, 0.22, 14.0, 0.6]), 2, [0.7, 0.2, 14.0, 0.0]),  # the scales are 0.1 and 2
        (np.array([1.2, -7.0, 2.6, 0.04, 0.11, 0.35]), 3, [1.0, -7.0, 3.0, 0.05, 0.1, 0.35]),
    ],
    generate=_weights_in_blocks,
    reference=_nearest_levels,
    slips={
        "Each block needs a scale of its own.": lambda w, block: _through(
            w, block, lambda rows: np.abs(rows).max() / 7
        ),
        "The largest weight may be negative. Take np.abs first.": lambda w, block: _through(
            w, block, lambda rows: rows.max(axis=1, keepdims=True) / 7
        ),
        "The highest code is 7.": lambda w, block: _through(w, block, lambda r: _largest(r) / 8),
        "Those are the codes. Multiply them by their scales.": lambda w, block: np.round(
            7 * w / np.repeat(_largest(w.reshape(-1, block)), block)
        ),
        "Those are the right values. Make them one flat row again.": lambda w, block: np.reshape(
            _nearest_levels(w, block), (-1, block)
        ),
        "Nothing was rounded.": lambda w, block: w,
    },
    absolute_error=1e-7,
)


def _blocks_for_q4_0(random: Random) -> Iterator[tuple[Array]]:
    yield from ((np.array([8.0, -7.49, -7.51, 7.49, 7.51]) * size,) for size in (1, -1, 0.001))
    for count, size in product((1, 2, 3, 4, 6), (0.5, 2, 9, 70)):
        block = draw_reals(random, -size, size, count)
        *_, second, first = 0, *np.sort(np.abs(block))
        if first > second and clear_of_ties(*(8 * block / first)):
            yield (block,)


def _farthest(block: Array) -> float:
    return float(max(block, key=abs))


def _q4_0_by_search(block: Array) -> list[int]:
    """Try the codes -8 to 7 for each weight, with -8 standing for the one farthest from 0."""
    farthest = _farthest(block)
    return [min(range(-8, 8), key=lambda code: abs(code * farthest + 8 * each)) for each in block]


_Q4_0_CODES = Exercise(
    "weights",
    by_hand=[
        (np.array([-8.0, 2.4, 7.8]), [-8, 2, 7]),  # the scale is 1
        (np.array([1.1, 4.0, -3.9, -0.3]), [-2, -8, 7, 1]),  # -0.5
    ],
    generate=_blocks_for_q4_0,
    reference=_q4_0_by_search,
    slips={
        "There is no code 8. Clamp.": lambda w: np.round(-8 * w / _farthest(w)),
        "The scale is negative if the farthest weight is positive.": lambda w: np.minimum(
            np.round(8 * w / np.abs(w).max()), 7
        ),
        "The farthest weight may be negative. Compare magnitudes.": lambda w: np.minimum(
            np.round(-8 * w / w.max()), 7
        ),
        "The farthest weight gets -8, so divide by -8.": lambda w: np.minimum(
            np.round(8 * w / _farthest(w)), 7
        ),
        "A code is a whole number. Round it.": lambda w: np.minimum(-8 * w / _farthest(w), 7),
    },
)


def _levels_by_stepping(exponent_bits: int, mantissa_bits: int) -> list[float]:
    """Walk up from 0. The step doubles on reaching 2, 4, 8 and so on."""
    levels, step, boundary = [0.0], 0.5**mantissa_bits, 2
    while len(levels) < 2 ** (exponent_bits + mantissa_bits):
        if levels[-1] == boundary:
            step, boundary = 2 * step, 2 * boundary
        levels.append(levels[-1] + step)
    return levels


def _levels(bits: tuple[int, ...], level: Callable[[int, float], float]) -> list[float]:
    """List `level(exponent, fraction)` for all patterns of so many bits of each."""
    exponent_bits, mantissa_bits = bits
    patterns = product(range(2**exponent_bits), range(2**mantissa_bits))
    return [level(exponent, mantissa / 2**mantissa_bits) for exponent, mantissa in patterns]


_FLOAT_LEVELS = Exercise(
    "exponent_bits mantissa_bits",
    by_hand=[
        (2, 1, [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]),
        (1, 2, [0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75]),
        (2, 0, [0.0, 1.0, 2.0, 4.0]),
    ],
    generate=lambda _: product((1, 2, 3, 4), (0, 1, 2, 3)),
    reference=_levels_by_stepping,
    slips={
        "The exponent 0 has no leading 1, so that there is a level for 0.": lambda *bits: _levels(
            bits, lambda e, fraction: (1 + fraction) * 2.0 ** (e - 1)
        ),
        "The exponent 1 starts at 1, so multiply by 2 ** (e - 1).": lambda *bits: _levels(
            bits, lambda e, fraction: (1 + fraction) * 2**e if e else fraction
        ),
        "Above the exponent 0, add the leading 1.": lambda *bits: _levels(
            bits, lambda e, fraction: fraction * 2 ** (e - 1) if e else fraction
        ),
    },
)


def _leading_power(x: float) -> Fraction:
    """Return the largest power of two that is at most |x|, by halving and doubling."""
    power = Fraction(1)
    while power > abs(x):
        power /= 2
    while 2 * power <= abs(x):
        power *= 2
    return power


def _values_to_round(random: Random) -> Iterator[tuple[float, int]]:
    edges = [1.0, -4.0, 0.25, 1.99, -2.01, 0.0013, 1.24, 1.26]
    drawn = [draw_real(random, -size, size) for size in (1, 1, 4, 4, 30, 30, 900, 900)]
    for x, bits in product(edges + drawn, (0, 1, 3, 7)):
        if x and clear_of_ties(x * 2**bits / float(_leading_power(x))):
            yield x, bits


def _rounded_exactly(x: float, mantissa_bits: int) -> float:
    step = _leading_power(x) / 2**mantissa_bits
    return float(nearest(Fraction(x) / step) * step)


def _on_steps(x: float, exponent: float) -> float:
    return float(np.round(x / 2.0**exponent) * 2.0**exponent)


_ROUND_TO_FLOAT = Exercise(
    "x mantissa_bits",
    by_hand=[(5.2, 1, 6.0), (-0.3, 2, -0.3125), (100.1, 3, 104.0)],  # steps of 2, 1/16 and 8
    generate=_values_to_round,
    reference=_rounded_exactly,
    slips={
        "Those steps are all alike. A float's grow with x.": lambda x, bits: _on_steps(x, -bits),
        "x may be negative. Take the logarithm of abs(x).": lambda x, bits: _on_steps(
            x, np.floor(np.log2(x)) - bits
        ),
        "Take the power of two below x, not that above.": lambda x, bits: _on_steps(
            x, np.ceil(np.log2(abs(x))) - bits
        ),
        "int() cuts toward 0, which is upward for x below 1. Use floor.": lambda x, bits: _on_steps(
            x, int(np.log2(abs(x))) - bits
        ),
    },
)


def _blocks_for_mx(random: Random) -> Iterator[tuple[Array]]:
    yield from ((np.array([0.01, edge]),) for edge in (4.0, -8.0, 7.99, 1.0, 0.99, -0.125))
    for count, size in product((1, 2, 4), (0.1, 0.9, 3, 9, 70, 900)):
        if (block := draw_reals(random, -size, size, count)).any():
            yield (block,)


def _clamp_with(exponent: Callable[[Array], float]) -> Callable[[Array], float]:
    return lambda block: float(6 * 2.0 ** (exponent(block) - 2))


_MXFP4_CLAMP = Exercise(
    "weights",
    by_hand=[
        (np.array([7.5, 0.2]), 6.0),  # the scale is 1
        (np.array([0.1, -0.3, 0.2]), 0.375),  # 1/16
        (np.array([16.0, -3.0]), 24.0),  # 4
    ],
    generate=_blocks_for_mx,
    reference=lambda w: float(_leading_power(_farthest(w)) * Fraction(3, 2)),
    slips={
        "That is the scale. The top level is 6 times as much.": lambda w: float(
            _leading_power(_farthest(w)) / 4
        ),
        "The scale is a power of two. Round the exponent down.": lambda w: 1.5 * np.abs(w).max(),
        "The exponent is rounded down, not up.": _clamp_with(
            lambda w: np.ceil(np.log2(np.abs(w).max()))
        ),
        "int() cuts toward 0, which is upward below 1. Use floor.": _clamp_with(
            lambda w: int(np.log2(np.abs(w).max()))
        ),
        "The largest weight may be negative. Take np.abs first.": _clamp_with(
            lambda w: np.floor(np.log2(w.max()))
        ),
    },
)

EXERCISES = {
    "bits_per_value": _BITS_PER_VALUE,
    "through_blocks": _THROUGH_BLOCKS,
    "q4_0_codes": _Q4_0_CODES,
    "float_levels": _FLOAT_LEVELS,
    "round_to_float": _ROUND_TO_FLOAT,
    "mxfp4_clamp": _MXFP4_CLAMP,
}
