"""Convolutions: `conv2d` mixes channels, and `depthwise_conv2d` filters each on its own.

The shapes of the weights are given for NHWC. With NCHW, both ops take them as (output channels,
input channels of one group, height, width).
"""

import math
from functools import partial

import numpy as np

from qlab import Array, Error, Kernel, Node, OpDef, Operand, Shape, Site
from qlab_ops.layers.dynamic_range import prepare_dynamic_range
from qlab_ops.layers.weighted_sums import (
    Layer,
    check_bias,
    layer_inputs,
    prepare_float,
    prepare_integer,
)
from qlab_ops.shared.signatures import FIRST_TYPE, check_rank
from qlab_ops.shared.windows import WINDOW_ATTRS, Windows, in_bands


def conv_shape(node: Node, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
    """The shape rule of a convolution."""
    check_rank(weights, "weights", "output channels", "height", "width", "input channels")
    windows = Windows.over(x, weights.shape[1:3], node.attrs)
    filters, depth, channels = weights.shape[0], weights.shape[3], x.shape[3]
    # Weights that span only a share of the channels make a grouped convolution.
    if 0 in (depth, channels) or channels % depth or filters % (channels // depth):
        raise Error(f"Weights of shape {weights.shape} do not fit {channels} input channels.")
    check_bias(bias, filters)
    return (x.shape[0], *windows.grid, filters)


def conv_layer(site: Site, x: Operand, weights: Operand) -> Layer:
    """Say how a convolution's inputs meet its weights."""
    windows = Windows.within_limits(x, weights.shape[1:3], site.attrs)
    filters, depth = weights.shape[0], weights.shape[3]
    groups = x.shape[3] // depth
    terms_per_sum = math.prod(weights.shape[1:])

    def products(cells: Array, weights: Array) -> Array:
        # With each window as a row and each filter as a column, this is one matrix product.
        batch, height, width = cells.shape[:3]
        by_group = np.moveaxis(cells.reshape(*cells.shape[:-1], groups, depth), -2, 1)
        rows = by_group.reshape(batch, groups, height * width, terms_per_sum)
        columns = weights.reshape(groups, filters // groups, terms_per_sum).swapaxes(1, 2)
        return np.moveaxis(rows @ columns, 1, 2).reshape(batch, height, width, filters)

    def sums(x: Array, weights: Array) -> Array:
        return in_bands(lambda cells: products(cells, weights), windows.of(x))

    def terms(x: Array, weights: Array, index: tuple[int, ...]) -> tuple[Array, Array]:
        first = index[3] // (filters // groups) * depth
        return windows.of(x)[index[:3]][..., first : first + depth], weights[index[3]]

    return Layer(sums, terms, channel_axis=0)


def _depthwise_shape(node: Node, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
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


def _depthwise_layer(site: Site, x: Operand, weights: Operand) -> Layer:
    depth_multiplier = weights.shape[3] // x.shape[3]
    repeated = Operand(x.name, x.dtype, (*x.shape[:3], weights.shape[3]))
    windows = Windows.within_limits(repeated, weights.shape[1:3], site.attrs)

    def products(cells: Array, weights: Array) -> Array:
        # NumPy is fast along one long axis, so a row of pixels, with their channels, becomes one.
        by_tap = cells.transpose(0, 1, 3, 4, 2, 5)
        rows = by_tap.reshape(*by_tap.shape[:4], math.prod(by_tap.shape[4:]))
        sums = np.einsum("nyijr,ijr->nyr", rows, np.tile(weights[0], windows.grid[1]))
        return np.reshape(sums, (*cells.shape[:3], weights.shape[3]))

    def sums(x: Array, weights: Array) -> Array:
        repeated = np.repeat(x, depth_multiplier, axis=3) if depth_multiplier > 1 else x
        return in_bands(lambda cells: products(cells, weights), windows.of(repeated))

    def terms(x: Array, weights: Array, index: tuple[int, ...]) -> tuple[Array, Array]:
        channel = index[3]
        return windows.of(x)[index[:3]][..., channel // depth_multiplier], weights[0, :, :, channel]

    return Layer(sums, terms, channel_axis=3)


OPS = (
    OpDef(
        "conv2d",
        "Convolution, with weights (output channels, height, width, input channels).",
        layer_inputs(channel_axis=0),
        attrs=WINDOW_ATTRS,
        types=FIRST_TYPE,
        shapes=conv_shape,
    ),
    OpDef(
        "depthwise_conv2d",
        "Convolution of each channel on its own, with weights (1, height, width, output channels).",
        layer_inputs(lambda attrs: 3 if attrs["layout"] == "NHWC" else 0),
        attrs=WINDOW_ATTRS,
        types=FIRST_TYPE,
        shapes=_depthwise_shape,
    ),
)
KERNELS = tuple(
    Kernel(op, partial(prepare, make_layer))
    for op, make_layer in (("conv2d", conv_layer), ("depthwise_conv2d", _depthwise_layer))
    for prepare in (prepare_integer, prepare_float, prepare_dynamic_range)
)
