"""The exercises of lesson 14, on four-bit weights. In the short functions, w is the weights."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise, product
from random import Random

import numpy as np

from qlab.exercises.case_numbers import clear_of_ties, draw_reals, nearest
from qlab.exercises.checker import Exercise
from qlab.support.frozen import Array


def _weight_matrices(random: Random) -> Iterator[tuple[Array]]:
    yield (np.array([[7.0, 2.49, 2.51], [-7.0, -2.49, -2.51]]),)
    yield (np.array([[0.0007, 0.0, -0.0003], [-700.0, 0.0, -120.0]]),)
    for rows, columns, size in product((1, 2, 3), (1, 2, 3, 4), (0.5, 9)):
        weights = draw_reals(random, -size, size, rows, columns)
        largest = np.abs(weights).max(axis=1, keepdims=True)
        if largest.all() and clear_of_ties(*(7 * weights / largest).flat):  # zeros have no scale
            yield (weights,)


def _codes_by_search(row: list[float]) -> list[int]:
    """Try the codes -7 to 7 for each weight, with the code 7 standing for the row's largest."""
    largest = max(map(abs, row))
    return [min(range(-7, 8), key=lambda code: abs(code * largest - 7 * each)) for each in row]


_CHANNEL_CODES = Exercise(
    "weights",
    by_hand=[
        (np.array([[7.0, 2.4, 1.6], [0.35, 0.1, 0.2]]), [[7, 2, 2], [7, 2, 4]]),  # scales 1, 0.05
        (np.array([[-14.0, 4.2], [0.1, 0.7]]), [[-7, 2], [1, 7]]),  # 2, 0.1
    ],
    generate=_weight_matrices,
    reference=lambda w: [_codes_by_search(row) for row in w.tolist()],
    slips={
        "Each row needs a scale of its own.": lambda w: np.round(7 * w / np.abs(w).max()),
        "A channel is a row, so take the largest along axis 1.": lambda w: np.round(
            7 * w / np.abs(w).max(axis=0)
        ),
        "The scales must form a column: use keepdims=True.": lambda w: np.round(
            7 * w / np.abs(w).max(axis=1)
        ),
        "The largest weight may be negative. Take np.abs first.": lambda w: np.round(
            7 * w / w.max(axis=1, keepdims=True)
        ),
        "A code is a whole number. Round it.": lambda w: (
            7 * w / np.abs(w).max(axis=1, keepdims=True)
        ),
        "The highest code is 7.": lambda w: np.round(8 * w / np.abs(w).max(axis=1, keepdims=True)),
    },
)


def _layers_with_samples(random: Random) -> Iterator[tuple[Array, Array, Array]]:
    for channels, inputs, samples in product((1, 2, 3), (1, 2, 3), (1, 2, 3)):
        weights = draw_reals(random, -7, 7, channels, inputs)
        yield weights, np.round(weights) + 0.0, draw_reals(random, -4, 6, samples, inputs)


def _mean_loss_of_output(weights: Array, rounded: Array, samples: Array) -> list[float]:
    """Run the layer on each sample with both sets of weights, and average what each output lost."""
    losses = [weights @ sample - rounded @ sample for sample in samples]
    return [float(total) / len(samples) for total in np.sum(losses, axis=0)]


_BIAS_CHANGE = Exercise(
    "weights rounded samples",
    by_hand=[
        # The mean input is (2, 1), and the weights lost (0.4, 0.4) and (-0.25, 0.1).
        (
            np.array([[2.4, 1.4], [0.75, -0.9]]),
            np.array([[2.0, 1.0], [1.0, -1.0]]),
            np.array([[1.0, 0.0], [3.0, 2.0]]),
            [1.2, -0.4],
        ),
        # (1, 4), and (-0.2, 0.3).
        (
            np.array([[0.8, 3.3]]),
            np.array([[1.0, 3.0]]),
            np.array([[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]),
            [1.0],
        ),
    ],
    generate=_layers_with_samples,
    reference=_mean_loss_of_output,
    slips={
        "That is the error itself. The bias must cancel it.": lambda w, rounded, samples: (
            (rounded - w) @ samples.mean(0)
        ),
        "Take the mean over the samples, not the sum.": lambda w, rounded, samples: (
            (w - rounded) @ samples.sum(0)
        ),
        "A weight's error counts times its input.": lambda w, rounded, samples: (w - rounded).sum(
            1
        ),
        "Take the mean over the samples, not the channels.": lambda w, rounded, samples: (
            samples @ (w - rounded).mean(0)
        ),
        "Each channel has a bias of its own.": lambda w, rounded, samples: np.mean(
            (w - rounded) @ samples.T
        ),
    },
    absolute_error=1e-4,
)


def _weight_lists(random: Random) -> Iterator[tuple[list[float]]]:
    yield from (([weight],) for weight in (0.49, 0.51, -0.49, -0.51, 3.0))
    for count, size in product((2, 3, 4, 6, 9), (0.6, 0.6, 3, 3, 6)):
        weights = draw_reals(random, -size, size, count).tolist()
        if clear_of_ties(*accumulate(weights)):
            yield (weights,)


def _steps_of_rounded_sums(weights: Sequence[float]) -> list[int]:
    """Round the running sums of the weights. Each code is the step from one sum to the next."""
    sums = [nearest(total) for total in accumulate(map(Fraction, weights), initial=Fraction(0))]
    return [after - before for before, after in pairwise(sums)]


def _round_in_turn(
    weights: Sequence[float], loss: Callable[[float, float, int], float]
) -> list[int]:
    """Round from first to last. `loss(weight, received, code)` is added to the next weight."""
    codes, received = [], 0.0
    for weight in weights:
        codes.append(round(weight + received))
        received = loss(weight, received, codes[-1])
    return codes


_ROUND_WITH_FEEDBACK = Exercise(
    "weights",
    by_hand=[
        ([2.4, 1.4], [2, 2]),
        ([0.4, 0.4, 0.4, 0.4, 0.4], [0, 1, 0, 1, 0]),  # it rounds 0.4, 0.8, 0.2, 0.6 and 0
        ([-1.3, -0.3, 2.8], [-1, -1, 3]),  # -1.3, -0.6 and 3.2
        ([0.2, 0.2, 0.2], [0, 0, 1]),
        ([0.4, 0.7], [0, 1]),
    ],
    generate=_weight_lists,
    reference=_steps_of_rounded_sums,
    slips={
        "Those are the nearest codes. Hand each loss on.": lambda w: [round(each) for each in w],
        "A weight that was rounded down leaves more for the next.": lambda w: _round_in_turn(
            w, lambda weight, received, code: code - (weight + received)
        ),
        "A weight's loss includes what was handed to it.": lambda w: _round_in_turn(
            w, lambda weight, received, code: weight - code
        ),
    },
)

EXERCISES = {
    "channel_codes": _CHANNEL_CODES,
    "bias_change": _BIAS_CHANGE,
    "round_with_feedback": _ROUND_WITH_FEEDBACK,
}
