"""The dense layer, `fully_connected`."""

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
from qlab_ops.shared.signatures import ACTIVATION, FIRST_TYPE, FLAG, check_rank


def _dense_shape(node: Node, x: Operand, weights: Operand, bias: Operand | None) -> Shape:
    check_rank(weights, "weights", "outputs", "inputs")
    units, depth = weights.shape[:: -1 if node.attrs["transposed"] else 1]
    keep_dims = node.attrs["keep_dims"]
    if depth == 0 or math.prod(x.shape) % depth or (keep_dims and x.shape[-1:] != (depth,)):
        raise Error(f"The weights take rows of {depth} values, but the input is {x.shape}.")
    check_bias(bias, units)
    return (*x.shape[:-1], units) if keep_dims else (math.prod(x.shape) // depth, units)


def _dense_layer(site: Site, x: Operand, weights: Operand) -> Layer:
    axis, output_shape = int(site.attrs["transposed"]), site.output.shape
    depth = weights.shape[1 - axis]

    def sums(x: Array, weights: Array) -> Array:
        # One product per row: BLAS would order a float sum differently for each batch size.
        products = x.reshape(-1, 1, depth) @ (weights if axis else weights.T)
        return np.reshape(products, (-1, *output_shape[1:]))

    def terms(x: Array, weights: Array, index: tuple[int, ...]) -> tuple[Array, Array]:
        return x.reshape(*output_shape[:-1], depth)[index[:-1]], weights.take(index[-1], axis)

    return Layer(sums, terms, channel_axis=axis)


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
    ),
)
KERNELS = tuple(
    Kernel("fully_connected", partial(prepare, _dense_layer))
    for prepare in (prepare_integer, prepare_float, prepare_dynamic_range)
)
