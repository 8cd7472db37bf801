"""The layers that have weights.

A kind is the input's type, and then any of: "channels" for a scale per channel, "int4" or "int8"
for the weights' type, and "bias32" for an int32 bias beside int16 inputs.
"""

import math
from dataclasses import replace

import numpy as np

from support.cases.catalog import cases
from support.tflite_files import PADDINGS, OneOp, Spec, fed, options, result, schema, stored

KINDS = "float32 uint8 int8 int8+channels int16+channels int16+channels+bias32"
DYNAMIC = "float32+int8 float32+int8+channels"


def layer_tensors(draw, kind, x_shape, w_shape, axis, needs_bias=True):
    """Give ([x, weights, bias], [y])."""
    (dtype, *traits), channels = kind.split("+"), w_shape[axis]
    with_bias = needs_bias or "bias32" in traits or draw.flag()
    w_type = "int4" if "int4" in traits else "uint8" if dtype == "uint8" else "int8"
    # Few and small products keep the multiplier near 1, where ties are common.
    reach = (
        draw.pick(2, 7) if w_type == "int4" else 127 if "large" in traits else draw.pick(2, 8, 127)
    )
    w_zero = draw.integer(reach, 255 - reach) if dtype == "uint8" else 0
    codes = draw.values(w_type.replace("4", "8"), w_shape, w_zero - reach, w_zero + reach)
    w_scales = np.float32(
        [draw.scale(0.01) for _ in range(channels if "channels" in traits else 1)]
    )
    weights = stored(codes, w_scales, w_zero, axis * ("channels" in traits), dtype=w_type)
    if dtype == "float32":
        weights = weights if traits else stored(draw.values(dtype, w_shape))
        bias = stored(draw.values(dtype, channels)) if with_bias else None
        x = draw.values(dtype, x_shape, draw.pick(-4, -1, 0.5), 4)
        return [fed(x), weights, bias], [result(dtype)]

    (x_scale, x_zero), info = draw.params(dtype), np.iinfo(dtype)
    x_reach = draw.pick(3, info.max - info.min) if "large" not in traits else 255
    x = draw.values(
        dtype, x_shape, max(info.min, x_zero - x_reach), min(info.max, x_zero + x_reach)
    )
    typical = math.sqrt(math.prod(w_shape) / channels) * reach * x_reach / 3
    b_type = "int64" if dtype == "int16" and "bias32" not in traits else "int32"
    bias = draw.values(b_type, channels, -round(typical), round(typical))
    y_scale = draw.scale(x_scale * 0.01 * typical / min(x_reach * 10, (info.max - info.min) / 6))
    bias = stored(bias, w_scales * np.float32(x_scale)) if with_bias else None
    return [fed(x, x_scale, x_zero), weights, bias], [
        result(dtype, y_scale, draw.zero_point(dtype))
    ]


def _window(draw, dilates=True):
    """Give the size of an image and of a window, and the options that move the window."""
    window, dilation = (
        draw.shape(2, 2, largest) for largest in (4, draw.pick(1, 3) if dilates else 1)
    )
    padding, stride = draw.pick("same", "valid"), draw.shape(2, 2, 3)
    least = (np.subtract(window, 1) * dilation + 1).tolist() if padding == "valid" else [1, 1]
    fields = {
        "padding": PADDINGS[padding],
        "strideH": stride[0],
        "strideW": stride[1],
        "fusedActivationFunction": draw.activation(),
    }
    if dilates:
        fields |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    return [size + draw.integer(0, 9) for size in least], window, fields


@cases("CONV_2D", f"{KINDS} {DYNAMIC} int8+int4+channels int16+int4+channels")
def conv(draw, code, kind):
    image, window, fields = _window(draw)
    depth, groups = draw.integer(1, 6), 1 if kind in DYNAMIC.split() else draw.pick(1, 1, 1, 2, 3)
    x_shape = (draw.pick(1, 1, 2), *image, depth * groups)
    w_shape = (draw.integer(1, 6) * groups, *window, depth)
    return OneOp(code, *layer_tensors(draw, kind, x_shape, w_shape, 0), options("Conv2D", **fields))


@cases(
    "DEPTHWISE_CONV_2D",
    f"{KINDS.removesuffix(' int16+channels+bias32')} float32+int8+channels int8+int4+channels",
)
def depthwise(draw, code, kind):
    image, window, fields = _window(draw)
    depth, multiplier = draw.integer(1, 9), draw.pick(1, 1, 2, 3)
    x_shape, w_shape = (draw.pick(1, 1, 2), *image, depth), (1, *window, depth * multiplier)
    table = options("DepthwiseConv2D", depthMultiplier=multiplier, **fields)
    return OneOp(code, *layer_tensors(draw, kind, x_shape, w_shape, 3), table)


@cases(
    "FULLY_CONNECTED",
    f"{KINDS} {DYNAMIC} int16 int16+bias32 int8+int4 int8+int4+channels int16+int4+channels",
)
def dense(draw, code, kind):
    depth = draw.integer(1, 40)
    x_shape, w_shape = (*draw.shape(1, 3, 4), depth), (draw.integer(1, 40), depth)
    table = options(
        "FullyConnected",
        fusedActivationFunction=draw.activation(),
        keepNumDims=draw.flag(),
        asymmetricQuantizeInputs=draw.flag(),
    )
    return OneOp(code, *layer_tensors(draw, kind, x_shape, w_shape, 0, needs_bias=False), table)


@cases("TRANSPOSE_CONV", f"{KINDS} float32+int8+channels")
def transpose_conv(draw, code, kind):
    image, window, fields = _window(draw, dilates=False)
    covered = np.subtract(image, window) + 1 if fields["padding"] == PADDINGS["valid"] else image
    small = -(-np.array(covered) // (fields["strideH"], fields["strideW"]))
    batch, depth, filters = draw.pick(1, 1, 2), draw.integer(1, 5), draw.integer(1, 6)
    shapes = (batch, *small, depth), (filters, *window, depth)
    (x, weights, bias), outputs = layer_tensors(draw, kind, *shapes, 0, needs_bias=False)
    inputs = [stored([batch, *image, filters]), weights, x, *filter(None, [bias])]
    return OneOp(code, inputs, outputs, options("TransposeConv", **fields))


@cases("FULLY_CONNECTED TRANSPOSE_CONV", "int16+channels+sums32")
def without_bias(draw, code, kind):
    """With no bias, the option quantized_bias_type says how wide the sums are."""
    case = (dense if code == "FULLY_CONNECTED" else transpose_conv)(draw, code, kind)
    case.options.quantizedBiasType = schema.TensorType.INT32
    inputs = case.inputs[:3] if code == "TRANSPOSE_CONV" else [*case.inputs[:2], None]
    return replace(case, inputs=inputs)


@cases("BATCH_MATMUL", "float32 int8 int16")
def matmul(draw, code, kind):
    (rows, depth, columns), flips = draw.shape(3, 3, 9), (draw.flag(), draw.flag())
    stacks = [shape[:-1] for shape in draw.broadcasting_shapes()]
    shapes = (rows, depth), (depth, columns)
    inputs = [
        draw.tensor(kind, (*stack, *(shape[::-1] if flip else shape)))
        for stack, shape, flip in zip(stacks, shapes, flips, strict=True)
    ]
    table = options("BatchMatMul", adjX=flips[0], adjY=flips[1])
    return OneOp(code, inputs, [draw.output(kind, 0.8)], table)


@cases("UNIDIRECTIONAL_SEQUENCE_LSTM", "float32 int8")
def lstm(draw, code, kind):
    (batch, time, depth, cells), time_major = draw.shape(4, 4, 8), draw.flag()
    x = draw.tensor(kind, (time, batch, depth) if time_major else (batch, time, depth), 0.02)
    quantized, gates = kind == "int8", (draw.pick(True, True, False), True, True, True)
    h_params = (draw.scale(0.008), draw.integer(-9, 9)) if quantized else ()
    c_params = (2.0 ** -draw.integer(9, 15),) if quantized else ()

    def weights(*shape):
        return (
            stored(draw.values(kind, shape), draw.scale(0.005))
            if quantized
            else stored(draw.values(kind, shape) / 4)
        )

    def bias():
        return (
            stored(draw.values("int32", cells, -9000, 9000), 1e-4) if quantized else weights(cells)
        )

    inputs = [
        x,
        *(weights(cells, width) if there else None for width in (depth, cells) for there in gates),
        *[None] * 3,
        *(bias() if there else None for there in gates),
        *[None] * 2,
        Spec(kind, None, *h_params, shape=(batch, cells), variable=True),
        Spec("int16" if quantized else kind, None, *c_params, shape=(batch, cells), variable=True),
        *[None] * 4,
    ]
    table = options(
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=4 if quantized else draw.pick(4, 1),
        cellClip=draw.pick(0.0, 10.0, 0.7),
        timeMajor=time_major,
    )
    inner = (*(result("float32") for _ in range(4)), result(kind, *h_params)) if quantized else ()
    inner = tuple(replace(spec, shape=(0,)) for spec in inner)  # they carry only parameters
    return OneOp(code, inputs, [result(kind, *h_params)], table, inner)


@cases(
    "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
    "uint8+large int8+large int8+channels+large",
)
@cases("BATCH_MATMUL MUL", "int8+large")
def large(draw, code, kind):
    """Whether a multiplier was formed in float32 shows in about one output of 200,000."""
    image, steps = (1, 30, 30, 64), {"strideH": 1, "strideW": 1}
    if code in ("BATCH_MATMUL", "MUL"):
        shapes = [(240, 9), (9, 240)] if code == "BATCH_MATMUL" else [(240, 1), (1, 240)]
        table = options("BatchMatMul" if code == "BATCH_MATMUL" else "Mul")
        return OneOp(
            code, [draw.tensor("int8", s) for s in shapes], [draw.output("int8", 0.4)], table
        )
    if code == "FULLY_CONNECTED":
        return OneOp(
            code, *layer_tensors(draw, kind, (900, 64), (64, 64), 0), options("FullyConnected")
        )
    if code == "DEPTHWISE_CONV_2D":
        table = options("DepthwiseConv2D", depthMultiplier=1, **steps)
        return OneOp(code, *layer_tensors(draw, kind, image, (1, 3, 3, 64), 3), table)
    (x, weights, bias), outputs = layer_tensors(draw, kind, image, (64, 1, 1, 64), 0)
    if code == "CONV_2D":
        return OneOp(code, [x, weights, bias], outputs, options("Conv2D", **steps))
    return OneOp(
        code, [stored(image), weights, x, bias], outputs, options("TransposeConv", **steps)
    )
