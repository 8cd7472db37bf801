"""What LiteRT refuses, or gets wrong: with its reference kernels, and on its default path."""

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

# The ops that it has and qlab lacks, by their names in a file.
_OTHER_OPS = """
    ADD_N ATAN2 BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN BITCAST BITWISE_XOR
    BROADCAST_ARGS BUCKETIZE CONV_3D CONV_3D_TRANSPOSE CUMSUM DILATE DYNAMIC_UPDATE_SLICE
    EMBEDDING_LOOKUP EMBEDDING_LOOKUP_SPARSE FAKE_QUANT HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT
    HASHTABLE_LOOKUP HASHTABLE_SIZE IF IMAG LOCAL_RESPONSE_NORMALIZATION LSH_PROJECTION LSTM
    MATRIX_DIAG MATRIX_SET_DIAG MULTINOMIAL NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 ONE_HOT
    RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANGE RANK REAL REDUCE_WINDOW REVERSE_SEQUENCE RIGHT_SHIFT
    RNN SCATTER_ND SEGMENT_SUM SIGN SKIP_GRAM SPARSE_TO_DENSE SVDF UNIDIRECTIONAL_SEQUENCE_RNN
    UNIQUE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM
    WHERE WHILE ZEROS_LIKE AudioSpectrogram Mfcc NumericVerify TFLite_Detection_PostProcess
"""
_LAYER_TYPES = "float32*float32 float32*int8 uint8*uint8 int8*int8 int16*int8"
_NUMBERS = "float32 int8 uint8 int16 int32 int64"
_TYPES = {
    "conv2d": f"{_LAYER_TYPES} int8*int4 int16*int4 float32*int4",
    "depthwise_conv2d": f"{_LAYER_TYPES} int8*int4 int16*int4",
    "transpose_conv2d": _LAYER_TYPES,
    "ceil cos floor l2_pool2d rfft2d round sin square": "float32",
    "pow": "float32 int32",
    "elu": "float32 int8",
    "hard_swish l2_normalize log_softmax relu_0_to_1 relu_n1_to_1": "float32 int8 uint8",
    "exp log matmul rsqrt sqrt": "float32 int8 int16",
    "average_pool2d gelu leaky_relu logistic max_pool2d prelu": "float32 int8 uint8 int16",
    "relu relu6 resize_bilinear softmax tanh": "float32 int8 uint8 int16",
    "squared_difference": "float32 int8 int32",
    "abs floor_div": "float32 int8 int16 int32",
    "floor_mod neg": "float32 int8 int16 int32 int64",
    "div resize_nearest": "float32 int8 uint8 int16 int32",
    "arg_max arg_min": "float32 int8 uint8 int32 bool",
    "depth_to_space space_to_depth": "float32 int8 uint8 int32 int64",
    "reduce_prod": "float32 int8 int16 int32 int64 bool",
    "unpack": "float32 int8 uint8 int16 int32 bool",
    "add greater greater_equal less less_equal maximum mean minimum mul": _NUMBERS,
    "pack split split_v sub top_k": f"{_NUMBERS} uint32",
}
# Which ops take float16 turns on the path and the processor, so no such op is objected to.
_TYPES |= {ops: f"{types} float16" for ops, types in _TYPES.items() if "*" not in types}


def _bias_has_zero_point(use: Use) -> bool:
    is_checked = use.x.type_name == "int8" or (
        use.x.type_name == "uint8" and use.node.op != "transpose_conv2d"
    )
    return is_checked and has_zero_point(use.bias) and not is_per_channel(use.bias)


_ON_BOTH_PATHS = (
    refuses(
        "",
        "there is no kernel for this op, unless your program brings one",
        lambda use: is_unlisted(use.node, _OTHER_OPS) and "stablehlo" not in use.node.op,
    ),
    *takes_only(_TYPES),
    refuses(
        "quantize",
        "quantize does not turn int16 into uint8",
        lambda use: (use.types, use.y.type_name) == ("int16", "uint8"),
    ),
    miscomputes(
        "depthwise_conv2d",
        "beside int16 inputs, a depthwise layer does not unpack 4-bit weights",
        lambda use: use.types == "int16*int4",
    ),
    refuses(
        "depthwise_conv2d",
        "beside int16 inputs, a depthwise layer needs an int64 bias",
        lambda use: (use.x.type_name, use.bias.type_name) == ("int16", "int32"),
    ),
    miscomputes(
        "depthwise_conv2d",
        "beside float inputs, a depthwise layer needs a weight scale for each channel",
        lambda use: (
            use.types == "float32*int8"
            and not is_per_channel(use.weights)
            and (use.weights.shape or (1,))[-1] != 1
        ),
    ),
    # Parameters.
    refuses("conv2d", "signed weights must have the zero point 0", has_offset_weights),
    miscomputes(
        "depthwise_conv2d fully_connected transpose_conv2d",
        "the zero point of the weights is taken to be 0",
        has_offset_weights,
    ),
    refuses(
        "conv2d depthwise_conv2d transpose_conv2d",
        "the bias must have the zero point 0",
        _bias_has_zero_point,
    ),
    refuses(
        "softmax",
        "an int8 softmax must give s=1/256 z=-128",
        lambda use: use.y.type_name == "int8" and output_is_not(use, 1 / 256, -128, 0.001),
    ),
    miscomputes(
        "softmax",
        "a uint8 softmax gives s=1/256 z=0, whatever its output declares",
        lambda use: use.y.type_name == "uint8" and output_is_not(use, 1 / 256, 0, 1 / 256),
    ),
    refuses(
        "l2_normalize",
        "l2_normalize must give s=1/128, with the middle code for 0",
        lambda use: output_is_not(use, 1 / 128, 128 if use.y.type_name == "uint8" else 0),
    ),
    refuses(
        "softmax tanh",
        "on int16 the op must give s=1/32768 z=0",
        lambda use: use.x.type_name == "int16" and output_is_not(use, 2**-15, 0, 0.001),
    ),
    refuses(
        "logistic",
        "an int16 logistic must give s=1/32768 z=0",
        lambda use: use.x.type_name == "int16" and output_is_not(use, 2**-15, 0),
    ),
    refuses(
        "abs add concat conv2d depthwise_conv2d dequantize exp fully_connected leaky_relu logistic "
        "matmul mean mul reduce_sum relu relu6 rsqrt softmax sub tanh",
        "int16 codes must have the zero point 0",
        lambda use: use.x.type_name == "int16" and has_zero_point(*use.data, use.y),
    ),
    refuses(
        "mirror_pad pack padv2 unpack",
        "the op needs its input's scale and zero point on its output",
        rescales,
    ),
    refuses("add", "an add aborts if its output multiplier is 1 or more", sum_shifts_left),
    miscomputes(
        "equal greater greater_equal less less_equal not_equal",
        "int16 codes are compared as they are, whatever their scales",
        lambda use: use.types == "int16" and use.data[0].quant != use.data[1].quant,
    ),
    # Settings and sizes.
    refuses(
        "mean reduce_max reduce_min reduce_sum resize_bilinear resize_nearest strided_slice "
        "transpose",
        "the op's sizes and axes must be int32",
        lambda use: any(setting.type_name == "int64" for setting in use.settings),
    ),
    *TFLITE_FILES,
)

LITERT_RESTRICTIONS = (
    miscomputes(
        "",
        "weights with a scale for each block give only zeros in LiteRT 2.1, and 2.4 refuses them; "
        "its default path, XNNPACK, runs them",
        is_blockwise,
    ),
    refuses(
        LAYERS,
        "the bias's scale must be the input's times the weights'",
        lambda use: (
            (use.node.op == "fully_connected" or use.x.type_name == "uint8")
            and bias_scale_is_off(use)
        ),
    ),
    refuses(
        "logistic",
        "an 8-bit logistic must give s=1/256",
        lambda use: use.y.type_name in ("int8", "uint8") and output_is_not(use, 1 / 256, None),
    ),
    refuses(
        "reduce_max reduce_min",
        "the op needs its input's scale and zero point on its output",
        rescales,
    ),
    *at_most_axes({"matmul": 5, "pad": 5}),
    *_ON_BOTH_PATHS,
    LONG_SOFTMAX,
)

XNNPACK_RESTRICTIONS = (
    refuses(
        "depthwise_conv2d",
        "a depthwise layer must have a bias",
        lambda use: use.x.type_name != "int16" and not use.bias.name,
    ),
    refuses(
        LAYERS,
        "the bias must have the zero point 0",
        lambda use: (
            use.x.type_name == "int8" and is_per_channel(use.bias) and has_zero_point(use.bias)
        ),
    ),
    refuses(
        "max_pool2d pad resize_bilinear slice split transpose",
        "on 8-bit codes, the op needs its input's scale and zero point on its output",
        lambda use: use.x.type_name in ("int8", "uint8") and rescales(use),
    ),
    *at_most_axes(dict.fromkeys(("concat", "matmul", "mean", "pad"), 6)),
    *_ON_BOTH_PATHS,
)
