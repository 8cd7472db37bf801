"""The exercises of lessons 20 and 21, on GGUF files and on a scale for each token."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np

from qlab.exercises.case_numbers import clear_of_ties, draw_real, draw_reals, draw_scale, nearest
from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def _shapes(random: Random) -> Iterator[tuple[int, int]]:
    for columns in (32, 128, 224, 256, 288, 512, 576, 768, 1536, 4096, 4128, 32 * 257):
        yield from ((rows, columns) for rows in (1, 8, 256, random.randint(2, 5000)))


def _bytes_from_bits(rows: int, columns: int) -> int:
    """Q4_K has 4.5 bits for each weight, and Q5_0 has 5.5."""
    return int(rows * columns * Fraction(11 if columns % 256 else 9, 2) / 8)


_TENSOR_BYTES = Exercise(
    "rows columns",
    by_hand=[(2, 256, 288), (3, 64, 132), (1, 576, 396)],  # 2 x 144, 6 x 22 and 18 x 22
    generate=_shapes,
    reference=_bytes_from_bits,
    slips={
        "Blocks run along a row, so 256 must divide the columns.": lambda rows, columns: (
            rows * columns * (22 / 32 if rows * columns % 256 else 144 / 256)
        ),
        "Rows that 256 does not divide get Q5_0.": lambda rows, columns: rows * columns * 144 / 256,
        "That is one row. There are more.": lambda rows, columns: _bytes_from_bits(1, columns),
        "Those are bits.": lambda rows, columns: 8 * _bytes_from_bits(rows, columns),
    },
)


def _packed_blocks(random: Random) -> Iterator[tuple[float, Array]]:
    yield 1.0, np.array([0, 15, 16, 127, 128, 240, 255], np.uint8)
    for count, sign in product((1, 2, 3, 4, 16), (1, -1)):
        packed = [random.randrange(256) for _ in range(count)]
        yield sign * draw_scale(random), np.array(packed, np.uint8)


def _read_from_hex(scale: float, packed: Array) -> list[float]:
    """Each hexadecimal digit is a code. A byte's low half is its second digit."""
    digits = packed.tobytes().hex()
    return [scale * (int(digit, 16) - 8) for digit in digits[1::2] + digits[::2]]


def _halves(packed: Array) -> Array:
    return np.array([packed & 15, packed >> 4], int)


_READ_Q4_0 = Exercise(
    "scale packed",
    by_hand=[
        (0.5, np.array([0x9A], np.uint8), [1.0, 0.5]),
        (-2.0, np.array([0xF0, 0x87], np.uint8), [16.0, 2.0, -14.0, 0.0]),
    ],
    generate=_packed_blocks,
    reference=_read_from_hex,
    slips={
        "In uint8, 0 - 8 wraps around to 248. Widen the codes first.": lambda scale, packed: (
            scale * ((_halves(packed).ravel() - 8) % 256)
        ),
        "All low halves come first, and then all high ones.": lambda scale, packed: (
            scale * (_halves(packed).T.ravel() - 8)
        ),
        "The low halves come first.": lambda scale, packed: (
            scale * (_halves(packed)[::-1].ravel() - 8)
        ),
        "Each code is stored 8 too high.": lambda scale, packed: scale * _halves(packed).ravel(),
    },
)


def _two_predictions(random: Random) -> Iterator[tuple[Array, Array]]:
    yield np.array([0.999, 0.001]), np.array([0.001, 0.999])
    for count in (2, 2, 3, 3, 4, 5, 8):
        cuts = [sorted(random.sample(range(1, 100), count - 1)) for _ in range(2)]
        p, q = np.diff(cuts, prepend=0, append=100) / 100
        yield p, q


def _extra_surprise(p: Array, q: Array) -> float:
    """Give the mean surprise under q, less that under p, if the tokens come as p says."""
    return math.fsum(p * -np.log(q)) - math.fsum(p * -np.log(p))


_KL_DIVERGENCE = Exercise(
    "p q",
    by_hand=[
        (np.array([0.5, 0.5]), np.array([0.2, 0.8]), math.log(1.25)),  # ln(2.5 x 0.625) / 2
        (np.array([0.3, 0.7]), np.array([0.3, 0.7]), 0.0),
    ],
    generate=_two_predictions,
    reference=_extra_surprise,
    slips={
        "The first model's probabilities weigh the terms.": lambda p, q: _extra_surprise(q, p),
        "The ratio is p over q.": lambda p, q: -_extra_surprise(p, q),
        "Those are bits. Nats need np.log.": lambda p, q: _extra_surprise(p, q) / math.log(2),
        "Add the terms up: p has weighed them already.": lambda p, q: (
            _extra_surprise(p, q) / len(p)
        ),
    },
    absolute_error=1e-6,
)


def _with_an_outlier(random: Random) -> Iterator[tuple[Array]]:
    yield from ((np.array([[127, 0.49, -0.49], [0.51, -0.51, 0]]) * size,) for size in (1, -0.001))
    yield (np.array([[127, 0.4998, 0.498, 0.5002, 0.999, 1.001]]),)
    for tokens, channels, size in product((1, 2, 3), (2, 4), (1, 60, -200, 900)):
        x = draw_reals(random, -2, 2, tokens, channels)
        x[random.randrange(tokens), random.randrange(channels)] = size
        if clear_of_ties(*(127 * x / np.abs(x).max()).flat):
            yield (x,)


def _share_by_counting(x: Array) -> float:
    """A value is lost if it is under half a step, which is a 254th of the largest."""
    return sum(254 * abs(value) < max(map(abs, x.flat)) for value in x.flat) / x.size


_LOST_SHARE = Exercise(
    "x",
    by_hand=[
        (np.array([[254.0, 0.9], [-1.1, 0.2]]), 0.5),  # the step is 2
        (np.array([[0.1, -0.3, 3.0, -1270.0]]), 0.75),  # 10
    ],
    generate=_with_an_outlier,
    reference=_share_by_counting,
    slips={
        "A value becomes 0 below half a step.": lambda x: np.mean(abs(x) < abs(x).max() / 127),
        "The outlier may be negative. Take np.abs first.": lambda x: np.mean(
            np.round(127 * x / x.max()) == 0
        ),
        "All tokens share one scale here.": lambda x: np.mean(list(map(_share_by_counting, x))),
        "That is the count. Give a share from 0 to 1.": lambda x: x.size * _share_by_counting(x),
    },
)


def _tokens_and_weights(random: Random) -> Iterator[tuple[Array, Array]]:
    for tokens, channels, outputs, size in product((1, 2, 3), (2, 3), (1, 2, 3), (2, 300)):
        x = draw_reals(random, -2, 2, tokens, channels)
        x[0, random.randrange(channels)] = draw_real(random, -size, size)
        weights = [[random.randint(-3, 3) for _ in range(channels)] for _ in range(outputs)]
        largest = np.abs(x).max(axis=1, keepdims=True)
        if largest.all() and clear_of_ties(*(127 * x / largest).flat):
            yield x, np.array(weights, float)


def _token_by_token(x: Array, weights: Array) -> list[list[float]]:
    """Round one token to its levels, and multiply those by each row of weights."""
    outputs = []
    for token in x:
        step = max(abs(token)) / 127
        levels = np.array([step * nearest(Fraction(value / step)) for value in token])
        outputs.append([math.fsum(levels * row) for row in weights])
    return outputs


def _layer_with(largest: Callable[[Array], Array]) -> Callable[[Array, Array], Array]:
    """Give the layer whose scales come from the magnitudes that `largest` picks."""
    return lambda x, weights: (np.round(127 * x / largest(x)) * largest(x) / 127) @ weights.T


_DYNAMIC_LAYER = Exercise(
    "x weights",
    by_hand=[
        # The steps are 10 and 0.01, and the codes are (127, 0) and (-127, 30).
        (np.array([[1270.0, 4.0], [-1.27, 0.304]]), np.array([[1.0, 2.0]]), [[1270.0], [-0.67]]),
        (np.array([[127.0, 2.6]]), np.array([[1.0, 0.0], [0.0, 2.0]]), [[127.0, 6.0]]),
    ],
    generate=_tokens_and_weights,
    reference=_token_by_token,
    slips={
        "Each token needs a scale of its own.": _layer_with(lambda x: abs(x).max()),
        "Those scales are per channel. A token is a row.": _layer_with(lambda x: abs(x).max(0)),
        "The largest value may be negative. Take np.abs first.": _layer_with(
            lambda x: x.max(1, keepdims=True)
        ),
        "Multiply each token's sums by its scale.": lambda x, weights: (
            np.round(127 * x / abs(x).max(1, keepdims=True)) @ weights.T
        ),
    },
    absolute_error=1e-5,
)

EXERCISES = {
    "tensor_bytes": _TENSOR_BYTES,
    "read_q4_0": _READ_Q4_0,
    "kl_divergence": _KL_DIVERGENCE,
    "lost_share": _LOST_SHARE,
    "dynamic_layer": _DYNAMIC_LAYER,
}
