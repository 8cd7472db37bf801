"""What convolutions and dense layers have in common: their inputs, and the types that they take."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qlab import Array, Declined, Error, Input, Operand, Site, Watch
from qlab.quant import wrap_int32
from qlab_ops.shared.guards import CODES, EIGHT_BIT, require_type


def layer_inputs(channel_axis: int | Callable[[Mapping[str, Any]], int]) -> tuple[Input, ...]:
    """Describe a layer's x, weights and bias. `channel_axis` is that of the weights."""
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


def require_integer_layer(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> None:
    """Decline unless a layer goes from codes to codes, with a bias in its accumulator's type."""
    require_type(x, "input", CODES)
    require_type(site.output, "output", ["int16"] if x.type_name == "int16" else EIGHT_BIT)
    require_type(weights, "weights' type", (*EIGHT_BIT, "int4", "int2", "int16"))
    if bias:
        require_type(bias, "bias", ["int64" if has_wide_accumulator(x, bias) else "int32"])


def has_wide_accumulator(x: Operand, bias: Operand | None) -> bool:
    """Tell whether a layer sums in an int64. All sum in an int32, but some on int16 codes."""
    return x.type_name == "int16" and not (bias and bias.type_name == "int32")


def scales_and_zero_points(weights: Operand, channel_axis: int) -> tuple[Array, Array]:
    """Give the weights' s_w and z_w, of which there is one, or one for each output channel.

    The scales broadcast over the layer's output, and the int64 zero points over the weights.
    """
    params = weights.quant
    if params is None:
        raise Declined(f"the weights {weights.name!r} have no scale; give them one with quant=")
    if params.axis is not None and params.axis % weights.rank != channel_axis:
        raise Declined(
            f"the weights have scales along axis {params.axis}, "
            f"but their output channels run along axis {channel_axis}"
        )
    return params.scales(), params.zero_points(weights.rank)


def accumulated(watch: Watch, sums: Array, bias: Array | None, *, is_wide: bool) -> Array:
    """Give sums + bias, as the accumulator holds it: an int32 wraps around if it overflows."""
    total = watch("sum of products", sums)
    if bias is not None:
        total = total + watch("bias", bias.ravel())
    return watch("accumulator", total if is_wide else wrap_int32(total))


def show_terms(watch: Watch, inputs: Array, z_x: int, q_w: Array, z_w: Array) -> None:
    """Record the inputs, less their zero point, and the weights that make up the watched output."""
    assert watch.index is not None
    watch.note("input window", inputs + z_x)
    watch.note(f"window minus its zero point {z_x}", inputs)
    watch.note("weights", q_w)
    if z_w.any():
        own = z_w.ravel()[watch.index[-1] % z_w.size]
        watch.note("weights minus their zero point", q_w - own)


def layer_batch_inputs(site: Site, x: Operand) -> tuple[int, ...]:
    """Give a layer's `batch_inputs`: samples can be joined along the first axis of x."""
    return (0,) if min(x.rank, site.output.rank) > 1 else ()
