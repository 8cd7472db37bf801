"""The transposed convolution, in which each input pixel paints a window of the output.

With NCHW, it takes its weights as (input channels, output channels, height, width). With no
`output_shape`, the sizes follow from the padding, and `output_padding` adds cells at the far ends.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab import (
    Array,
    Attr,
    Error,
    Input,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Watch,
    current_limits,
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
    check_rank,
    integers,
    type_of_input,
)
from qlab_ops.shared.windows import WINDOW_ATTRS, Sweep, Windows


def prepare_transposed_conv(
    site: Site, output_shape: Operand | None, weights: Operand, x: Operand, bias: Operand | None
) -> Plan:
    """A transposed convolution on codes. Matches LiteRT exactly.

        accumulator = sum((q_x - z_x) * (q_w - z_w)) + bias,  over the pixels that paint an output
        q_y = clamp(z_y + round(m * accumulator)),  where m = s_x * s_w / s_y

    It rounds as `conv2d` does.
    """
    require_integer_layer(site, x, weights, bias)
    s_x, z_x = scale_and_zero_point(x)
    s_w, z_w = scales_and_zero_points(weights, channel_axis=0)
    s_y, z_y = scale_and_zero_point(site.output)
    is_wide = has_wide_accumulator(x, bias)
    rule = site.rounding.wide_rescale if is_wide else site.rounding.rescale
    m = rule.multiplier(s_x, s_w, over=s_y)
    canvas = Canvas.of(site, x, weights)

    def unclamped(watch: Watch, _: Any, q_w: Array, q_x: Array, q_bias: Array | None) -> Array:
        pixels = q_x.astype(np.int64) - z_x
        if watch.index is not None:
            painters, brush = canvas.painters_of(watch.index, pixels, q_w)
            show_terms(watch, painters, z_x, brush, z_w)
        accumulator = accumulated(watch, canvas.painted(pixels, q_w - z_w), q_bias, is_wide=is_wide)
        rounded = rescaled(watch, accumulator, rule, m)
        return watch(f"plus the output's zero point {z_y}", rounded + z_y)

    clamp = output_clamp(site)
    return Plan.clamped(unclamped, clamp, site.output, multipliers={"output": m}, batch_inputs=(2,))


@dataclass(frozen=True)
class Canvas:
    """The output with its padding, on which each input pixel paints its value times the weights.

    `down` and `across` are the paths of the convolution that would take the output back again.
    """

    down: Sweep
    across: Sweep
    size: tuple[int, int]
    output_size: Shape

    @classmethod
    def of(cls, site: Site, x: Operand, weights: Operand) -> "Canvas":
        """Make a canvas with room for the output and for all that the input paints."""
        _, height, width, filters = site.output.shape
        back = Windows.over(site.output, weights.shape[1:3], site.attrs)
        down, across = back.rows, back.columns
        size = (
            max(down.padding[0] + height, x.shape[1] * down.stride + down.reach),
            max(across.padding[0] + width, x.shape[2] * across.stride + across.reach),
        )
        current_limits().check_array(
            (x.shape[0], *size, filters), 4, "the canvas that it paints on"
        )
        return cls(down, across, size, (height, width))

    def painted(self, x: Array, weights: Array) -> Array:
        """Give the sum of all that is painted on each output, in the type of `x`."""
        down, across, (height, width) = self.down, self.across, self.output_size
        canvas = np.zeros((len(x), *self.size, len(weights)), x.dtype)
        for i, j in np.ndindex(weights.shape[1:3]):
            cells = canvas[
                :, i * down.dilation :: down.stride, j * across.dilation :: across.stride
            ]
            cells[:, : x.shape[1], : x.shape[2]] += x @ weights[:, i, j].T
        top, left = down.padding[0], across.padding[0]
        return canvas[:, top : top + height, left : left + width]

    def painters_of(self, index: tuple[int, ...], x: Array, weights: Array) -> tuple[Array, Array]:
        """Give the input pixels that paint one output, and the weights with which they do."""
        sample, row, column, channel = index
        ys, i = _painters(row + self.down.padding[0], self.down, x.shape[1])
        xs, j = _painters(column + self.across.padding[0], self.across, x.shape[2])
        return x[sample][np.ix_(ys, xs)], weights[channel][np.ix_(i, j)]


def _painters(place: int, sweep: Sweep, size: int) -> tuple[Array, Array]:
    """Give the input positions whose window covers a place, and which of its cells does."""
    cells, gaps = np.divmod(place - sweep.stride * np.arange(size), sweep.dilation)
    (positions,) = np.nonzero((cells >= 0) & (cells < sweep.cells) & (gaps == 0))
    return positions, cells[positions]


def _shape(
    node: Node, shape: Operand | None, weights: Operand, x: Operand, bias: Operand | None
) -> Shape:
    check_rank(x, "input", "batch", "height", "width", "channels")
    check_rank(weights, "weights", "output channels", "height", "width", "input channels")
    sides = (_side(node.attrs, axis, x, weights) for axis in (0, 1))
    sizes = shape.integers() if shape else (1, *sides, weights.shape[0])
    if len(sizes) != 4 or min(sizes) < 1 or (sizes[3], x.shape[3]) != weights.shape[::3]:
        raise Error(f"Weights of shape {weights.shape} cannot turn {x.shape} into {sizes}.")
    check_bias(bias, sizes[3])
    return (x.shape[0], *sizes[1:])


def _side(attrs: Mapping[str, Any], axis: int, x: Operand, weights: Operand) -> int:
    """Give the output's height or width: all that is painted, less the padding."""
    size, stride, padding = x.shape[1 + axis], attrs["stride"][axis], attrs["padding"]
    if padding in ("same", "same_lower"):
        return int(size * stride)
    reach = (weights.shape[1 + axis] - 1) * attrs["dilation"][axis] + 1
    cut = 0 if padding == "valid" else sum(padding[axis::2])
    return int((size - 1) * stride + reach + attrs["output_padding"][axis] - cut)


def _extra_cells(value: Any) -> tuple[int, ...]:
    if len(cells := integers(value)) != 2 or min(cells) < 0:
        raise ValueError("it must be (bottom, right), each 0 or more")
    return cells


_X, _WEIGHTS, _BIAS = layer_inputs(lambda attrs: 0 if attrs["layout"] == "NHWC" else 1)

OPS = (
    OpDef(
        "transpose_conv2d",
        "Transposed convolution, with weights (output channels, height, width, input channels).",
        (Input("output_shape", "setting", optional=True), _WEIGHTS, _X, _BIAS),
        attrs={**WINDOW_ATTRS, "output_padding": Attr((0, 0), convert=_extra_cells)},
        types=type_of_input(2),
        shapes=_shape,
        multiply_adds=multiply_adds.of_transposed_conv,
    ),
)
KERNELS = (Kernel("transpose_conv2d", prepare_transposed_conv),)
