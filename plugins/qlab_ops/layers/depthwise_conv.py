"""The depthwise convolution, in which each output channel sees only one channel of the image.

Weights are (1, height, width, output channels) here. With layout="NCHW" they are (output channels,
1, height, width), and shared/layouts.py turns them.
"""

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
    layer_inputs,
    require_integer_layer,
    scales_and_zero_points,
    show_terms,
)
from qlab_ops.shared.requantize import rescaled
from qlab_ops.shared.signatures import (
    FIRST_TYPE,
    check_rank,
)
from qlab_ops.shared.windows import WINDOW_ATTRS, Windows


def prepare_depthwise(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """A depthwise convolution on codes. It matches each runtime exactly.

        accumulator = sum((q_x - z_x) * (q_w - z_w)) + bias,  over a window of one channel
        q_y = clamp(z_y + round(m * accumulator)),  where m = s_x * s_w / s_y

    It rounds as `conv2d` does.
    """
    require_integer_layer(site, x, weights, bias)
    s_x, z_x = scale_and_zero_point(x)
    s_w, z_w = scales_and_zero_points(weights, channel_axis=3)
    s_y, z_y = scale_and_zero_point(site.output)
    is_wide = has_wide_accumulator(x, bias)
    rule = site.rounding.wide_rescale if is_wide else site.rounding.rescale
    m = rule.multiplier(s_x, s_w, over=s_y)
    windows, outputs_per_channel = depthwise_windows(site, x, weights)

    def unclamped(watch: Watch, q_x: Array, q_w: Array, q_bias: Array | None) -> Array:
        # Each output channel gets a copy of the input channel that it sees.
        cells = windows.of(np.repeat(q_x.astype(np.int64) - z_x, outputs_per_channel, axis=3))
        if watch.index is not None:
            place, channel = watch.index[:3], watch.index[3]
            show_terms(watch, cells[place][..., channel], z_x, q_w[0, :, :, channel], z_w)
        sums = np.einsum("nyxijc,ijc->nyxc", cells, (q_w - z_w)[0])
        accumulator = accumulated(watch, sums, q_bias, is_wide=is_wide)
        rounded = rescaled(watch, accumulator, rule, m)
        return watch(f"plus the output's zero point {z_y}", rounded + z_y)

    clamp = output_clamp(site)
    return Plan.clamped(unclamped, clamp, site.output, multipliers={"output": m}, batch_inputs=(0,))


def depthwise_windows(site: Site, x: Operand, weights: Operand) -> tuple[Windows, int]:
    """Give the windows, and the depth multiplier: how many outputs each input channel has."""
    repeated = Operand(x.name, x.dtype, (*x.shape[:3], weights.shape[3]))
    windows = Windows.within_limits(repeated, weights.shape[1:3], site.attrs)
    return windows, weights.shape[3] // x.shape[3]


def _shape(node: Node, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
    check_rank(weights, "weights", "1", "height", "width", "output channels")
    windows = Windows.over(x, weights.shape[1:3], node.attrs)
    filters, channels = weights.shape[3], x.shape[3]
    if weights.shape[0] != 1 or channels == 0 or filters % channels:
        raise Error(
            f"Weights of shape {weights.shape} do not fit: they must be "
            f"(1, height, width, a multiple of {channels})."
        )
    check_bias(bias, filters)
    return (x.shape[0], *windows.grid, filters)


OPS = (
    OpDef(
        "depthwise_conv2d",
        "Convolution of each channel on its own, with weights (1, height, width, output channels).",
        layer_inputs(lambda attrs: 3 if attrs["layout"] == "NHWC" else 0),
        attrs=WINDOW_ATTRS,
        types=FIRST_TYPE,
        shapes=_shape,
        multiply_adds=multiply_adds.of_depthwise,
    ),
)
KERNELS = (Kernel("depthwise_conv2d", prepare_depthwise),)
