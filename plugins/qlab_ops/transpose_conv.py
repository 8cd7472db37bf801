"""The transposed convolution, in which each input pixel paints a window of the output."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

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
from qlab_ops.dynamic_range import prepare_dynamic_range
from qlab_ops.layers import Layer, check_bias, layer_inputs, prepare_float, prepare_integer
from qlab_ops.signatures import ACTIVATION, check_rank, type_of_input
from qlab_ops.windows import PAIR, Sweep


def _shape(node: Node, shape: Operand, weights: Operand, x: Operand, bias: Operand | None) -> Shape:
    check_rank(x, "input", "batch", "height", "width", "channels")
    check_rank(weights, "weights", "output channels", "height", "width", "input channels")
    sizes = shape.integers()
    if len(sizes) != 4 or min(sizes) < 1 or (sizes[3], x.shape[3]) != weights.shape[::3]:
        raise Error(f"Weights of shape {weights.shape} cannot turn {x.shape} into {sizes}.")
    check_bias(bias, sizes[3])
    return (x.shape[0], *sizes[1:])


def _layer(site: Site, x: Operand, weights: Operand) -> Layer:
    (_, height, width, filters), (down, across) = site.output.shape, site.attrs["stride"]
    # The padding is that of the convolution which would take the output back to the input.
    top, left = (
        Sweep.over(size, window, stride, 1, site.attrs["padding"]).padding[0]
        for size, window, stride in zip(
            (height, width), weights.shape[1:3], (down, across), strict=True
        )
    )
    (rows, columns), window = x.shape[1:3], weights.shape[1:3]
    room = (top + height + rows * down + window[0], left + width + columns * across + window[1])
    current_limits().check_array((x.shape[0], *room, filters), 4, "the canvas that it paints on")

    def sums(x: Array, weights: Array) -> Array:
        canvas = np.zeros((len(x), *room, filters), x.dtype)
        for i, j in np.ndindex(window):
            canvas[:, i::down, j::across][:, :rows, :columns] += x @ weights[:, i, j].T
        return canvas[:, top : top + height, left : left + width]

    def terms(x: Array, weights: Array, index: tuple[int, ...]) -> tuple[Array, Array]:
        sample, row, column, channel = index
        ys, i = _painters(row + top, window[0], down, rows)
        xs, j = _painters(column + left, window[1], across, columns)
        return x[sample][np.ix_(ys, xs)], weights[channel][np.ix_(i, j)]

    return Layer(sums, terms, channel_axis=0)


def _painters(place: int, window: int, stride: int, size: int) -> tuple[Array, Array]:
    """Give the input positions whose window covers a place, and which of its cells does."""
    cells = place - stride * np.arange(size)
    (positions,) = np.nonzero((cells >= 0) & (cells < window))
    return positions, cells[positions]


def prepare_reordered(
    prepare: Callable[..., Plan],
    site: Site,
    shape: Operand,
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


_X, _WEIGHTS, _BIAS = layer_inputs(channel_axis=0)

OPS = (
    OpDef(
        "transpose_conv2d",
        "Transposed convolution, with weights (output channels, height, width, input channels).",
        (Input("output_shape", "setting"), _WEIGHTS, _X, _BIAS),
        attrs={
            "stride": PAIR,
            "padding": Attr("valid", ("valid", "same")),
            "activation": ACTIVATION,
        },
        types=type_of_input(2),
        shapes=_shape,
    ),
)
KERNELS = tuple(
    Kernel("transpose_conv2d", partial(prepare_reordered, each))
    for each in (prepare_integer, prepare_float, prepare_dynamic_range)
)
