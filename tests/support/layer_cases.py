"""Random one-op models of the layers that have weights."""

import math

import numpy as np

from support.tflite_files import PADDINGS, OneOp, fed, options, result, stored


def layer_tensors(draw, kind, x_shape, w_shape, axis, needs_bias=True):
    """Give ([x, weights, bias], [y]). `kind` is a type, perhaps followed by "per channel"."""
    dtype, channels = kind.split()[0], w_shape[axis]
    with_bias = needs_bias or draw.flag()
    if dtype == "float32":
        weights, bias = (stored(draw.values(dtype, shape)) for shape in (w_shape, channels))
        return [draw.tensor(dtype, x_shape), weights, bias if with_bias else None], [result(dtype)]

    # Few and small products keep the multiplier near 1, where ties are common.
    reach = draw.pick(2, 8, 127)
    x_scale, x_zero = draw.params(dtype)
    x_reach = draw.pick(3, 255)
    info = np.iinfo(dtype)
    x = draw.values(
        dtype, x_shape, max(info.min, x_zero - x_reach), min(info.max, x_zero + x_reach)
    )
    w_zero = draw.integer(reach, 255 - reach) if dtype == "uint8" else 0
    w_type = "uint8" if dtype == "uint8" else "int8"
    weights = draw.values(w_type, w_shape, w_zero - reach, w_zero + reach)
    count = channels if "per channel" in kind else 1
    w_scales = np.float32([draw.scale(0.01) for _ in range(count)])

    typical = math.sqrt(math.prod(w_shape) / channels) * reach * x_reach / 3
    bias = draw.values("int32", channels, -round(typical), round(typical))
    y_scale = draw.scale(x_scale * 0.01 * typical / 40)
    inputs = [
        fed(x, x_scale, x_zero),
        stored(weights, w_scales, w_zero, axis),
        stored(bias, w_scales * np.float32(x_scale)) if with_bias else None,
    ]
    return inputs, [result(dtype, y_scale, int(draw.zero_point(dtype)))]


def _window(draw):
    """Give the size of an image and of a window, and the options that move the window."""
    window, dilation = (draw.shape(2, 2, largest) for largest in (4, draw.pick(1, 3)))
    padding, stride = draw.pick("same", "valid"), draw.shape(2, 2, 3)
    least = [
        (k - 1) * d + 1 if padding == "valid" else 1 for k, d in zip(window, dilation, strict=True)
    ]
    fields = {
        "padding": PADDINGS[padding],
        "strideH": stride[0],
        "strideW": stride[1],
        "dilationHFactor": dilation[0],
        "dilationWFactor": dilation[1],
        "fusedActivationFunction": draw.activation(),
    }
    return [size + draw.integer(0, 9) for size in least], window, fields


def conv_case(draw, kind):
    image, window, fields = _window(draw)
    depth, groups = draw.integer(1, 6), draw.pick(1, 1, 1, 2, 3)
    x_shape = (draw.pick(1, 1, 2), *image, depth * groups)
    w_shape = (draw.integer(1, 6) * groups, *window, depth)
    tensors = layer_tensors(draw, kind, x_shape, w_shape, 0)
    return OneOp("CONV_2D", *tensors, options("Conv2D", **fields))


def depthwise_case(draw, kind):
    image, window, fields = _window(draw)
    depth, multiplier = draw.integer(1, 9), draw.pick(1, 1, 2, 3)
    x_shape, w_shape = (draw.pick(1, 1, 2), *image, depth), (1, *window, depth * multiplier)
    table = options("DepthwiseConv2D", depthMultiplier=multiplier, **fields)
    return OneOp("DEPTHWISE_CONV_2D", *layer_tensors(draw, kind, x_shape, w_shape, 3), table)


def dense_case(draw, kind):
    depth = draw.integer(1, 40)
    x_shape, w_shape = (*draw.shape(1, 3, 4), depth), (draw.integer(1, 40), depth)
    tensors = layer_tensors(draw, kind, x_shape, w_shape, 0, needs_bias=False)
    fields = {"fusedActivationFunction": draw.activation(), "keepNumDims": draw.flag()}
    return OneOp("FULLY_CONNECTED", *tensors, options("FullyConnected", **fields))
