"""What TFLite Micro refuses, or gets wrong, with its reference kernels."""

import numpy as np

from qlab_ops.runtimes.restrictions.conditions import (
    Use,
    at_most_axes,
    bias_scale_is_off,
    has_zero_point,
    is_per_channel,
    miscomputes,
    output_is_not,
    refuses,
    rescales,
    single,
    sum_shifts_left,
    takes_only,
)
from qlab_ops.runtimes.restrictions.tflite_files import (
    LAYERS,
    LONG_SOFTMAX,
    TFLITE_FILES,
    has_offset_weights,
    is_blockwise,
    is_unlisted,
)

_MISSING_OPS = """
    complex_abs densify gelu pow reduce_any reduce_prod relu_0_to_1 relu_n1_to_1 rfft2d select_v1
    tile top_k
"""
# The ops that it has and qlab lacks, by their names in a file.
_OTHER_OPS = """
    ADD_N BROADCAST_ARGS CUMSUM DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP IF SVDF WHILE ZEROS_LIKE
    BasicClassifier CIRCULAR_BUFFER TFLM_DECODE TFLite_Detection_PostProcess SignalDelay
    SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog
    SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalFramer SignalIrfft
    SignalOverlapAdd SignalPCAN SignalRfft SignalStacker SignalWindow
"""
_TYPES = {
    # It has no uint8 layer, and none with float inputs and integer weights.
    "conv2d depthwise_conv2d fully_connected": "float32*float32 int8*int8 int8*int4 int16*int8",
    "transpose_conv2d lstm": "float32*float32 int8*int8 int16*int8",
    "ceil cos exp floor floor_div floor_mod l2_pool2d log neg round sin sqrt square": "float32",
    "arg_max arg_min batch_to_space depth_to_space elu gather gather_nd hard_swish": "float32 int8",
    "l2_normalize log_softmax mirror_pad prelu reduce_max reduce_min": "float32 int8",
    "resize_bilinear space_to_batch space_to_depth": "float32 int8",
    "abs average_pool2d expand_dims leaky_relu logistic matmul max_pool2d": "float32 int8 int16",
    "mean reduce_sum relu relu6 resize_nearest rsqrt select softmax": "float32 int8 int16",
    "tanh transpose": "float32 int8 int16",
    "div fill": "float32 int8 int32",
    "add mul pad padv2 split split_v squared_difference sub unpack": "float32 int8 int16 int32",
    "greater maximum minimum pack": "float32 int8 int16 int32 int64",
    "greater_equal less less_equal": "float32 int8 int32 int64",
    "equal not_equal": "float32 int8 int32 int64 bool",
    "cast slice strided_slice": "float32 int8 int16 int32 uint32 bool",
    "concat": "float32 int8 int16 int32 int64 bool",
    "reverse": "float32 int8 uint8 int16 int32 int64 bool",
    "dequantize": "int8 uint8 int16",
}
_CONVERSIONS = """
    float32>int8 float32>int16 int8>int8 int8>uint8 int8>int16 int8>int32 uint8>int8 int16>int8
    int16>int16 int16>int32 int32>int8 int32>int16
"""
_MOST_JOINED = 10
_POOL_TOLERANCE = 1e-6  # by which the scales of a pool's input and output may differ


def _pool_rescales(use: Use) -> bool:
    x, y = single(use.x), single(use.y)
    return bool(x and y and (abs(x[0] - y[0]) > _POOL_TOLERANCE or x[1] != y[1]))


def _pads_with_code_0(use: Use) -> bool:
    return has_zero_point(use.x) and bool(np.any(use.settings[-1].data))


MICRO_RESTRICTIONS = (
    refuses(_MISSING_OPS, "there is no kernel for this op"),
    refuses(
        "",
        "there is no kernel for this op, unless your program brings one",
        lambda use: is_unlisted(use.node, _OTHER_OPS),
    ),
    *takes_only(_TYPES),
    refuses("", "weights cannot have a scale for each block", is_blockwise),
    refuses(
        "fully_connected",
        "a dense layer with 4-bit weights must have one scale, and not one for each channel",
        lambda use: use.weights.type_name == "int4" and is_per_channel(use.weights),
    ),
    refuses(
        "quantize",
        "quantize has no kernel for this pair of types",
        lambda use: use.x.dtype and f"{use.types}>{use.y.type_name}" not in _CONVERSIONS.split(),
    ),
    refuses("quantize", "quantize takes a single scale", lambda use: is_per_channel(use.y)),
    miscomputes("dequantize", "dequantize takes a single scale", lambda use: is_per_channel(use.x)),
    refuses(
        "arg_max arg_min cast shape",
        "the op cannot give int64, uint8 or float16",
        lambda use: use.y.type_name in ("int64", "uint8", "float16"),
    ),
    # Parameters.
    refuses(
        "fully_connected",
        "the bias's scale must be the input's times the weights'",
        bias_scale_is_off,
    ),
    miscomputes(LAYERS, "the zero point of the weights is taken to be 0", has_offset_weights),
    miscomputes(
        "depthwise_conv2d transpose_conv2d",
        "beside int16 inputs, an int32 bias is misread",
        lambda use: (
            (use.x.type_name, use.bias.type_name) == ("int16", "int32")
            and (use.node.op == "depthwise_conv2d" or np.any(use.bias.data))
        ),
    ),
    refuses(
        "softmax",
        "an int8 softmax must give s=1/256 z=-128",
        lambda use: use.y.type_name == "int8" and output_is_not(use, 1 / 256, -128),
    ),
    refuses(
        "logistic",
        "an int8 logistic must give z=-128",
        lambda use: use.y.type_name == "int8" and (single(use.y) or (0, -128))[1] != -128,
    ),
    miscomputes(
        "logistic",
        "an int8 logistic gives s=1/256, whatever its output declares",
        lambda use: use.y.type_name == "int8" and output_is_not(use, 1 / 256, None, 1 / 256),
    ),
    miscomputes(
        "tanh l2_normalize",
        "on int8 the op gives s=1/128 z=0, whatever its output declares",
        lambda use: use.y.type_name == "int8" and output_is_not(use, 1 / 128, 0, 1 / 128),
    ),
    refuses(
        "logistic tanh softmax",
        "on int16 the op must give s=1/32768 z=0",
        lambda use: use.x.type_name == "int16" and output_is_not(use, 2**-15, 0, 0.001),
    ),
    refuses(
        "abs concat logistic matmul mul relu rsqrt softmax tanh",
        "int16 codes must have the zero point 0",
        lambda use: use.x.type_name == "int16" and has_zero_point(*use.data, use.y),
    ),
    miscomputes(
        "conv2d depthwise_conv2d pad relu6",
        "the zero point of int16 codes is taken to be 0",
        lambda use: use.x.type_name == "int16" and has_zero_point(use.x, use.y),
    ),
    refuses(
        "average_pool2d max_pool2d",
        "a pool needs its input's scale and zero point on its output",
        _pool_rescales,
    ),
    refuses(
        "reduce_max reduce_min padv2",
        "the op needs its input's scale and zero point on its output",
        lambda use: use.x.type_name == "int8" and rescales(use),
    ),
    miscomputes(
        "relu6",
        "relu6 ignores that its output has other parameters than its input",
        lambda use: rescales(use, by_over=0.5),
    ),
    refuses("add sub", "a sum aborts if its output multiplier is 1 or more", sum_shifts_left),
    miscomputes(
        "space_to_batch", "it pads with the code 0, and not with the zero point", _pads_with_code_0
    ),
    # Options, settings and sizes.
    miscomputes(
        "add",
        "an int32 add gets its fused activation wrong",
        lambda use: use.types == "int32" and use.node.attrs["activation"] != "none",
    ),
    refuses(
        "lstm",
        "an LSTM needs the weights of all four gates",
        lambda use: not use.node.inputs[1],
    ),
    miscomputes(
        "lstm",
        "an LSTM's cell always goes through tanh",
        lambda use: use.node.attrs["cell_activation"] != "tanh",
    ),
    refuses(
        "strided_slice",
        "strided_slice has no ellipsis, new axes or offset",
        lambda use: any(use.node.attrs[a] for a in ("ellipsis_mask", "new_axis_mask", "offset")),
    ),
    refuses(
        "broadcast_to expand_dims fill pad padv2 resize_bilinear resize_nearest strided_slice "
        "transpose",
        "the op's sizes and axes must be constants",
        lambda use: any(setting.data is None for setting in use.settings),
    ),
    refuses(
        "arg_max arg_min broadcast_to expand_dims gather mean pad padv2 reduce_max reduce_min "
        "reduce_sum resize_bilinear resize_nearest slice strided_slice transpose",
        "the op's sizes, axes and indices must be int32",
        lambda use: any(setting.type_name == "int64" for setting in use.settings),
    ),
    refuses(
        "concat",
        f"a concat joins at most {_MOST_JOINED} inputs",
        lambda use: len(use.data) > _MOST_JOINED,
    ),
    *at_most_axes({"strided_slice": 4, "concat": 6}),
    *at_most_axes(dict.fromkeys(("broadcast_to", "matmul", "pad", "slice", "transpose"), 5)),
    *TFLITE_FILES,
    LONG_SOFTMAX,
)
