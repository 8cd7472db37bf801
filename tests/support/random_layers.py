"""Graphs of one 8-bit layer, in odd shapes, types and layouts."""

import numpy as np

import qlab
from qlab import QuantParams

OPS = ("conv2d", "depthwise_conv2d", "fully_connected")
WIDTHS = (1, 2, 3, 7, 8, 15, 16, 17, 24, 33, 48, 65)  # around the sizes of a vector and of a tile


def rounding_by(rule):
    return qlab.Arithmetic("test", "one rule", dict.fromkeys(OPS, qlab.Rounding(rule)))


def layer(op, x, weights, bias, params, w_type=None, y_type=None, **attrs):
    b = qlab.Builder()
    inputs = [
        b.input("x", x.dtype, x.shape, params[0]),
        b.constant(weights, quant=params[1], dtype=w_type),
        None if bias is None else b.constant(np.asarray(bias, np.int32)),
    ]
    return b.build(b.op(op, *inputs, quant=params[2], dtype=y_type, **attrs))


def random_shapes(draw, op):
    """Give the shapes of the input and the weights, the weights' channel axis, and attributes."""
    batch, depth, outputs = draw.integer(1, 3), draw.pick(*WIDTHS), draw.pick(*WIDTHS)
    if op == "fully_connected":
        attrs = {"transposed": draw.flag(), "keep_dims": draw.flag()}
        shape = (depth, outputs) if attrs["transposed"] else (outputs, depth)
        return (*draw.shape(0, 2), depth), shape, int(attrs["transposed"]), attrs

    window, dilation = draw.shape(2, 2, 4), draw.shape(2, 2, draw.pick(1, 3))
    cells = tuple(draw.integer(0, 5) for _ in range(4))
    padding = draw.pick("valid", "same", "same_lower", cells)
    least = [1, 1] if "same" in padding else (np.subtract(window, 1) * dilation + 1).tolist()
    image = [size + draw.integer(0, 7) for size in least]
    attrs = {"stride": draw.shape(2, 2, 4), "dilation": dilation, "padding": padding}
    if op == "conv2d":
        groups = draw.pick(1, 1, 1, 2, 5)
        channels, outputs = depth * groups, outputs * groups
    else:
        channels, outputs, depth = depth, depth * draw.pick(1, 1, 1, 2, 3), 1
    if draw.flag():
        return (batch, channels, *image), (outputs, depth, *window), 0, attrs | {"layout": "NCHW"}
    if op == "conv2d":
        return (batch, *image, channels), (outputs, *window, depth), 0, attrs
    return (batch, *image, channels), (1, *window, outputs), 3, attrs


def random_layer(draw, op, usual_types=False):
    x_shape, w_shape, axis, attrs = random_shapes(draw, op)
    x_type, y_type = draw.pick("int8", "uint8"), draw.pick("int8", "uint8")
    w_type, outputs = draw.pick("int8", "uint8", "int4"), w_shape[axis]
    if usual_types:
        w_type = y_type = x_type
    low, high = qlab.quant.code_range(w_type)
    weights = draw.values(w_type.replace("4", "8"), w_shape, low, high)
    count = draw.pick(1, outputs)
    zeros = [draw.pick(low, high, 0, draw.integer(low, high)) for _ in range(count)]
    w_params = QuantParams([draw.scale(0.01) for _ in range(count)], zeros, axis)
    y_params = QuantParams(*draw.params(y_type, near=0.0005 * (high - low) * draw.pick(1, 10)))
    params = QuantParams(*draw.params(x_type)), w_params, y_params
    bias = draw.values("int32", outputs, -5000, 5000) if draw.flag() else None
    x, attrs["activation"] = draw.values(x_type, x_shape), draw.pick("none", "relu", "relu6")
    return layer(op, x, weights, bias, params, w_type, y_type, **attrs), {"x": x}
