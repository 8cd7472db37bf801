"""What ONNX Runtime refuses. It takes most ops in most types, since it can fall back on floats."""

from qlab import current_registry
from qlab_ops.runtimes.restrictions.conditions import Use, refuses

_NOT_WRITTEN = """
    assign_variable batch_to_space call_once complex_abs concat_v1 densify fake_quant floor_div
    l2_normalize l2_pool2d lstm not_equal pack quantized_relu quantized_relu6
    read_variable reduce_all reduce_any reverse rfft2d rsqrt select_v1 slice space_to_batch split
    square squared_difference switch top_k unpack var_handle
"""


def _has_channels_last(use: Use) -> bool:
    """Only its QLinear pools have a form for that."""
    layout = use.node.attrs.get("layout") or use.node.attrs.get("order")
    return layout == "NHWC" and not use.node.stored_on_codes


def _is_a_plugins(use: Use) -> bool:
    definition = current_registry().ops.get(use.node.op)
    return definition is not None and not definition.standard and not definition.spellings


ONNX_RUNTIME_RESTRICTIONS = (
    refuses(_NOT_WRITTEN, "the op cannot be written to an .onnx file"),
    refuses("", "images must have their channels first", _has_channels_last),
    refuses(
        "quantize cast",
        "there is no kernel that gives 4-bit or 6-bit floats",
        lambda use: use.y.type_name.startswith(("float4", "float6")),
    ),
    refuses("fake_quant_linear", "there is no kernel for QONNX's Quant"),
    refuses("", "there is no kernel for this op, unless your program brings one", _is_a_plugins),
    refuses(
        "conv2d depthwise_conv2d matmul",
        "a QLinear op does not multiply int8 inputs by uint8 weights",
        lambda use: (
            use.node.stored_on_codes
            and (use.x.type_name, [*use.data, use.weights][1].type_name) == ("int8", "uint8")
        ),
    ),
    refuses(
        "conv2d depthwise_conv2d transpose_conv2d average_pool2d",
        "the op has no float64 kernel",
        lambda use: use.x.type_name == "float64",
    ),
)
