"""Fitting one layer's codes and bias to what the float model computes on the same samples."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from qlab import Array, Error, QuantParams
from qlab.quant import code_range, dequantize, quantize
from qlab_ptq.gptq import best_rounding, damped
from qlab_ptq.layer_sums import Sums, Values

_MOST_INPUTS = 4608  # per channel. The work of error feedback grows with the cube of this.


@dataclass(frozen=True, eq=False)
class Fit:
    """Weights that lie on their codes, what to add to the bias, and what that has achieved."""

    source: str  # the name of the weights that it started from
    weights: Array
    params: QuantParams
    bias_change: Array | None
    with_feedback: bool
    error: float  # the root mean square, in the layer's sums
    plain_error: float  # the same with the nearest codes and the old bias


def fit_layer(
    sums: Sums, exact: Values, noisy: Values, count: int, *, feedback: bool, moves_bias: bool
) -> Fit:
    """Make the layer give, from the `noisy` inputs that it will get, what it gave from `exact`."""
    tensor = sums.weights
    assert tensor.data is not None
    assert tensor.quant is not None
    params = tensor.quant
    code_type = tensor.code_type or "int8"
    matrix = sums.as_matrix(tensor.data)
    targets = list(sums(matrix, exact, count))
    weights = dequantize(quantize(tensor.data, params, code_type), params)
    mean, power = _moments(targets, sums(sums.as_matrix(weights), noisy, count))
    plain_error = float(np.sqrt(power.mean()))

    with_feedback = False
    if feedback and matrix.shape[1] <= _MOST_INPUTS:
        with suppress(Error):  # an op that cannot show its inputs keeps the nearest codes
            top = code_range(code_type)[1]
            rounded, scales = _with_feedback(sums, params, top, targets, noisy, centre=moves_bias)
            params = QuantParams(scales if params.per_channel else scales[0], axis=params.axis)
            mean, power = _moments(targets, sums(rounded, noisy, count))
            weights = sums.as_stored(rounded)
            with_feedback = True

    bias_change = None
    if moves_bias:  # which takes the mean out of the error, and leaves its variance
        bias_change = mean
        power = np.maximum(power - mean**2, 0)
    error = float(np.sqrt(power.mean()))
    return Fit(tensor.name, weights, params, bias_change, with_feedback, error, plain_error)


def _moments(targets: Sequence[Array], found: Iterable[Array]) -> tuple[Array, Array]:
    """Give each channel's mean error, and its mean squared error."""
    totals = np.zeros((2, targets[0].shape[1]))
    places = 0
    for target, sums in zip(targets, found, strict=True):
        error = np.subtract(target, sums, dtype=np.float64)
        totals += error.sum(axis=0), np.square(error).sum(axis=0)
        places += len(error)
    return totals[0] / places, totals[1] / places


def _with_feedback(
    sums: Sums, params: QuantParams, top: int, targets: Sequence[Array], noisy: Values, centre: bool
) -> tuple[Array, Array]:
    """Give the weights as a matrix that is rounded with error feedback, and each row's scale."""
    matrix = sums.as_matrix(np.asarray(sums.weights.data))
    weights = matrix.reshape(sums.groups, -1, matrix.shape[1]).astype(np.float64)
    gram, cross, places = _products(sums, weights, targets, noisy, centre)
    gram = damped(gram, places)
    # First, in float, make up for the errors of the earlier layers as far as least squares can.
    weights = weights + np.linalg.solve(gram, cross).swapaxes(1, 2)
    scales = np.broadcast_to(params.scales(), len(matrix)).reshape(weights.shape[:2])
    rounded, scales = best_rounding(weights, gram, scales, top, per_channel=params.per_channel)
    return rounded.reshape(matrix.shape), scales.ravel().astype(np.float32)


def _products(
    sums: Sums, weights: Array, targets: Sequence[Array], noisy: Values, centre: bool
) -> tuple[Array, Array, int]:
    """Give X'X and X'R by group, for the input rows X and the errors R of their sums."""
    groups, channels, size = weights.shape
    products = np.zeros((groups, size, size + channels))
    totals = np.zeros((groups, 1, size + channels))
    places = 0
    turned = weights.swapaxes(1, 2).astype(np.float32)
    own = sums(weights.reshape(-1, size), noisy, len(targets))
    for rows, target in zip(sums.input_rows(noisy, len(targets)), targets, strict=True):
        found = rows @ turned
        if not places and not _is_near(found, _by_group(next(own), groups)):
            raise Error("The op is no sum of inputs times weights.")
        both = np.concatenate([rows, _by_group(target, groups) - found], axis=2, dtype=np.float64)
        products += both[..., :size].swapaxes(1, 2) @ both
        totals += both.sum(axis=1, keepdims=True)
        places += len(target)
    if centre:  # the bias will take care of the mean
        products -= totals[..., :size].swapaxes(1, 2) @ totals / places
    return products[..., :size], products[..., size:], places


def _by_group(sums: Array, groups: int) -> Array:
    return sums.reshape(len(sums), groups, -1).swapaxes(0, 1)


def _is_near(first: Array, second: Array) -> bool:
    slack = 1e-3 * np.abs(second).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=slack)
