"""The kernels of every layer that sums inputs times weights: conv, depthwise and dense.

The layers differ only in which inputs meet which weights, and a `Layer` says just that.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab import Array, Declined, Error, Input, Operand, Plan, Site, Watch
from qlab.quant import code_range, wrap_int32
from qlab_ops.fast_paths.one_shift import one_shift_requantizer, scratch
from qlab_ops.shared.guards import (
    CODES,
    EIGHT_BIT,
    FLOATS,
    activation_bounds,
    clamp_floats,
    output_clamp,
    require_one_type,
    require_type,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import requantized

_FLOAT32_EXACT = 2**24  # every whole number up to here is a float32


@dataclass(frozen=True)
class Layer:
    """How inputs meet weights. Both functions take (inputs, weights) as floats."""

    sums: Callable[[Array, Array], Array]  # the sum of products for every output
    terms: Callable[[Array, Array, tuple[int, ...]], tuple[Array, Array]]  # those of one output
    channel_axis: int  # of the weights


LayerMaker = Callable[[Site, Operand, Operand], Layer]


def layer_inputs(channel_axis: int | Callable[[Mapping[str, Any]], int]) -> tuple[Input, ...]:
    """Describe the three inputs of a layer."""
    return (
        Input("x"),
        Input("weights", "weights", channel_axis=channel_axis),
        Input("bias", "bias", optional=True, channel_axis=0),
    )


def check_bias(bias: Operand | None, channels: int) -> None:
    """Raise unless there are output channels, and no bias or one value for each."""
    if channels == 0:
        raise Error("Its weights have no output channels.")
    if bias and np.prod(bias.shape) != channels:
        raise Error(f"The bias has the shape {bias.shape}, but there are {channels} channels.")


def prepare_float(
    make_layer: LayerMaker, site: Site, x: Operand, weights: Operand, bias: Operand | None
) -> Plan:
    """y = activation(sum(x * w) + bias). Matches LiteRT to rounding error."""
    require_type(x, "input", FLOATS)
    require_one_type(x, weights, bias, site.output)
    layer = make_layer(site, x, weights)
    bounds = activation_bounds(site.attrs["activation"])

    def run(x: Array, weights: Array, bias: Array | None) -> Array:
        sums = layer.sums(x, weights)
        return clamp_floats(sums if bias is None else sums + bias.ravel(), bounds)

    return Plan(run, batch_inputs=layer_batch_inputs(site, x))


def prepare_integer(
    make_layer: LayerMaker, site: Site, x: Operand, weights: Operand, bias: Operand | None
) -> Plan:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * (q_w - z_w)) + bias) * s_x * s_w / s_y)).

    Matches LiteRT exactly. The bias is taken to have the scale s_x * s_w, whatever it declares.
    The sum is an int32, or an int64 for int16 inputs whose bias is no int32.
    """
    require_type(x, "input", CODES)
    require_type(site.output, "output", ["int16"] if x.type_name == "int16" else EIGHT_BIT)
    require_type(weights, "weights' type", (*EIGHT_BIT, "int4", "int2", "int16"))
    wide = x.type_name == "int16" and not (bias and bias.type_name == "int32")
    if bias:
        require_type(bias, "bias", ["int64" if wide else "int32"])
    layer = make_layer(site, x, weights)
    x_scale, x_zero = scale_and_zero_point(x)
    y_scale, y_zero = scale_and_zero_point(site.output)
    w_scales, w_zeros = weight_params(weights, layer)
    rule = site.rounding.wide_rescale if wide else site.rounding.rescale
    multiplier = rule.multiplier(x_scale, w_scales, over=y_scale)

    # NumPy multiplies float matrices far faster than integer ones. That is exact as long as the
    # float type holds every partial sum, and the weights tell in advance how large those can get.
    largest = _largest_sum(x, weights, layer)
    carrier = np.float32 if largest < _FLOAT32_EXACT else np.float64
    stored = None if weights.data is None else (weights.data - w_zeros).astype(carrier)

    def unclamped(watch: Watch, x: Array, weights: Array, bias: Array | None) -> Array:
        # Padding adds zeros to the centered input, and so adds nothing to the sum.
        centered_x = np.subtract(x, x_zero, dtype=carrier)
        centered_w = (weights - w_zeros).astype(carrier) if stored is None else stored
        if watch.index is not None:
            window, kernel = layer.terms(centered_x, centered_w, watch.index)
            watch.note("input window", window.astype(np.int64) + x_zero)
            watch.note(f"window minus its zero point {x_zero}", window.astype(np.int64))
            watch.note("weights", layer.terms(centered_x, weights, watch.index)[1])
            if w_zeros.any():
                watch.note("weights minus their zero point", kernel.astype(np.int64))
        sums = watch("sum of products", layer.sums(centered_x, centered_w).astype(np.int64))
        if bias is not None:
            sums = sums + watch("bias", bias.ravel())
        accumulator = watch("accumulator", sums if wide else wrap_int32(sums))
        return requantized(watch, accumulator, rule, multiplier, y_zero)

    clamp, batch_inputs = output_clamp(site), layer_batch_inputs(site, x)
    plan = Plan.clamped(
        unclamped, clamp, site.output, multipliers={"output": multiplier}, batch_inputs=batch_inputs
    )
    if stored is None or (bias and bias.data is None):
        return plan
    channels = weights.shape[layer.channel_axis]
    offsets = bias.values.ravel().astype(np.int64) if bias else np.zeros(channels, np.int64)
    if largest + np.abs(offsets).max() >= 2**31:
        return plan
    requantize = one_shift_requantizer(rule, multiplier, offsets, y_zero, clamp, site.output.dtype)
    if requantize is None:
        return plan

    def run(x: Array, *_: Array | None) -> Array:
        centered_x = scratch("centered", x.shape, carrier)
        np.copyto(centered_x, x)
        centered_x -= x_zero
        return requantize(layer.sums(centered_x, stored))

    return replace(plan, run=run, footprint=8)


def weight_params(weights: Operand, layer: Layer) -> tuple[Array, Array]:
    """Give scales that broadcast over the output, and zero points that do over the weights."""
    params = weights.quant
    if params is None:
        raise Declined(f"the weights {weights.name!r} have no scale; give them one with quant=")
    if params.axis is not None and params.axis % weights.rank != layer.channel_axis:
        raise Declined(
            f"the weights have scales along axis {params.axis}, "
            f"but their output channels run along axis {layer.channel_axis}"
        )
    return params.scales(), params.zero_points(weights.rank)


def _largest_sum(x: Operand, weights: Operand, layer: Layer) -> float:
    """Bound the sum of |products| for any one output, over all possible inputs."""
    if weights.data is None:
        return np.inf
    x_zero = scale_and_zero_point(x)[1]
    largest_input = max(abs(code - x_zero) for code in code_range(x.dtype))
    magnitudes = np.abs(weights.data - weight_params(weights, layer)[1])
    other_axes = tuple(axis for axis in range(weights.rank) if axis != layer.channel_axis)
    return largest_input * int(magnitudes.sum(other_axes).max(initial=0))


def layer_batch_inputs(site: Site, x: Operand) -> tuple[int, ...]:
    """Give a layer's `batch_inputs`."""
    return (0,) if min(x.rank, site.output.rank) > 1 else ()
