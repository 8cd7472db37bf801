"""The convolution, `conv2d`: each output is a window of the image times one filter, summed.

Images are (batch, height, width, channels) here, and weights (filters, height, width, channels).
With layout="NCHW" both have their channels on axis 1, and shared/layouts.py turns them.
"""

import numpy as np

from qlab import Array, Error, Kernel, Node, OpDef, Operand, Plan, Shape, Site, Watch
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
from qlab_ops.shared.signatures import FIRST_TYPE, check_rank
from qlab_ops.shared.windows import WINDOW_ATTRS, Windows


def prepare_conv(site: Site, x: Operand, weights: Operand, bias: Operand | None) -> Plan:
    """A convolution on codes. It matches each runtime exactly.

        accumulator = sum((q_x - z_x) * (q_w - z_w)) + bias
        q_y = clamp(z_y + round(m * accumulator)),  where m = s_x * s_w / s_y

    Runtimes differ only in `round`, which qlab/quant/rescale.py spells out. LiteRT's reference
    holds m as mantissa / 2^31 * 2^exponent, and rounds twice: ties up after dividing by 2^31, and
    ties away from zero after shifting right. XNNPACK and ONNX Runtime round once, in float32.
    """
    # Set-up, once: all the work on real numbers.
    require_integer_layer(site, x, weights, bias)
    s_x, z_x = scale_and_zero_point(x)
    s_w, z_w = scales_and_zero_points(weights, channel_axis=0)
    s_y, z_y = scale_and_zero_point(site.output)
    is_wide = has_wide_accumulator(x, bias)
    rule = site.rounding.wide_rescale if is_wide else site.rounding.rescale
    m = rule.multiplier(s_x, s_w, over=s_y)
    windows = Windows.within_limits(x, weights.shape[1:3], site.attrs)

    # The integer steps, for each run. `watch` hands its values back, and `explain` reads them.
    def unclamped(watch: Watch, q_x: Array, q_w: Array, q_bias: Array | None) -> Array:
        cells = windows.of(q_x.astype(np.int64) - z_x)  # the padding is 0, which is real zero
        if watch.index is not None:
            _show_window(watch, cells, z_x, q_w, z_w)
        sums = sum_each_window(cells, q_w - z_w)
        accumulator = accumulated(watch, sums, q_bias, is_wide=is_wide)
        rounded = rescaled(watch, accumulator, rule, m)  # round(m * accumulator)
        return watch(f"plus the output's zero point {z_y}", rounded + z_y)

    clamp = output_clamp(site)  # the type's codes, less what a fused ReLU cuts off
    return Plan.clamped(unclamped, clamp, site.output, multipliers={"output": m}, batch_inputs=(0,))


def sum_each_window(cells: Array, filters: Array) -> Array:
    """Multiply each window by each filter, and sum the products.

    `cells` has the axes (n, y, x, i, j, c): sample, the window's place, the cell in it, channel.
    Filters with fewer channels than the image form groups g, and each group sees its own channels.
    """
    count, height, width, depth = filters.shape
    groups = cells.shape[-1] // depth
    cells = cells.reshape(*cells.shape[:-1], groups, depth)
    filters = filters.reshape(groups, count // groups, height, width, depth)
    sums: Array = np.einsum("nyxijgc,gfijc->nyxgf", cells, filters)
    return sums.reshape(*cells.shape[:3], count)


def _show_window(watch: Watch, cells: Array, z_x: int, q_w: Array, z_w: Array) -> None:
    assert watch.index is not None
    sample, row, column, channel = watch.index
    depth = q_w.shape[3]
    group = channel // (len(q_w) // (cells.shape[-1] // depth))
    window = cells[sample, row, column, :, :, group * depth : (group + 1) * depth]
    show_terms(watch, window, z_x, q_w[channel], z_w)


def conv_shape(node: Node, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
    """Give the output's shape: a pixel for each place of the window, a channel for each filter."""
    check_rank(weights, "weights", "output channels", "height", "width", "input channels")
    windows = Windows.over(x, weights.shape[1:3], node.attrs)
    filters, depth, channels = weights.shape[0], weights.shape[3], x.shape[3]
    if 0 in (depth, channels) or channels % depth or filters % (channels // depth):
        raise Error(f"Weights of shape {weights.shape} do not fit {channels} input channels.")
    check_bias(bias, filters)
    return (x.shape[0], *windows.grid, filters)


OPS = (
    OpDef(
        "conv2d",
        "Convolution, with weights (output channels, height, width, input channels).",
        layer_inputs(channel_axis=0),
        attrs=WINDOW_ATTRS,
        types=FIRST_TYPE,
        shapes=conv_shape,
        multiply_adds=multiply_adds.of_conv,
    ),
)
KERNELS = (Kernel("conv2d", prepare_conv),)
