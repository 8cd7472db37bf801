"""Convolutions and dense layers on floats, arranged as matrix products, at which NumPy is fast.

The layers differ only in which inputs meet which weights, and a `Products` says just that. The
dynamic-range kernels and the fast path for codes use the same arrangements.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Kernel, Operand, Plan, Site
from qlab_ops.layers.depthwise_conv import depthwise_windows
from qlab_ops.layers.transpose_conv import Canvas
from qlab_ops.shared.guards import (
    FLOATS,
    activation_bounds,
    clamp_floats,
    require_one_type,
    require_type,
)
from qlab_ops.shared.layer_guards import layer_batch_inputs
from qlab_ops.shared.windows import Windows, in_bands


def prepare_float_layer(site: Site, *inputs: Operand | None) -> Plan:
    """y = activation(sum(x * w) + bias). Matches LiteRT to rounding error."""
    x, weights, bias = layer_operands(site, inputs)
    require_type(x, "input", FLOATS)
    require_one_type(x, weights, bias, site.output)
    products = products_of(site, x, weights)
    bounds = activation_bounds(site.attrs["activation"])

    def run(*arrays: Array | None) -> Array:
        x, weights, bias = layer_operands(site, arrays)
        sums = products.sums(x, weights)
        return clamp_floats(sums if bias is None else sums + bias.ravel(), bounds)

    return Plan(run, batch_inputs=products.batch_inputs)


@dataclass(frozen=True)
class Products:
    """How one layer's inputs meet its weights."""

    sums: Callable[[Array, Array], Array]  # from float (x, weights) to each output's sum
    channel_axis: int  # the axis of the weights that runs along the output's channels
    batch_inputs: tuple[int, ...] = (0,)


def products_of(site: Site, x: Operand, weights: Operand) -> Products:
    """Give the arrangement for the layer at a site."""
    return _PRODUCTS[site.node.op](site, x, weights)


def layer_operands(site: Site, inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
    """Pick x, the weights and the bias from a layer's inputs. One op has them in another order."""
    if site.node.op == "transpose_conv2d":
        _, weights, x, bias = inputs
        return x, weights, bias
    x, weights, bias = inputs
    return x, weights, bias


def conv_products(site: Site, x: Operand, weights: Operand) -> Products:
    """With each window as a row and each filter as a column, a convolution is a matrix product."""
    windows = Windows.within_limits(x, weights.shape[1:3], site.attrs)
    filters, depth = weights.shape[0], weights.shape[3]
    groups = x.shape[3] // depth
    terms_per_sum = math.prod(weights.shape[1:])

    def of_band(weights: Array, cells: Array) -> Array:
        batch, height, width = cells.shape[:3]
        by_group = np.moveaxis(cells.reshape(*cells.shape[:-1], groups, depth), -2, 1)
        rows = by_group.reshape(batch, groups, height * width, terms_per_sum)
        columns = weights.reshape(groups, filters // groups, terms_per_sum).swapaxes(1, 2)
        return np.moveaxis(rows @ columns, 1, 2).reshape(batch, height, width, filters)

    return Products(lambda x, weights: in_bands(partial(of_band, weights), windows.of(x)), 0)


def _depthwise_products(site: Site, x: Operand, weights: Operand) -> Products:
    windows, outputs_per_channel = depthwise_windows(site, x, weights)

    def of_band(weights: Array, cells: Array) -> Array:
        # NumPy is fast along one long axis, so a row of pixels, with their channels, becomes one.
        by_tap = cells.transpose(0, 1, 3, 4, 2, 5)
        rows = by_tap.reshape(*by_tap.shape[:4], math.prod(by_tap.shape[4:]))
        sums = np.einsum("nyijr,ijr->nyr", rows, np.tile(weights[0], windows.grid[1]))
        return np.reshape(sums, (*cells.shape[:3], weights.shape[3]))

    def sums(x: Array, weights: Array) -> Array:
        repeated = np.repeat(x, outputs_per_channel, axis=3) if outputs_per_channel > 1 else x
        return in_bands(partial(of_band, weights), windows.of(repeated))

    return Products(sums, channel_axis=3)


def _dense_products(site: Site, x: Operand, weights: Operand) -> Products:
    axis, output_shape = int(site.attrs["transposed"]), site.output.shape
    depth = weights.shape[1 - axis]
    # One product per sample: BLAS would order a float sum differently for each batch size.
    rows, left_over = divmod(math.prod(x.shape[1:]), depth)
    # A few rows gain little from that, and one by one their sums are nearer to LiteRT's.
    rows = rows if rows >= 8 and not left_over and x.rank > 2 else 1

    def sums(x: Array, weights: Array) -> Array:
        samples = np.ascontiguousarray(x).reshape(-1, rows, depth)
        products = samples @ (weights if axis else weights.T)
        leading = len(x) if site.attrs["keep_dims"] and x.ndim > 1 else -1  # -1 fails beside a 0
        return np.reshape(products, (leading, *output_shape[1:]))

    return Products(sums, axis, layer_batch_inputs(site, x))


def _transposed_products(site: Site, x: Operand, weights: Operand) -> Products:
    return Products(Canvas.of(site, x, weights).painted, channel_axis=0, batch_inputs=(2,))


_PRODUCTS: Mapping[str, Callable[[Site, Operand, Operand], Products]] = {
    "conv2d": conv_products,
    "depthwise_conv2d": _depthwise_products,
    "fully_connected": _dense_products,
    "transpose_conv2d": _transposed_products,
}
LAYERS = tuple(_PRODUCTS)

OPS = ()
KERNELS = tuple(Kernel(op, prepare_float_layer) for op in LAYERS)
