"""GPTQ (Frantar et al., 2022): round the weights one by one, and let the rest offset each error.

A layer's inputs are correlated, so the error from rounding one weight can be largely made up for
by the weights that are not rounded yet. Let X hold the layer's inputs, a row for each output value.
A change d of one channel's weights then costs the squared error |X d|^2 = d.T H d, with H = X.T X.
The code calls H `gram`, for Gram matrix. `top` is the highest code: 7 for 4 bits.

Weights are (group, channel, input). A group is the channels that read the same inputs. Only grouped
and depthwise convolutions have more than one.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from qlab import Array

Nearest: TypeAlias = Callable[[Array, int], Array]
"""(each channel's weight for one input, the input's index) -> the nearest values with codes."""

_SHRINKS = np.linspace(1, 0.5, 8)  # finer scales to try, at which the largest weights are clipped
_BATCH = 64  # so many inputs get their share of all earlier errors in one matrix product


class Feedback(NamedTuple):
    """The order in which to round the weights, and how to pass each error on.

    In that order, H = shares.T @ diag(costs) @ shares, its Cholesky factorization. Weight k
    takes on `shares[k, j]` of the error in an earlier weight j. What its own rounding then leaves
    cannot be made up for, and the square of that costs `costs[k]`.
    """

    order: Array
    shares: Array
    costs: Array


def feedback_for(gram: Array) -> Feedback:
    """Return the `Feedback` for H. The largest inputs go first, while most weights are left."""
    order = np.argsort(-np.diagonal(gram, axis1=1, axis2=2).sum(axis=0), kind="stable")
    # NumPy's factor has the other triangle first, which reversing the order puts right.
    backwards = order[::-1]
    factor = np.linalg.cholesky(gram[:, backwards[:, np.newaxis], backwards])
    lower = factor.swapaxes(1, 2)[:, ::-1, ::-1]
    diagonal = np.diagonal(lower, axis1=1, axis2=2)
    return Feedback(order, np.ascontiguousarray(lower / diagonal[..., np.newaxis]), diagonal**2)


def round_with_feedback(
    weights: Array, feedback: Feedback, nearest: Nearest
) -> tuple[Array, Array]:
    """Return the rounded `weights`, and each channel's cost d' H d.

    >>> gram = np.array([[[1.0, 0.99], [0.99, 1.0]]])  # two inputs that are nearly always equal
    >>> round_with_feedback(np.array([[[0.4, 0.4]]]), feedback_for(gram), lambda w, _: w.round())[0]
    array([[[0., 1.]]])
    """
    order, costs = feedback.order, feedback.costs
    shares = feedback.shares.astype(weights.dtype, copy=False)
    exact = weights.swapaxes(1, 2)[:, order]
    rounded, errors, cost = np.empty_like(exact), np.empty_like(exact), np.zeros(weights.shape[:2])
    for batch in _batches(len(order)):
        start = batch.start
        inherited = shares[:, batch, :start] @ errors[:, :start]
        for k in range(start, batch.stop):
            recent = (shares[:, k : k + 1, start:k] @ errors[:, start:k])[:, 0]
            wanted = exact[:, k] + inherited[:, k - start] + recent
            rounded[:, k] = nearest(wanted, order[k])
            errors[:, k] = exact[:, k] - rounded[:, k]
            cost += costs[:, k, np.newaxis] * (wanted - rounded[:, k]) ** 2
    return rounded[:, np.argsort(order)].swapaxes(1, 2), cost


def polished(
    rounded: Array, weights: Array, gram: Array, nearest: Nearest, rounds: int = 2
) -> Array:
    """Round each weight again in turn, to the code that costs least with the others fixed."""
    exact, result = (each.swapaxes(1, 2).copy() for each in (weights, rounded))
    pulls = (gram / np.diagonal(gram, axis1=1, axis2=2)[..., np.newaxis]).astype(weights.dtype)
    for _ in range(rounds):
        for batch in _batches(gram.shape[-1]):
            start, before = batch.start, result[:, batch].copy()
            slopes, changes = pulls[:, batch] @ (result - exact), np.empty_like(before)
            for i, k in enumerate(range(start, batch.stop)):
                recent = (pulls[:, k : k + 1, start:k] @ changes[:, :i])[:, 0]
                result[:, k] = nearest(before[:, i] - slopes[:, i] - recent, k)
                changes[:, i] = result[:, k] - before[:, i]
    return result.swapaxes(1, 2)


def on_integers(scales: Array, top: int) -> Nearest:
    """Return the rounding to codes from -top to top, under a scale for each (group, channel)."""
    return lambda weights, _: np.clip(np.rint(weights / scales), -top, top) * scales


def best_scales(
    weights: Array, feedback: Feedback, scales: Array, top: int, *, per_channel: bool
) -> Array:
    """Run GPTQ at `scales` and at finer ones, and return those at which it costs least.

    `scales` is (group, channel). Without `per_channel`, all channels make the same choice.
    """
    trials = (on_integers(scales * shrink, top) for shrink in _SHRINKS)
    costs = np.stack([round_with_feedback(weights, feedback, each)[1] for each in trials])
    if not per_channel:
        costs = np.broadcast_to(costs.sum(axis=(1, 2), keepdims=True), costs.shape)
    return np.asarray(scales * _SHRINKS[costs.argmin(axis=0)])


def _batches(size: int) -> Iterator[slice]:
    return (slice(start, min(start + _BATCH, size)) for start in range(0, size, _BATCH))
