"""Fit one layer's weights and bias, so that its sums come close to the float model's."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from qlab import Array, Error, QuantParams
from qlab.quant import code_range, dequantize, quantize
from qlab_ptq.gptq import best_rounding, damped
from qlab_ptq.layer_sums import LayerSums, Values

_MOST_INPUTS = 4608  # per channel. The work of GPTQ grows with the cube of this.


@dataclass(frozen=True, eq=False)
class Fit:
    """The result of fitting a layer: new weights, a change of the bias, and the error left."""

    source: str  # the name of the weights that it started from
    weights: Array  # real values that are already rounded: code * scale
    params: QuantParams
    bias_change: Array | None
    used_gptq: bool
    error: float  # the root mean square error of the layer's sums
    nearest_error: float  # the same with the nearest codes and the old bias


def fit_layer(
    sums: LayerSums,
    float_values: Values,
    quantized_values: Values,
    batches: int,
    *,
    gptq: bool,
    correct_bias: bool,
) -> Fit:
    """Round a layer's weights, by GPTQ or to the nearest codes, and perhaps correct its bias.

    The target is the float layer's sums on `float_values`. The fitted layer has to reach it from
    `quantized_values`, which carry the errors of all earlier layers, and so makes up for those too.
    """
    tensor = sums.weights
    assert tensor.data is not None
    assert tensor.quant is not None
    params = tensor.quant
    code_type = tensor.code_type or "int8"
    matrix = sums.as_matrix(tensor.data)
    targets = list(sums(matrix, float_values, batches))
    weights = dequantize(quantize(tensor.data, params, code_type), params)
    mean, mean_square = _error_moments(
        targets, sums(sums.as_matrix(weights), quantized_values, batches)
    )
    nearest_error = float(np.sqrt(mean_square.mean()))

    used_gptq = False
    if gptq and matrix.shape[1] <= _MOST_INPUTS:
        with suppress(Error):  # if the op is no plain sum of products, keep the nearest codes
            top = code_range(code_type)[1]
            rounded, scales = _round_with_gptq(
                sums, params, top, targets, quantized_values, centre=correct_bias
            )
            params = QuantParams(scales if params.per_channel else scales[0], axis=params.axis)
            mean, mean_square = _error_moments(targets, sums(rounded, quantized_values, batches))
            weights = sums.as_stored(rounded)
            used_gptq = True

    bias_change = None
    if correct_bias:  # adding the mean error to the bias leaves only the variance
        bias_change = mean
        mean_square = np.maximum(mean_square - mean**2, 0)
    error = float(np.sqrt(mean_square.mean()))
    return Fit(tensor.name, weights, params, bias_change, used_gptq, error, nearest_error)


def _error_moments(targets: Sequence[Array], found: Iterable[Array]) -> tuple[Array, Array]:
    """Return each channel's mean error, and its mean squared error."""
    totals = np.zeros((2, targets[0].shape[1]))
    positions = 0
    for target, sums in zip(targets, found, strict=True):
        error = np.subtract(target, sums, dtype=np.float64)
        totals += error.sum(axis=0), np.square(error).sum(axis=0)
        positions += len(error)
    return totals[0] / positions, totals[1] / positions


def _round_with_gptq(
    sums: LayerSums,
    params: QuantParams,
    top: int,
    targets: Sequence[Array],
    quantized_values: Values,
    centre: bool,
) -> tuple[Array, Array]:
    """Return the weights rounded by GPTQ, as a matrix, and each row's scale."""
    matrix = sums.as_matrix(np.asarray(sums.weights.data))
    weights = matrix.reshape(sums.groups, -1, matrix.shape[1]).astype(np.float64)
    gram, cross, positions = _gram_and_cross(sums, weights, targets, quantized_values, centre)
    gram = damped(gram, positions)
    # First, in float, make up for the errors of the earlier layers as far as least squares can.
    weights = weights + np.linalg.solve(gram, cross).swapaxes(1, 2)
    scales = np.broadcast_to(params.scales(), len(matrix)).reshape(weights.shape[:2])
    rounded, scales = best_rounding(weights, gram, scales, top, per_channel=params.per_channel)
    return rounded.reshape(matrix.shape), scales.ravel().astype(np.float32)


def _gram_and_cross(
    sums: LayerSums,
    weights: Array,
    targets: Sequence[Array],
    quantized_values: Values,
    centre: bool,
) -> tuple[Array, Array, int]:
    """Return X'X and X'R for each group, and the number of rows of X.

    X holds the layer's inputs, a row per position, and R = targets - X w' holds the errors of its
    sums. With `centre`, both have their means taken off. Raise if the layer does not compute X w'.
    """
    groups, channels, size = weights.shape
    products = np.zeros((groups, size, size + channels))
    totals = np.zeros((groups, 1, size + channels))
    positions = 0
    transposed = weights.swapaxes(1, 2).astype(np.float32)
    layer_sums = sums(weights.reshape(-1, size), quantized_values, len(targets))
    for rows, target in zip(sums.input_rows(quantized_values, len(targets)), targets, strict=True):
        found = rows @ transposed
        if not positions and not _is_near(found, _by_group(next(layer_sums), groups)):
            raise Error("The op is no sum of inputs times weights.")
        both = np.concatenate([rows, _by_group(target, groups) - found], axis=2, dtype=np.float64)
        products += both[..., :size].swapaxes(1, 2) @ both
        totals += both.sum(axis=1, keepdims=True)
        positions += len(target)
    if centre:  # the bias will take care of the mean
        products -= totals[..., :size].swapaxes(1, 2) @ totals / positions
    return products[..., :size], products[..., size:], positions


def _by_group(sums: Array, groups: int) -> Array:
    """Turn (position, channel) into (group, position, channel within the group)."""
    return sums.reshape(len(sums), groups, -1).swapaxes(0, 1)


def _is_near(first: Array, second: Array) -> bool:
    slack = 1e-3 * np.abs(second).max(initial=0)
    return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=slack)
