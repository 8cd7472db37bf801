"""The dense layer, `fully_connected`: each output is a row of inputs times a row of weights."""

import math

import numpy as np

from qlab import (
    Array,
    Error,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Watch,
)
from qlab_ops.shared import multiply_adds
from qlab_ops.shared.guards import output_clamp, scale_and_zero_point
from qlab_ops.shared.layer_guards import (
    accumulated,
    check_bias,
    has_wide_accumulator,
    layer_batch_inputs,
    layer_inputs,
    require_integer_layer,
    scales_and_zero_points,
    show_terms,
)
from qlab_ops.shared.requantize import rescaled
from qlab_ops.shared.signatures import (
    ACTIVATION,
    FIRST_TYPE,
    FLAG,
    check_rank,
)


def prepare_dense(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """A dense layer on codes. It matches each runtime exactly.

        accumulator = sum((q_x - z_x) * (q_w - z_w)) + bias,  over a row
        q_y = clamp(z_y + round(m * accumulator)),  where m = s_x * s_w / s_y

    Unlike in its convolution, LiteRT's reference multiplies by m in float64 here, and rounds once.
    """
    require_integer_layer(site, x, weights, bias)
    channel_axis = int(site.attrs["transposed"])
    s_x, z_x = scale_and_zero_point(x)
    s_w, z_w = scales_and_zero_points(weights, channel_axis)
    s_y, z_y = scale_and_zero_point(site.output)
    is_wide = has_wide_accumulator(x, bias)
    rule = site.rounding.wide_rescale if is_wide else site.rounding.rescale
    m = rule.multiplier(s_x, s_w, over=s_y)
    depth, y_shape = weights.shape[1 - channel_axis], site.output.shape

    def unclamped(watch: Watch, q_x: Array, q_w: Array, q_bias: Array | None) -> Array:
        rows = (q_x.astype(np.int64) - z_x).reshape(-1, depth)
        if watch.index is not None:
            row, channel = rows.reshape(*y_shape[:-1], depth)[watch.index[:-1]], watch.index[-1]
            show_terms(watch, row, z_x, q_w.take(channel, channel_axis), z_w)
        columns = q_w - z_w if channel_axis else (q_w - z_w).T
        sums = (rows @ columns).reshape(-1, *y_shape[1:])
        accumulator = accumulated(watch, sums, q_bias, is_wide=is_wide)
        rounded = rescaled(watch, accumulator, rule, m)
        return watch(f"plus the output's zero point {z_y}", rounded + z_y)

    clamp, batch_inputs = output_clamp(site), layer_batch_inputs(site, x)
    return Plan.clamped(
        unclamped, clamp, site.output, multipliers={"output": m}, batch_inputs=batch_inputs
    )


def _dense_shape(node: Node, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
    check_rank(weights, "weights", "outputs", "inputs")
    units, depth = weights.shape[:: -1 if node.attrs["transposed"] else 1]
    keep_dims = node.attrs["keep_dims"]
    if depth == 0 or math.prod(x.shape) % depth or (keep_dims and x.shape[-1:] != (depth,)):
        raise Error(f"The weights take rows of {depth} values, but the input is {x.shape}.")
    check_bias(bias, units)
    return (*x.shape[:-1], units) if keep_dims else (math.prod(x.shape) // depth, units)


OPS = (
    OpDef(
        "fully_connected",
        "Dense layer, with weights (outputs, inputs) unless `transposed`. It cuts x into rows.",
        layer_inputs(lambda attrs: int(attrs["transposed"])),
        attrs={
            "activation": ACTIVATION,
            "keep_dims": FLAG,
            "asymmetric_inputs": FLAG,
            "transposed": FLAG,
        },
        types=FIRST_TYPE,
        shapes=_dense_shape,
        multiply_adds=multiply_adds.of_dense,
    ),
)
KERNELS = (Kernel("fully_connected", prepare_dense),)
