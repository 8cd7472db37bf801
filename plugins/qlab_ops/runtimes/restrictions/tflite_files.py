"""What holds for every runtime that loads .tflite files."""

from dataclasses import replace

from qlab import Graph, Node, Tensor, current_registry
from qlab_ops.runtimes.restrictions.conditions import (
    Use,
    has_zero_point,
    is_per_channel,
    miscomputes,
    output_is_not,
    refuses,
    rescales,
    single,
)

LAYERS = "conv2d depthwise_conv2d fully_connected transpose_conv2d"

_NOT_IN_THE_FORMAT = """
    attention batch_norm branch clip concat_v1 conv_integer dynamic_quantize einsum erf expm1
    fake_quant fake_quant_linear gather_elements group_norm gru_sequence hard_sigmoid identity
    instance_norm is_inf is_nan late_onnx layer_norm log1p logical_xor lstm_sequence matmul_integer
    mish nonzero quantized_relu quantized_relu6 range reduce_l2 response_norm rms_norm rnn_sequence
    rotary_embedding running_sum scatter_elements scatter_slices signum softplus switch triangle
    trunc_mod
"""
_MOST_EQUAL_SCORES = 511  # the sum of their exponentials has 9 bits before the point


def is_unlisted(node: Node, listed: str) -> bool:
    """Tell whether a node is opaque or a plugin's, and its name in a file is not `listed`."""
    definition = current_registry().ops.get(node.op)
    if node.unsupported or (definition and definition.standard):
        return False
    spelling = definition.spellings.get("tflite") if definition else None
    name = spelling.name if spelling else node.op.removeprefix("tflite:")
    return name.lower() not in listed.lower().split()


def has_offset_weights(use: Use) -> bool:
    """Tell whether signed weights have a zero point, which only the plainest dense layer reads."""
    is_read = use.node.op == "fully_connected" and not is_per_channel(use.weights)
    is_signed = use.weights.type_name in ("int8", "int4")
    return use.x.is_quantized and is_signed and has_zero_point(use.weights) and not is_read


def is_blockwise(use: Use) -> bool:
    """Tell whether a node reads weights that a file has, or would have, as blockwise int4."""
    codes = use.x if use.node.op == "dequantize" else use.weights
    return "blockwise" in use.node.unsupported or _is_blockwise_int4(codes)


def _is_blockwise_int4(codes: Tensor) -> bool:
    params = codes.quant
    if not (params and params.blocks and codes.type_name in ("int2", "int3", "int4")):
        return False
    return len(codes.shape or ()) == 2 and bool((params.scales() >= 0).all())


def rounds_input_of_blocks(graph: Graph, node: Node) -> str | None:
    """Say that a float dense layer behind blockwise int4 will not stay in float, if it is one."""
    producer = graph.producer(node.inputs[1]) if node.op == "fully_connected" else None
    if not (producer and producer.op == "dequantize"):
        return None
    if not _is_blockwise_int4(graph.tensors[producer.inputs[0]]):
        return None
    return (
        "in a .tflite file a dense layer reads blocks of int4 itself, and XNNPACK then rounds its "
        "input to int8. For those values, save the model and load it again"
    )


def _copies_other_codes(use: Use) -> bool:
    definition = current_registry().ops.get(use.node.op)
    if use.node.op == "concat" and use.x.type_name == "uint8":  # this one does rescale
        return False
    return bool(definition and definition.ties_quantization and rescales(use, by_over=1))


TFLITE_FILES = (
    refuses(_NOT_IN_THE_FORMAT, "the .tflite format has no such op"),
    refuses(
        "",
        "images must have their channels last",
        lambda use: use.node.attrs.get("layout") == "NCHW",
    ),
    refuses(
        LAYERS,
        "uint8 weights must have a single scale",
        lambda use: use.weights.type_name == "uint8" and is_per_channel(use.weights),
    ),
    refuses(
        LAYERS,
        "a layer that takes codes must give codes",
        lambda use: use.x.is_quantized and use.y.type_name == "float32",
    ),
    refuses(
        "concat",
        "an int8 concat needs the output's scale and zero point on every input",
        lambda use: use.x.type_name == "int8" and rescales(use),
    ),
    refuses(
        "concat",
        "a concat has no fused activation",
        lambda use: use.node.attrs["activation"] != "none",
    ),
    refuses(
        "log_softmax",
        "log_softmax must give s=1/16, with the highest code for 0",
        lambda use: output_is_not(use, 1 / 16, 255 if use.y.type_name == "uint8" else 127),
    ),
    miscomputes(
        "",
        "the op works on codes as they are, and ignores that its output has other parameters",
        _copies_other_codes,
    ),
)

LONG_SOFTMAX = replace(
    refuses(
        "softmax",
        f"a softmax aborts if over {_MOST_EQUAL_SCORES} scores of one row are about equal",
        lambda use: (
            use.x.type_name in ("int8", "uint8")
            and single(use.x)
            and ((use.x.shape or (0,))[-1] or 0) > _MOST_EQUAL_SCORES
        ),
    ),
    always=False,
)
