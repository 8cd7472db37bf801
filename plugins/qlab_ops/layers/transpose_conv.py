"""The transposed convolution, in which each input pixel paints a window of the output.

With NCHW, it takes its weights as (input channels, output channels, height, width). With no
`output_shape`, the sizes follow from the padding, and `output_padding` adds cells at the far ends.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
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
    current_limits,
)
from qlab_ops.layers.dynamic_range import prepare_dynamic_range
from qlab_ops.layers.weighted_sums import (
    Layer,
    check_bias,
    layer_inputs,
    prepare_float,
    prepare_integer,
)
from qlab_ops.shared.signatures import check_rank, integers, type_of_input
from qlab_ops.shared.windows import WINDOW_ATTRS, Sweep, Windows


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


def _layer(site: Site, x: Operand, weights: Operand) -> Layer:
    _, height, width, filters = site.output.shape
    (rows, columns), window = x.shape[1:3], weights.shape[1:3]
    # The windows are those of the convolution which would take the output back to the input.
    back = Windows.over(site.output, window, site.attrs)
    down, across = back.rows, back.columns
    top, left = down.padding[0], across.padding[0]
    room = (
        max(top + height, rows * down.stride + down.reach),
        max(left + width, columns * across.stride + across.reach),
    )
    current_limits().check_array((x.shape[0], *room, filters), 4, "the canvas that it paints on")

    def sums(x: Array, weights: Array) -> Array:
        canvas = np.zeros((len(x), *room, filters), x.dtype)
        for i, j in np.ndindex(window):
            cells = canvas[
                :, i * down.dilation :: down.stride, j * across.dilation :: across.stride
            ]
            cells[:, :rows, :columns] += x @ weights[:, i, j].T
        return canvas[:, top : top + height, left : left + width]

    def terms(x: Array, weights: Array, index: tuple[int, ...]) -> tuple[Array, Array]:
        sample, row, column, channel = index
        ys, i = _painters(row + top, down, rows)
        xs, j = _painters(column + left, across, columns)
        return x[sample][np.ix_(ys, xs)], weights[channel][np.ix_(i, j)]

    return Layer(sums, terms, channel_axis=0)


def _painters(place: int, sweep: Sweep, size: int) -> tuple[Array, Array]:
    """Give the input positions whose window covers a place, and which of its cells does."""
    cells, gaps = np.divmod(place - sweep.stride * np.arange(size), sweep.dilation)
    (positions,) = np.nonzero((cells >= 0) & (cells < sweep.cells) & (gaps == 0))
    return positions, cells[positions]


def prepare_reordered(
    prepare: Callable[..., Plan],
    site: Site,
    shape: Operand | None,
    weights: Operand,
    x: Operand,
    bias: Operand | None,
) -> Plan:
    """Use a layer's kernel, which takes its inputs in another order. Matches LiteRT as it does."""
    plan = prepare(_layer, site, x, weights, bias)
    unclamped = plan.unclamped
    return replace(
        plan,
        run=lambda _, weights, x, bias: plan.run(x, weights, bias),
        unclamped=unclamped and (lambda watch, _, w, x, bias: unclamped(watch, x, w, bias)),
        batch_inputs=(2,),
    )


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
    ),
)
KERNELS = tuple(
    Kernel("transpose_conv2d", partial(prepare_reordered, each))
    for each in (prepare_integer, prepare_float, prepare_dynamic_range)
)
