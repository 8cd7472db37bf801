"""Fit one layer's weights and bias, so that its sums come close to the float model's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qlab import Array, QuantParams
from qlab.quant import code_range, dequantize, quantize
from qlab_ptq.gptq import best_scales, feedback_for, on_integers, polished, round_with_feedback
from qlab_ptq.layer_sums import LayerSums, Values
from qlab_ptq.least_squares import input_slices, moments_of

_DAMPING = 0.01  # of the inputs' mean power, as in the paper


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

    used_gptq = gptq and sums.is_sum_of_products(quantized_values)
    if used_gptq:
        top = code_range(code_type)[1]
        rounded, scales = _round_with_gptq(
            sums, params, top, targets, quantized_values, centre=correct_bias
        )
        params = QuantParams(scales if params.per_channel else scales[0], axis=params.axis)
        mean, mean_square = _error_moments(targets, sums(rounded, quantized_values, batches))
        weights = sums.as_stored(rounded)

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
    scales = np.broadcast_to(params.scales(), len(matrix)).reshape(weights.shape[:2])
    for columns in input_slices(matrix.shape[1]):
        batches = _inputs_and_errors(sums, weights, targets, quantized_values)
        moments = moments_of(((x[..., columns], errors) for x, errors in batches), centre=centre)
        gram = moments.damped(_DAMPING * moments.powers.mean(axis=1))
        # First, in float, make up for the earlier errors as far as least squares can.
        wanted, feedback = weights[..., columns] + moments.correction(gram), feedback_for(gram)
        if columns.start == 0:
            scales = best_scales(wanted, feedback, scales, top, per_channel=params.per_channel)
        nearest = on_integers(scales, top)
        rounded, _ = round_with_feedback(wanted, feedback, nearest)
        weights[..., columns] = polished(rounded, wanted, gram, nearest)
    return weights.reshape(matrix.shape), scales.ravel().astype(np.float32)


def _inputs_and_errors(
    sums: LayerSums, weights: Array, targets: Sequence[Array], quantized_values: Values
) -> Iterator[tuple[Array, Array]]:
    """Yield the layer's inputs X, a row per position, and the errors targets - X w' of its sums."""
    transposed = weights.swapaxes(1, 2).astype(np.float32)
    for rows, target in zip(sums.input_rows(quantized_values, len(targets)), targets, strict=True):
        errors = sums.by_group(target) - rows @ transposed
        yield rows.astype(np.float64), errors.astype(np.float64)
