"""GPTQ (Frantar et al., 2022): round the weights one by one, and let the rest offset each error.

A layer's inputs are correlated, so the error from rounding one weight can be largely made up for
by the weights that are not rounded yet. Let X hold the layer's inputs, a row for each output value.
A change d of one channel's weights then costs the squared error |X d|^2 = d.T H d, with H = X.T X.
The code calls H `gram`, for Gram matrix. `top` is the highest code: 7 for 4 bits.

Every array's first axis is the group: the channels that read the same inputs. Only grouped and
depthwise convolutions have more than one.
"""

from typing import NamedTuple

import numpy as np

from qlab import Array

_SHRINKS = np.linspace(1, 0.5, 8)  # finer scales to try, at which the largest weights are clipped
_POLISHING_ROUNDS = 2
_DAMPING = 0.01  # of H's mean diagonal. It keeps H invertible, as in the paper.


def damped(gram: Array, rows: int) -> Array:
    """Return H with a larger diagonal, so that it can be inverted. Few `rows` in X need more."""
    size = gram.shape[-1]
    typical = np.trace(gram, axis1=1, axis2=2) / size
    # The fewer rows there are for each weight, the less H can be trusted, and the more is added.
    # Inputs that are always 0 leave H empty. Any diagonal then gives the nearest codes.
    amounts = np.where(typical > 0, typical, 1) * _DAMPING * (1 + size / rows) ** 2
    return np.asarray(gram + amounts[:, np.newaxis, np.newaxis] * np.eye(size))


class Feedback(NamedTuple):
    """The order in which to round the weights, and how to pass each error on.

    Row k of `corrections` says how to change the later weights for an error in weight `order[k]`.
    It is the upper triangular U with U.T U = the inverse of H, known as a Cholesky factor.
    """

    order: Array
    corrections: Array


def feedback_for(gram: Array) -> Feedback:
    """Return the `Feedback` for H. The largest inputs go first, while most weights are left."""
    order = np.argsort(-np.diagonal(gram, axis1=1, axis2=2).sum(axis=0), kind="stable")
    inverse = np.linalg.inv(gram[:, order][:, :, order])
    return Feedback(order, np.linalg.cholesky(inverse).swapaxes(1, 2))


def round_with_feedback(
    weights: Array, feedback: Feedback, scales: Array, top: int
) -> tuple[Array, Array]:
    """Return the rounded `weights` (group, channel, input), and each channel's cost d' H d.

    >>> gram = np.array([[[1.0, 0.99], [0.99, 1.0]]])  # two inputs that are nearly always equal
    >>> round_with_feedback(np.array([[[0.4, 0.4]]]), feedback_for(gram), np.ones((1, 1)), 7)[0]
    array([[[0., 1.]]])
    """
    order, corrections = feedback
    rounded, errors = np.empty_like(weights), np.zeros_like(weights)
    for k, column in enumerate(order):
        wanted = weights[..., column] - (errors[..., :k] @ corrections[:, :k, k : k + 1])[..., 0]
        rounded[..., column] = np.clip(np.rint(wanted / scales), -top, top) * scales
        errors[..., k] = (wanted - rounded[..., column]) / corrections[:, k, k, np.newaxis]
    return rounded, np.square(errors).sum(axis=-1)


def best_rounding(
    weights: Array, gram: Array, scales: Array, top: int, *, per_channel: bool
) -> tuple[Array, Array]:
    """Run GPTQ at `scales` and at finer ones. Return the best rounded weights, and their scales.

    `weights` is (group, channel, input) and `scales` is (group, channel). The rounded weights are
    real values, code * scale. Without `per_channel`, all channels make the same choice.
    """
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
    """Round each weight again in turn, to the code that costs least with the others fixed."""
    errors = rounded - weights
    for _ in range(_POLISHING_ROUNDS):
        for k in range(gram.shape[-1]):
            slope = (errors @ gram[:, k, :, np.newaxis])[..., 0] / gram[:, k, k, np.newaxis]
            wanted = weights[..., k] + errors[..., k] - slope
            errors[..., k] = np.clip(np.rint(wanted / scales), -top, top) * scales - weights[..., k]
    return np.asarray(weights + errors)
