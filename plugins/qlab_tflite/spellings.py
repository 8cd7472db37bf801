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
    "FusedActivationFunction": ("none", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit"),
}

_FUSED: Fields = {"activation": "FusedActivationFunction"}
_WINDOW: Fields = {"stride": ("StrideH", "StrideW"), "padding": "Padding", **_FUSED}
_CONV: Fields = {**_WINDOW, "dilation": ("DilationHFactor", "DilationWFactor")}
_POOL: Fields = {**_WINDOW, "window": ("FilterHeight", "FilterWidth")}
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

BUILTINS = (
    Builtin("ADD", "add", "AddOptions", _FUSED),
    Builtin("AVERAGE_POOL_2D", "average_pool2d", "Pool2DOptions", _POOL),
    Builtin("BATCH_TO_SPACE_ND", "batch_to_space"),
    Builtin("CAST", "cast"),
    Builtin("CONCATENATION", "concat", "ConcatenationOptions", {"axis": "Axis", **_FUSED}),
    Builtin("CONV_2D", "conv2d", "Conv2DOptions", _CONV),
    Builtin("DEPTHWISE_CONV_2D", "depthwise_conv2d", "DepthwiseConv2DOptions", _CONV),
    Builtin("DEQUANTIZE", "dequantize"),
    Builtin("FLOOR", "floor"),
    Builtin(
        "FULLY_CONNECTED",
        "fully_connected",
        "FullyConnectedOptions",
        {"keep_dims": "KeepNumDims", **_FUSED},
    ),
    Builtin("GATHER", "gather", "GatherOptions", {"axis": "Axis", "batch_dims": "BatchDims"}),
    Builtin("GREATER", "greater"),
    Builtin("GREATER_EQUAL", "greater_equal"),
    Builtin("L2_POOL_2D", "l2_pool2d", "Pool2DOptions", _POOL),
    Builtin("LESS", "less"),
    Builtin("LESS_EQUAL", "less_equal"),
    Builtin("MAXIMUM", "maximum"),
    Builtin("MAX_POOL_2D", "max_pool2d", "Pool2DOptions", _POOL),
    Builtin("MEAN", "mean", "ReducerOptions", _REDUCE),
    Builtin("MUL", "mul", "MulOptions", _FUSED),
    Builtin("PAD", "pad"),
    Builtin("QUANTIZE", "quantize"),
    Builtin("REDUCE_ALL", "reduce_all", "ReducerOptions", _REDUCE),
    Builtin("REDUCE_MAX", "reduce_max", "ReducerOptions", _REDUCE),
    Builtin("REDUCE_MIN", "reduce_min", "ReducerOptions", _REDUCE),
    Builtin("RELU", "relu"),
    Builtin("RELU6", "relu6"),
    Builtin("RELU_0_TO_1", "relu_0_to_1"),
    Builtin("RELU_N1_TO_1", "relu_n1_to_1"),
    Builtin("RESHAPE", "reshape", "ReshapeOptions", {"new_shape": "NewShape"}),
    Builtin("RESIZE_BILINEAR", "resize_bilinear", "ResizeBilinearOptions", _RESIZE),
    Builtin("SHAPE", "shape", "ShapeOptions"),
    Builtin("SLICE", "slice"),
    Builtin("SOFTMAX", "softmax", "SoftmaxOptions", {"beta": "Beta"}),
    Builtin("SPACE_TO_BATCH_ND", "space_to_batch"),
    Builtin("SPLIT", "split", "SplitOptions", {"parts": "NumSplits"}),
    Builtin("SQUEEZE", "squeeze", "SqueezeOptions", {"axes": "SqueezeDims"}),
    Builtin("STRIDED_SLICE", "strided_slice", "StridedSliceOptions", _STRIDED_SLICE),
    Builtin("SUB", "sub", "SubOptions", _FUSED),
    Builtin("SUM", "reduce_sum", "ReducerOptions", _REDUCE),
    Builtin("TILE", "tile"),
    Builtin("TRANSPOSE", "transpose"),
)
BY_CODE = {builtin.code: builtin for builtin in BUILTINS}
BY_OP = {builtin.op: builtin for builtin in BUILTINS}
