"""The version of each builtin op that a node needs, and the first release of LiteRT that has it.

An op gets a new version whenever its kernel learns a type or an option. A runtime refuses a version
that it does not have, in place of computing something else. The numbers are TensorFlow's.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from qlab import Node, Tensor
from qlab_tflite.tables import Table
from qlab_tflite.tensor_fields import TYPE_NAMES
from qlab_tflite.write.tensors import stays_sparse

# For each op, its versions from 1 on: the release, and then the traits that need that version.
# A trait is the type of the data, or one of the words that `_traits` gives. "-" was withdrawn.
_HISTORY = {
    "ABS": "1.13, 2.4 int8 uint8, 2.5 int16, 2.6 raw-int16, 2.12 int32",
    "ADD": "1.5, 1.14 int8, 2.4 rescaled-int16, 2.6 int64, 2.13 raw-int16",
    "ARG_MAX ARG_MIN": "1.9, 1.14 int8, 2.9 bool",
    "ASSIGN_VARIABLE READ_VARIABLE REDUCE_ALL VAR_HANDLE": "2.6",
    "AVERAGE_POOL_2D MAX_POOL_2D SOFTMAX": "1.5, 1.14 int8, 2.3 int16",
    "BATCH_MATMUL": "2.3, 2.3 int8, 2.4 int16, 2.5 hybrid-asymmetric",
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": "1.6, 1.14 int8, 2.3 3-axes, 2.12 int16",
    "BROADCAST_TO": "-, 2.5 any, 2.5 int8 int16",
    "CALL_ONCE COMPLEX_ABS RFFT2D": "2.5",
    "CAST": "1.5, 2.7 uint32, 2.8 int8, 2.9 uint16, 2.12 float16 float64, 2.15 int4, "
    "2.17 bfloat16, 2.21 int2",
    "CEIL COS ELU ROUND": "1.14",
    "CONCATENATION": "1.5, 1.14 int8, 2.3 int16, 2.14 uint32",
    "CONV_2D": "1.5, 1.14 hybrid, 1.14 int8, 2.3 int16, 2.4 hybrid-channels, 2.9 groups, "
    "2.11 by-int4, 2.15 bias-type",
    "DENSIFY": "2.2",
    "DEPTHWISE_CONV_2D": "1.5, 1.12 dilation, 1.14 int8, 2.2 hybrid, 2.3 int16, "
    "2.3 hybrid-channels, 2.11 by-int4",
    "DEPTH_TO_SPACE": "2.1, 2.5 int8",
    "DEQUANTIZE": "1.13.1, 1.14 int8, 1.15 int16 float16, 2.2, 2.7 channels, 2.18 int4, "
    "2.21 int2, 2.22 uint4",
    "DIV": "1.6, 2.3 broadcast-5-axes",
    "EQUAL": "1.14, 1.14 int8, 2.3 string, 2.13, 2.21 int16",
    "EXP": "1.7, 2.12 int8 int16",
    "EXPAND_DIMS POW SHAPE": "1.10",
    "FILL": "1.13, 2.3 bool string, 2.5 int8 int16, 2.12 float16",
    "FLOOR NEG SIN": "1.9",
    "FLOOR_DIV": "1.14, 1.14 float32, 2.13 int8 int16",
    "FLOOR_MOD": "1.13, 2.13 int8 int16",
    "FULLY_CONNECTED": "1.5, 1.10, 1.14 hybrid, 1.14 int8, 2.0 keep_dims, 2.1 two-inputs, "
    "2.3 int16, 2.3 sparse, 2.3 hybrid-asymmetric, 2.11 by-int4, 2.15 bias-type, "
    "2.17 hybrid-channels, 2.18 int16-by-int4, 2.21 by-int2",
    "GATHER": "1.6, 1.14 int8, 1.15 bool, 2.4 int16, 2.5 batch_dims, 2.13 by-int16, 2.15 int4",
    "GATHER_ND": "1.14, 2.3 string, 2.5 int16, 2.13 by-int16, 2.16 bool",
    "GELU": "2.9, 2.9 int8 uint8",
    "GREATER LESS_EQUAL LOG_SOFTMAX": "1.14, 1.14 int8",
    "GREATER_EQUAL LESS": "1.14, 1.14 int8, 2.13 int16",
    "HARD_SWISH": "1.15",
    "L2_NORMALIZATION SPACE_TO_DEPTH": "1.5, 1.14 int8",
    "L2_POOL_2D RELU_N1_TO_1 RESHAPE": "1.5",
    "LEAKY_RELU": "1.13.1, 2.3 int16",
    "LOG": "1.14, 2.15 int8 int16",
    "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ANY": "1.11",
    "LOGISTIC TANH": "1.14, 1.14 int8, 2.3 int16",
    "MAXIMUM MINIMUM": "1.14, 1.14 int8, 2.3 broadcast-5-axes, 2.3 int16",
    "MEAN": "1.6, 1.14 int8, 2.4 int16",
    "MIRROR_PAD": "1.13.1, 2.3 int8, 2.12 int16",
    "MUL": "1.5, 1.14 int8, 1.15 enlarges, 2.3 int16, 2.6 int64, 2.11 complex64, "
    "2.13 raw-int16 uint32",
    "NOT_EQUAL": "1.14, 1.14 int8, 2.3 string, 2.21 int16",
    "PACK": "1.11, 1.14 int8, 2.3 int16, 2.13 uint32",
    "PAD": "1.5, 1.14 int8, 2.4 int16, 2.6 5-axes, 2.20 bool",
    "PADV2": "1.9, 1.14 int8, 2.4 int16, 2.6 5-axes, 2.20 bool",
    "PRELU": "1.8",
    "QUANTIZE": "1.14, 1.15 to-int16, 2.7 to-channels, 2.21 int4 to-int4",
    "REDUCE_MAX REDUCE_MIN": "1.11, 1.14 int8, 2.5 int16",
    "REDUCE_PROD": "1.11, 2.6 int8 int16",
    "RELU": "1.5, 2.1 int8 uint8, 2.5 int16",
    "RELU6": "1.5, 1.14 int8, 2.5 int16",
    "RELU_0_TO_1": "2.10",
    "RESIZE_BILINEAR": "1.7, 1.14 int8, 2.2 half_pixel_centers, 2.5 int16",
    "RESIZE_NEAREST_NEIGHBOR": "1.13.1, 1.14 int8, 2.3 half_pixel_centers align_corners, 2.4 int16",
    "REVERSE_V2": "1.14, 2.2 bool, 2.5 int8",
    "RSQRT": "1.10, 2.5 int8, 2.15 int16",
    "SELECT": "1.14, 1.14 int8, 2.12 5-axes, 2.12 uint32",
    "SELECT_V2": "2.2, 2.12 uint32",
    "SLICE": "1.14, 1.14 int8, 1.14 string, 2.4 int16, 2.5 5-axes, 2.14 uint32, 2.21 int4",
    "SPLIT": "1.5, 1.14 int8, 1.14 int32, 2.3 int16",
    "SPLIT_V": "1.13.1, 2.3 int8",
    "SQRT": "1.10, 2.21 int8 int16",
    "SQUARE": "1.12",
    "SQUARED_DIFFERENCE": "1.13.1, 2.5 int8",
    "SQUEEZE": "1.6, 2.5 string",
    "STRIDED_SLICE": "1.6, 1.14 int8, 2.1 bool, 2.2 5-axes, 2.5 string, "
    "2.6 ellipsis_mask new_axis_mask, 2.14 uint32, 2.14 offset",
    "SUB": "1.6, 1.14 int8, 2.3 broadcast-5-axes, 2.4 int64, 2.4 rescaled-int16",
    "SUM": "1.10, 1.15 int8",
    "TILE": "1.10.1, 2.2 string, 2.8 int8",
    "TOPK_V2": "1.7, 1.14 int8, 2.13 int16 by-int16 to-int16",
    "TRANSPOSE": "1.6, 1.14 int8, 1.15 bool, 2.3 5-axes, 2.4 int16, 2.12 6-axes, 2.14.4 int4",
    "TRANSPOSE_CONV": "1.9, 2.2 by-int8, 2.3 bias, 2.13 activation, 2.15 bias-type",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "1.13.1, 1.14 hybrid, 2.3 hybrid-asymmetric, 2.12, 2.12 int16",
    "UNPACK": "1.11, 1.14 int8 uint8, 2.2 bool, 2.3 int16",
}
_VERSIONS = {
    code: [entry.split() for entry in history.split(",")]
    for codes, history in _HISTORY.items()
    for code in codes.split()
}
# The input that holds the data, where it is not the first.
_DATA_POSITIONS = {
    **dict.fromkeys(("split", "fill", "select", "select_v1"), 1),
    "transpose_conv2d": 2,
}


def needed_version(
    code: str,
    node: Node,
    options: Table | None,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor],
) -> int:
    """Give the lowest version of a builtin op that covers all that a node asks of it."""
    traits = {"any", *_traits(node, options, inputs, outputs)}
    numbered = enumerate(_VERSIONS[code], start=1)
    return max((number for number, (_, *new) in numbered if traits.intersection(new)), default=1)


def first_release(code: str, version: int) -> tuple[int, ...] | None:
    """Give the first release that has a version of an op, as (2, 3, 0), if qlab knows of it."""
    history = _VERSIONS.get(code, [])
    if not 0 < version <= len(history) or history[version - 1] == ["-"]:
        return None
    return (*map(int, history[version - 1][0].split(".")), 0)[:3]


def _traits(
    node: Node, options: Table | None, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]
) -> Iterator[str]:
    """Give the words for all that is true of a node. Most of them matter to only a few ops."""
    for name, value in node.attrs.items():
        if isinstance(value, int | str | tuple) and value not in (0, "none", (1, 1)):
            yield name
    position = _DATA_POSITIONS.get(node.op, 0)
    if position >= len(inputs) or (x := inputs[position]) is None:
        return
    yield _type(x)
    yield from (_type(y) if node.op == "cast" else f"to-{_type(y)}" for y in outputs)
    if x.type_name == "int16" and not x.quant:
        yield "raw-int16"
    if x.type_name == "int16" and not node.attrs.get("plain_shifts"):
        yield "rescaled-int16"
    if x.quant and x.quant.per_channel:
        yield "channels"
    if any(y.quant and y.quant.per_channel for y in outputs):
        yield "to-channels"

    rank = len(x.shape or ())
    yield from (f"{axes}-axes" for axes in (5, 6) if rank >= axes)
    if rank == 3:
        yield "3-axes"
    if second := next(filter(None, inputs[1:3]), None):
        yield from _traits_of_pair(node, options, x, second, outputs)
    if len(inputs) == 2:
        yield "two-inputs"
    if any(inputs[3:]):
        yield "bias"


def _traits_of_pair(
    node: Node, options: Table | None, x: Tensor, other: Tensor, outputs: Sequence[Tensor]
) -> Iterator[str]:
    """`other` is a layer's weights, a gather's indices, or the second operand."""
    fields = options.fields if options else {}
    yield from (f"by-{other.type_name}", f"{x.type_name}-by-{other.type_name}")
    if x.type_name == "float32" and other.type_name == "int8":
        yield "hybrid"
        if other.quant and other.quant.per_channel:
            yield "hybrid-channels"
        if fields.get("AsymmetricQuantizeInputs"):
            yield "hybrid-asymmetric"
    if x.type_name == "int16" and fields.get("QuantizedBiasType"):
        yield "bias-type"
    if stays_sparse(other):
        yield "sparse"

    shapes = x.shape or (), other.shape or ()
    if shapes[0] != shapes[1] and max(map(len, shapes)) > 4:
        yield "broadcast-5-axes"
    if all(shape and shape[-1] for shape in shapes) and shapes[0][-1] != shapes[1][-1]:
        yield "groups"
    if node.op == "mul" and x.quant and other.quant and (result := outputs[0].quant):
        a, b, y = (np.max(params.scales()) for params in (x.quant, other.quant, result))
        if float(a) * float(b) >= y:
            yield "enlarges"


def _type(tensor: Tensor) -> str:
    """Give the file's word for a type, also where NumPy has none."""
    table = tensor.origin.get("tflite")
    return TYPE_NAMES[table["Type"]] if table and tensor.type_name == "object" else tensor.type_name
