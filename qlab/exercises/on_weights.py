"""The exercises on four-bit weights."""

from collections.abc import Callable, Sequence

import numpy as np

from qlab.exercises.checker import Exercise


def _handing_on(weights: Sequence[float], loss: Callable[[float, float, int], float]) -> list[int]:
    """Round in turn. `loss` gives what to hand on, from a weight, what it got, and its code."""
    codes, lost = [], 0.0
    for weight in weights:
        codes.append(round(weight + lost))
        lost = loss(weight, lost, codes[-1])
    return codes


_CHANNEL_CODES = Exercise(
    "weights",
    [
        (np.array([[7.0, 2.4, 1.6], [0.35, 0.1, 0.2]]), [[7, 2, 2], [7, 2, 4]]),  # scales 1, 0.05
        (np.array([[-14.0, 4.2], [0.1, 0.7]]), [[-7, 2], [1, 7]]),  # 2, 0.1
    ],
    {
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

_BIAS_CHANGE = Exercise(
    "weights rounded samples",
    [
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
    {
        "That is the error itself. The bias must cancel it.": lambda w, r, x: (r - w) @ x.mean(0),
        "Take the mean over the samples, not the sum.": lambda w, r, x: (w - r) @ x.sum(0),
        "A weight's error counts times its input.": lambda w, r, x: (w - r).sum(1),
        "Take the mean over the samples, not the channels.": lambda w, r, x: x @ (w - r).mean(0),
        "Each channel has a bias of its own.": lambda w, r, x: np.mean((w - r) @ x.T),
    },
)

_ROUND_WITH_FEEDBACK = Exercise(
    "weights",
    [
        ([2.4, 1.4], [2, 2]),
        ([0.4, 0.4, 0.4, 0.4, 0.4], [0, 1, 0, 1, 0]),  # it rounds 0.4, 0.8, 0.2, 0.6 and 0
        ([-1.3, -0.3, 2.8], [-1, -1, 3]),  # -1.3, -0.6 and 3.2
        ([0.2, 0.2, 0.2], [0, 0, 1]),
        ([0.4, 0.7], [0, 1]),
    ],
    {
        "Those are the nearest codes. Hand each loss on.": lambda w: [round(each) for each in w],
        "A weight that was rounded down leaves more for the next.": lambda w: _handing_on(
            w, lambda weight, got, code: code - weight - got
        ),
        "A weight's loss includes what was handed to it.": lambda w: _handing_on(
            w, lambda weight, got, code: weight - code
        ),
    },
)

EXERCISES = {
    "channel_codes": _CHANNEL_CODES,
    "bias_change": _BIAS_CHANGE,
    "round_with_feedback": _ROUND_WITH_FEEDBACK,
}
