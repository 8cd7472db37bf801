"""The math of SmoothQuant, after Xiao and others (2023): move outliers into the weights.

A layer's input has one scale for all of its channels, so a few wide channels leave the others
almost no codes. But a channel may be made s times smaller if its weights become s times larger:

    sum(x_j * w_j) = sum((x_j / s_j) * (w_j * s_j))
"""

from collections.abc import Sequence

import numpy as np

from qlab.quant.convert import dequantize, quantize
from qlab.quant.params import choose_params
from qlab.support.frozen import Array


def smoothing_factors(inputs: Array, weights: Array, alpha: float, headroom: float = 2) -> Array:
    """Return each channel's factor, from the largest |input| and the largest |weight| in it.

        s = (inputs + headroom * median(inputs)) ** alpha / weights ** (1 - alpha)

    The paper's formula has no headroom. Then alpha = 1 makes all channels of the input equally
    wide, 0 does that to the weights, and with 0.5 the two share the burden. But a channel that
    happened to be quiet in calibration would be stretched to the clamp, and cut on other data.
    The headroom keeps the ordinary channels in proportion, and hardly matters to an outlier.

    >>> smoothing_factors(np.array([64.0, 1.0]), np.array([1.0, 1.0]), 0.5, headroom=0)
    array([8., 1.])
    """
    inputs, weights = np.asarray(inputs, np.float64), np.asarray(weights, np.float64)
    padded = inputs + headroom * _typical(inputs)
    return np.asarray(_floored(padded) ** alpha / _floored(weights) ** (1 - alpha))


def _typical(ranges: Array) -> float:
    """Return the median of the ranges that are not 0, or 1 if there is none."""
    return float(np.median(ranges[ranges > 0])) if ranges.any() else 1.0


def _floored(ranges: Array) -> Array:
    """Keep dead channels from giving a factor of 0 or infinity."""
    return np.asarray(np.maximum(ranges, _typical(ranges) / 256))


def layer_rounding_error(
    rows: Array,
    span: tuple[float, float],
    layers: Sequence[Array],
    *,
    input_type: str = "int8",
    weight_bits: int = 8,
    per_channel: bool = True,
) -> float:
    """Return the error that rounding causes in the outputs of some layers, over their spread.

    `rows` are inputs, as (row, channel), which get one scale for the range `span`. Each of `layers`
    is weights, as (output, channel). The result is a root mean square, in which each layer counts
    the same, however large its outputs are.
    """
    low, high = min(span[0], 0), max(span[1], 0)  # every range holds 0
    params = choose_params(
        low, high if high > low else 1, input_type, symmetric=input_type == "int16"
    )
    rounded = dequantize(quantize(rows, params, input_type), params)
    shares = []
    for weights in layers:
        largest = np.abs(weights).max(axis=1 if per_channel else None, keepdims=True)
        step = np.where(largest > 0, largest, 1) / (2 ** (weight_bits - 1) - 1)
        exact = rows @ weights.T
        noise = rounded @ (np.rint(weights / step) * step).T - exact
        # An outlier that is always there adds a constant, which says nothing and a bias may undo.
        power = exact.var(axis=0, dtype=np.float64).mean() or np.square(exact, dtype=float).mean()
        shares.append(np.square(noise, dtype=np.float64).mean() / power if power else 0.0)
    return float(np.sqrt(np.mean(shares)))
