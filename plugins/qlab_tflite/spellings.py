"""How each of qlab's ops is spelt in a .tflite file: its builtin code and its options."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Fields = Mapping[str, str | tuple[str, str]]


@dataclass(frozen=True)
class Builtin:
    """One builtin op. `fields` maps each attribute to an option, or to a (height, width) pair."""

    code: str
    op: str
    options: str | None = None
    fields: Fields = field(default_factory=dict)


# Options that hold an enumeration, with qlab's word for each value.
WORDS = {
    "Padding": ("same", "valid"),
    "Mode": ("reflect", "symmetric"),
    **dict.fromkeys(("OutputType", "OutType"), ("float32", "float16", "int32", "uint8", "int64")),
    "FusedActivationFunction": ("none", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit"),
}

_FUSED: Fields = {"activation": "FusedActivationFunction"}
_SUM: Fields = {**_FUSED, "plain_shifts": "PotScaleInt16"}
_WINDOW: Fields = {"stride": ("StrideH", "StrideW"), "padding": "Padding", **_FUSED}
_CONV: Fields = {**_WINDOW, "dilation": ("DilationHFactor", "DilationWFactor")}
_POOL: Fields = {**_WINDOW, "window": ("FilterHeight", "FilterWidth")}
_DENSE: Fields = {
    "keep_dims": "KeepNumDims",
    "asymmetric_inputs": "AsymmetricQuantizeInputs",
    **_FUSED,
}
_LSTM: Fields = {
    "cell_activation": "FusedActivationFunction",
    "cell_clip": "CellClip",
    "time_major": "TimeMajor",
}
_REDUCE: Fields = {"keep_dims": "KeepDims"}
_RESIZE: Fields = {"align_corners": "AlignCorners", "half_pixel_centers": "HalfPixelCenters"}
_STRIDED_SLICE: Fields = {
    "begin_mask": "BeginMask",
    "end_mask": "EndMask",
    "ellipsis_mask": "EllipsisMask",
    "new_axis_mask": "NewAxisMask",
    "shrink_axis_mask": "ShrinkAxisMask",
    "offset": "Offset",
}

_SAME_NAME = """
    abs broadcast_to ceil complex_abs cos densify dequantize elu equal exp expand_dims fill floor
    floor_div floor_mod gather_nd greater greater_equal hard_swish less less_equal log log_softmax
    logical_and logical_not logical_or logistic maximum minimum neg not_equal pad padv2 pow prelu
    quantize relu relu6 relu_0_to_1 relu_n1_to_1 rfft2d round rsqrt sin slice sqrt square
    squared_difference tanh tile transpose read_variable assign_variable
"""

BUILTINS = (
    *(Builtin(op.upper(), op) for op in _SAME_NAME.split()),
    *(Builtin(op.upper(), op, f"{op.title()}Options", _SUM) for op in ("add", "sub")),
    *(Builtin(op.upper(), op, f"{op.title()}Options", _FUSED) for op in ("mul", "div")),
    *(
        Builtin(f"REDUCE_{kind.upper()}", f"reduce_{kind}", "ReducerOptions", _REDUCE)
        for kind in ("all", "any", "max", "min", "prod")
    ),
    Builtin("ARG_MAX", "arg_max", "ArgMaxOptions", {"to": "OutputType"}),
    Builtin("ARG_MIN", "arg_min", "ArgMinOptions", {"to": "OutputType"}),
    Builtin("AVERAGE_POOL_2D", "average_pool2d", "Pool2DOptions", _POOL),
    Builtin(
        "BATCH_MATMUL",
        "matmul",
        "BatchMatMulOptions",
        {"transpose_a": "AdjX", "transpose_b": "AdjY"},
    ),
    Builtin("BATCH_TO_SPACE_ND", "batch_to_space"),
    Builtin("CALL_ONCE", "call_once", "CallOnceOptions"),
    Builtin("CAST", "cast", "CastOptions"),
    Builtin("CONCATENATION", "concat", "ConcatenationOptions", {"axis": "Axis", **_FUSED}),
    Builtin("CONV_2D", "conv2d", "Conv2DOptions", _CONV),
    Builtin("DEPTHWISE_CONV_2D", "depthwise_conv2d", "DepthwiseConv2DOptions", _CONV),
    Builtin("DEPTH_TO_SPACE", "depth_to_space", "DepthToSpaceOptions", {"block": "BlockSize"}),
    Builtin("FULLY_CONNECTED", "fully_connected", "FullyConnectedOptions", _DENSE),
    Builtin("GATHER", "gather", "GatherOptions", {"axis": "Axis", "batch_dims": "BatchDims"}),
    Builtin("GELU", "gelu", "GeluOptions", {"approximate": "Approximate"}),
    Builtin("L2_NORMALIZATION", "l2_normalize", "L2NormOptions"),
    Builtin("L2_POOL_2D", "l2_pool2d", "Pool2DOptions", _POOL),
    Builtin("LEAKY_RELU", "leaky_relu", "LeakyReluOptions", {"alpha": "Alpha"}),
    Builtin("MAX_POOL_2D", "max_pool2d", "Pool2DOptions", _POOL),
    Builtin("MEAN", "mean", "ReducerOptions", _REDUCE),
    Builtin("MIRROR_PAD", "mirror_pad", "MirrorPadOptions", {"mode": "Mode"}),
    Builtin("PACK", "pack", "PackOptions", {"axis": "Axis"}),
    Builtin("RESHAPE", "reshape", "ReshapeOptions", {"new_shape": "NewShape"}),
    Builtin("RESIZE_BILINEAR", "resize_bilinear", "ResizeBilinearOptions", _RESIZE),
    Builtin("RESIZE_NEAREST_NEIGHBOR", "resize_nearest", "ResizeNearestNeighborOptions", _RESIZE),
    Builtin("REVERSE_V2", "reverse"),
    Builtin("SELECT", "select_v1"),
    Builtin("SELECT_V2", "select"),
    Builtin("SHAPE", "shape", "ShapeOptions", {"to": "OutType"}),
    Builtin("SOFTMAX", "softmax", "SoftmaxOptions", {"beta": "Beta"}),
    Builtin("SPACE_TO_BATCH_ND", "space_to_batch"),
    Builtin("SPACE_TO_DEPTH", "space_to_depth", "SpaceToDepthOptions", {"block": "BlockSize"}),
    Builtin("SPLIT", "split", "SplitOptions", {"parts": "NumSplits"}),
    Builtin("SPLIT_V", "split_v", "SplitVOptions", {"parts": "NumSplits"}),
    Builtin("SQUEEZE", "squeeze", "SqueezeOptions", {"axes": "SqueezeDims"}),
    Builtin("STRIDED_SLICE", "strided_slice", "StridedSliceOptions", _STRIDED_SLICE),
    Builtin("SUM", "reduce_sum", "ReducerOptions", _REDUCE),
    Builtin("TOPK_V2", "top_k"),
    Builtin("TRANSPOSE_CONV", "transpose_conv2d", "TransposeConvOptions", _WINDOW),
    Builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", "lstm", "UnidirectionalSequenceLSTMOptions", _LSTM),
    Builtin("UNPACK", "unpack", "UnpackOptions", {"axis": "Axis", "parts": "Num"}),
    Builtin(
        "VAR_HANDLE",
        "var_handle",
        "VarHandleOptions",
        {"container": "Container", "shared_name": "SharedName"},
    ),
)
BY_CODE = {builtin.code: builtin for builtin in BUILTINS}
BY_OP = {builtin.op: builtin for builtin in BUILTINS}
