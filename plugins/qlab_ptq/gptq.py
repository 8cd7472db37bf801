"""Rounding weights with error feedback, after GPTQ (Frantar et al., 2022).

A layer's inputs are correlated, so the error from rounding one weight can be largely made up for
by the weights that are not rounded yet. With the rows X of a layer's inputs, a change d of one
channel's weights costs |X d|^2 = d' H d, where H = X' X. All arrays here have a first axis for the
groups of channels that see the same inputs.
"""

from typing import NamedTuple

import numpy as np

from qlab import Array

_SHRINKS = np.linspace(1, 0.5, 8)  # finer scales to try, at which the largest weights are clipped
_POLISHING_ROUNDS = 2
_DAMPING = 0.01  # of H's mean diagonal. It keeps H invertible, as in the paper.


def damped(gram: Array, rows: int) -> Array:
    """Add to H's diagonal, and more so where few rows stand against many weights."""
    size = gram.shape[-1]
    typical = np.trace(gram, axis1=1, axis2=2) / size
    # Inputs that are always 0 leave H empty. Any diagonal then gives the nearest codes.
    amounts = np.where(typical > 0, typical, 1) * _DAMPING * (1 + size / rows) ** 2
    return np.asarray(gram + amounts[:, np.newaxis, np.newaxis] * np.eye(size))


class Feedback(NamedTuple):
    """Row k of `answers` says how the later weights best answer an error in weight `order[k]`."""

    order: Array
    answers: Array


def feedback_for(gram: Array) -> Feedback:
    """Put the weights of the strongest inputs first, while most others can still answer them."""
    order = np.argsort(-np.diagonal(gram, axis1=1, axis2=2).sum(axis=0), kind="stable")
    inverse = np.linalg.inv(gram[:, order][:, :, order])
    return Feedback(order, np.linalg.cholesky(inverse).swapaxes(1, 2))


def round_with_feedback(
    weights: Array, feedback: Feedback, scales: Array, top: int
) -> tuple[Array, Array]:
    """Give the rounded `weights` (group, channel, input), and each channel's cost d' H d.

    >>> gram = np.array([[[1.0, 0.99], [0.99, 1.0]]])  # two inputs that are nearly always equal
    >>> round_with_feedback(np.array([[[0.4, 0.4]]]), feedback_for(gram), np.ones((1, 1)), 7)[0]
    array([[[0., 1.]]])
    """
    order, answers = feedback
    rounded, errors = np.empty_like(weights), np.zeros_like(weights)
    for k, column in enumerate(order):
        wanted = weights[..., column] - (errors[..., :k] @ answers[:, :k, k : k + 1])[..., 0]
        rounded[..., column] = np.clip(np.rint(wanted / scales), -top, top) * scales
        errors[..., k] = (wanted - rounded[..., column]) / answers[:, k, k, np.newaxis]
    return rounded, np.square(errors).sum(axis=-1)


def best_rounding(
    weights: Array, gram: Array, scales: Array, top: int, *, per_channel: bool
) -> tuple[Array, Array]:
    """Round at several scales, and give the weights and the scales with the least cost."""
    feedback = feedback_for(gram)
    tried = [round_with_feedback(weights, feedback, scales * shrink, top) for shrink in _SHRINKS]
    rounded, costs = (np.stack(parts) for parts in zip(*tried, strict=True))
    if not per_channel:
        costs = np.broadcast_to(costs.sum(axis=(1, 2), keepdims=True), costs.shape)
    best = costs.argmin(axis=0)
    chosen = np.take_along_axis(rounded, best[np.newaxis, ..., np.newaxis], axis=0)[0]
    scales = scales * _SHRINKS[best]
    return _polished(chosen, weights, gram, scales, top), scales


def _polished(rounded: Array, weights: Array, gram: Array, scales: Array, top: int) -> Array:
    """Give each weight its best code again, now that all the others have theirs."""
    errors = rounded - weights
    for _ in range(_POLISHING_ROUNDS):
        for k in range(gram.shape[-1]):
            slope = (errors @ gram[:, k, :, np.newaxis])[..., 0] / gram[:, k, k, np.newaxis]
            wanted = weights[..., k] + errors[..., k] - slope
            errors[..., k] = np.clip(np.rint(wanted / scales), -top, top) * scales - weights[..., k]
    return np.asarray(weights + errors)
