"""Float layers behind weights in a number format, as `qlab.quantize` leaves them."""

from dataclasses import replace

import numpy as np

import qlab

# Each has its op, the shapes of its input and weights, the axis of its outputs, and attributes.
LAYERS = {
    "dense": ("fully_connected", (3, 128), (6, 128), 0, {}),
    "short dense": ("fully_connected", (3, 75), (5, 75), 0, {}),
    "flattening dense": ("fully_connected", (2, 5, 9), (5, 45), 0, {"activation": "relu"}),
    "columns": ("fully_connected", (3, 96), (96, 5), 1, {"transposed": True}),
    "matmul": ("matmul", (2, 3, 80), (80, 7), 1, {}),
    "stack": ("matmul", (2, 3, 40), (2, 40, 7), 2, {}),
    "conv": ("conv2d", (1, 5, 6, 6), (4, 5, 3, 3), 0, {"layout": "NCHW"}),
    "transposed conv": ("transpose_conv2d", (1, 5, 4, 4), (5, 4, 3, 3), 1, {"layout": "NCHW"}),
    "conv, channels last": ("conv2d", (1, 6, 6, 5), (4, 3, 3, 5), 0, {}),
    "embedding": ("gather", (4,), (9, 40), 0, {}),
}


def encoded_layer(layer, number_format, arithmetic, activations=None, weights=None):
    """Give a graph, and an input for it. `activations` is the type of codes around the layer."""
    op, x_shape, shape, channels, attrs = LAYERS[layer]
    rng, b = np.random.default_rng(0), qlab.Builder()
    weights = rng.normal(size=shape).astype(np.float32) if weights is None else weights
    along = tuple(axis for axis in range(len(shape)) if axis != channels)
    encoded = qlab.encode(weights, number_format, along=along, pad=True)
    code_type = encoded.format.grid.type_name
    codes = b.constant(encoded.codes, quant=encoded.params, dtype=code_type, name="codes")
    reals = b.op("dequantize", codes, quant=None)

    def rounded(values, scale):
        if activations is None:
            return values
        steps = b.op("quantize", values, to=activations, quant=qlab.QuantParams(scale))
        return b.op("dequantize", steps, quant=None)

    if op == "gather":
        x = rng.integers(0, shape[0], x_shape)
        y = b.op(op, reals, b.input("x", "int64", x_shape))
    else:
        x = rng.normal(size=x_shape).astype(np.float32)
        inputs = [rounded(b.input("x", "float32", x_shape), 1 / 32), reals]
        if op != "matmul":
            inputs.append(b.constant(rng.normal(size=shape[channels]).astype(np.float32)))
        if op == "transpose_conv2d":
            inputs = [None, reals, inputs[0], inputs[2]]
        y = b.op(op, *inputs, **attrs)
    return replace(b.build(rounded(y, 1 / 4)), arithmetic=arithmetic), x
