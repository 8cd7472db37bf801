"""The arithmetics: how each runtime rounds, op by op.

Every entry is held to the real runtime by random one-op models. An op without an entry still runs,
with the reference's usual rule, and its result says that it may differ. `quantize` leaves such an
op in float, since it cannot tell that the runtime has an integer kernel for it.
"""

from dataclasses import replace

from qlab import Arithmetic, Method, Rounding
from qlab.quant import RESCALES
from qlab_ops.runtimes.qdq_fusing import session_fuses
from qlab_ops.runtimes.restrictions.litert import LITERT_RESTRICTIONS, XNNPACK_RESTRICTIONS
from qlab_ops.runtimes.restrictions.onnx_runtime import ONNX_RUNTIME_RESTRICTIONS
from qlab_ops.runtimes.restrictions.tflite_files import rounds_input_of_blocks
from qlab_ops.runtimes.restrictions.tflite_micro import MICRO_RESTRICTIONS
from qlab_ops.runtimes.via_float import OPS_VIA_FLOAT

_DOUBLE = Rounding(RESCALES["double"])
_BY_TABLE = Rounding(mode="half-away")  # no multiplier: a table's entries are rounded floats
_REAL = Rounding(RESCALES["real"], wide_rescale=RESCALES["real"])
_FLOAT32 = Rounding(RESCALES["float32"], mode="half-even", even_bounds=True)

_RELUS = "relu relu6 relu_n1_to_1 relu_0_to_1"
_COMPARISONS = "less less_equal greater greater_equal equal not_equal"
_POOLS = "average_pool2d max_pool2d"
_8_BIT = "int8 uint8"


def _rule(rounding: Rounding | None, ops: str, types: str = "") -> dict[str, Rounding | None]:
    """Give one rule to some ops, for any types or only for some."""
    suffixes = [f"/{name}" for name in types.split()] or [""]
    return {op + suffix: rounding for op in ops.split() for suffix in suffixes}


LITERT_REFERENCE = Arithmetic(
    "litert-reference",
    "LiteRT 2.4.1 with its reference kernels",
    {
        **_rule(_DOUBLE, "conv2d depthwise_conv2d transpose_conv2d matmul lstm"),
        **_rule(_REAL, "fully_connected"),
        **_rule(_DOUBLE, f"add sub mul div squared_difference {_COMPARISONS}"),
        **_rule(_DOUBLE, f"{_RELUS} hard_swish leaky_relu prelu softmax l2_normalize"),
        **_rule(_DOUBLE, "abs neg rsqrt sqrt"),
        **_rule(_BY_TABLE, "exp log elu gelu logistic tanh"),
        **_rule(_DOUBLE, f"{_POOLS} mean reduce_sum reduce_prod"),
        **_rule(_DOUBLE, "concat resize_bilinear resize_nearest quantize dequantize"),
        **_rule(Rounding(method=Method.FLOAT32), "resize_bilinear", "uint8"),
        # Its table turns on the last bit of the C library's erfc or tanh.
        **_rule(None, "gelu", "int16"),
        # LiteRT does not unpack these weights, and gives wrong values.
        **_rule(None, "depthwise_conv2d", "int16*int4"),
        # LiteRT refuses these types.
        **_rule(None, "transpose_conv2d", "int8*int4 int16*int4"),
        **_rule(None, "elu hard_swish relu_n1_to_1 relu_0_to_1", "int16"),
        **_rule(None, "arg_max arg_min depth_to_space space_to_depth", "int16"),
        # It compares these codes as they are, whatever their scales.
        **_rule(None, _COMPARISONS, "int16"),
    },
    file_format="tflite",
    restrictions=LITERT_RESTRICTIONS,
    differs=rounds_input_of_blocks,
)

TFLITE_MICRO = Arithmetic(
    "tflite-micro",
    "TFLite Micro with its reference kernels",
    {
        **_rule(_DOUBLE, "conv2d depthwise_conv2d fully_connected matmul", "int8 int16"),
        **_rule(_DOUBLE, f"add sub mul abs relu leaky_relu {_POOLS}", "int8 int16"),
        **_rule(_DOUBLE, "mean reduce_sum concat resize_nearest", "int8 int16"),
        **_rule(_DOUBLE, f"transpose_conv2d div squared_difference {_COMPARISONS}", "int8"),
        **_rule(_DOUBLE, "hard_swish prelu rsqrt softmax l2_normalize resize_bilinear", "int8"),
        **_rule(_DOUBLE, "logistic tanh", "int16"),
        **_rule(_DOUBLE, "quantize dequantize"),
        **_rule(Rounding(method=Method.FIXED_POINT), "logistic tanh", "int8"),
        **_rule(Rounding(method=Method.FLOAT32_TABLES), "softmax", "int16"),
        **_rule(Rounding(method=Method.NO_PLAIN_SHIFTS), "add sub", "int16"),
        **_rule(Rounding(method=Method.UNSCALED), "relu6", "int8 int16"),
    },
    file_format="tflite",
    restrictions=MICRO_RESTRICTIONS,
)

XNNPACK = Arithmetic(
    "xnnpack",
    "LiteRT 2.4.1 on its default path on x86-64: XNNPACK, and else its own optimized kernels",
    {
        **_rule(_FLOAT32, "conv2d depthwise_conv2d fully_connected mul", _8_BIT),
        **_rule(None, "conv2d depthwise_conv2d fully_connected", "int8*int4 int8*int2"),
        **_rule(Rounding(method=Method.ROW_RANGES), "fully_connected", "float32*blocks"),
        **_rule(Rounding(method=Method.ONE_SHIFT, even_bounds=True), "add sub", _8_BIT),
        **_rule(Rounding(method=Method.FLOAT32), "softmax", "int8"),
        **_rule(Rounding(mode="half-up", method=Method.FLOAT32), "softmax", "uint8"),
        **_rule(Rounding(mode="half-even", method=Method.RECIPROCAL), "quantize", "float32"),
        **_rule(Rounding(RESCALES["coarse"]), "leaky_relu", _8_BIT),
        **_rule(Rounding(RESCALES["coarse"]), "quantize", "int8>int8 uint8>uint8"),
        **_rule(Rounding(RESCALES["up"]), "quantize", "int8>uint8 uint8>int8"),
        **_rule(replace(_DOUBLE, even_bounds=True), "max_pool2d", _8_BIT),
        **_rule(_DOUBLE, f"{_RELUS} average_pool2d hard_swish prelu logistic tanh", _8_BIT),
        **_rule(_DOUBLE, f"concat resize_nearest dequantize div {_COMPARISONS}", _8_BIT),
        **_rule(_DOUBLE, "abs rsqrt exp squared_difference lstm", "int8"),
        **_rule(_DOUBLE, f"add sub mul relu relu6 softmax concat {_POOLS}", "int16"),
    },
    file_format="tflite",
    restrictions=XNNPACK_RESTRICTIONS,
    differs=rounds_input_of_blocks,
)

_VIA_FLOAT = replace(_FLOAT32, method=Method.VIA_FLOAT)
_QLINEAR = replace(_FLOAT32, method=Method.QLINEAR)
_ONE_RANGE = replace(_FLOAT32, method=Method.ONE_RANGE)
_LAYERS = "conv2d depthwise_conv2d fully_connected"
_SAME_8_BIT = "int8>int8 uint8>uint8"

ONNX_RUNTIME = Arithmetic(
    "onnxruntime",
    "ONNX Runtime 1.32 on x86-64. An op with no QLinear form runs in float, as in a QDQ graph",
    {
        **_rule(_VIA_FLOAT, OPS_VIA_FLOAT),
        **_rule(_FLOAT32, _LAYERS, _SAME_8_BIT),
        **_rule(_VIA_FLOAT, _LAYERS, "int8*int4 uint8*int4 int8*uint4 uint8*uint4"),
        **_rule(_VIA_FLOAT, _LAYERS, "int8*int16 uint8*int16"),
        **_rule(_QLINEAR, "matmul add mul average_pool2d mean softmax", _SAME_8_BIT),
        **_rule(_QLINEAR, "max_pool2d resize_nearest resize_bilinear", _8_BIT),
        **_rule(None, f"{_LAYERS} transpose_conv2d", "float32"),
        **_rule(_ONE_RANGE, _LAYERS, "float32*int8 float32*uint8 float32*int4"),
        **_rule(_FLOAT32, _LAYERS, "int8>float32 uint8>float32"),
        **_rule(_FLOAT32, "quantize", "float32"),
        **_rule(_FLOAT32, "dequantize"),
        **_rule(Rounding(method=Method.BLOCK_RANGES), "fully_connected", "float32*blocks"),
        **_rule(Rounding(mode="half-away", method=Method.WRAPS), "cast"),
    },
    input_rounding="half-even",
    on_load="fold-qdq",
    file_format="onnx",
    restrictions=ONNX_RUNTIME_RESTRICTIONS,
    fuses=session_fuses,
    session_advice='run qlab.transform(graph, "fold-qdq", like_session=True).graph. On x86 without '
    "VNNI it also saturates some sums: see pair-saturation in qlab.audit",
)

ARITHMETICS = (LITERT_REFERENCE, TFLITE_MICRO, XNNPACK, ONNX_RUNTIME)
