"""Which number formats a .tflite file holds, and the form that LiteRT needs each in.

plain integers behind a dequantize    as they are, in the next wider type that the file has
int4 blocks behind a dequantize       inside the dense layer, since DEQUANTIZE takes no blocks
anything else                         refused
"""

from dataclasses import replace

import numpy as np

from qlab import Decision, Error, Graph, GraphView, Node, PatchBuilder, Tensor, rule, transform
from qlab.quant import grid_of
from qlab_tflite.blocks import block_params, is_as_read

_XNNPACK_BLOCK = 32  # it takes multiples of this
_WHAT_IT_HOLDS = (
    "It holds int2 to int8 and uint2 to uint8 with a scale per tensor or channel, as in "
    "'int8_channel', and int16_tensor. A dense layer can also have int4_block32, int4_block64 or "
    "another multiple of 32. Quantize the model with one of those, or give this layer one in "
    "overrides=. An .onnx file holds more."
)


def is_only_dequantized(graph: Graph, tensor: Tensor) -> bool:
    """Tell whether a tensor is a constant on whose codes nothing computes."""
    is_inner_constant = tensor.data is not None and tensor.name not in graph.outputs
    return is_inner_constant and all(n.op == "dequantize" for n in graph.readers(tensor.name))


def check_number_formats(graph: Graph) -> None:
    """Raise for the first tensor whose number format the file cannot hold."""
    for tensor in graph.tensors.values():
        if tensor.is_quantized and (obstacle := _obstacle(graph, tensor)):
            name = tensor.quant.format.name if tensor.quant and tensor.quant.format else ""
            raise Error(
                f"A .tflite file cannot hold {name or tensor.format_name}, the number format of "
                f"{tensor.name!r}: {obstacle}. {_WHAT_IT_HOLDS}"
            )


def _obstacle(graph: Graph, tensor: Tensor) -> str | None:
    """Say, as a clause, why the file cannot hold a tensor of codes."""
    params = tensor.quant
    assert params
    if params.table:
        return "it has no look-up tables"
    if tensor.dtype is not None and tensor.dtype.kind not in "iu":
        return "LiteRT has no kernels for small floats"
    if params.blocks:
        return _obstacle_to_blocks(graph, tensor)
    is_wide = tensor.dtype is not None and tensor.dtype.itemsize > 1
    if params.format and is_wide and (params.per_channel or tensor.dtype == np.uint16):
        return "codes of more than 8 bits must be signed, and have one scale"
    return None


def _obstacle_to_blocks(graph: Graph, tensor: Tensor) -> str | None:
    params = tensor.quant
    assert params
    assert params.blocks
    if is_as_read(tensor) and all(n.op != "dequantize" for n in graph.readers(tensor.name)):
        return None
    if tensor.type_name not in ("int2", "int3", "int4") or params.offset is not None:
        return "its blocks are of signed codes with 4 bits at most"
    if params.zero_points().any():
        return "its blocks have no zero points"
    if tensor.data is None or not _is_only_dense_weights(graph, tensor):
        return "only the weights of a dense layer can have blocks"
    if fault := tensor.quant_fault:
        return fault
    (height, width), order = params.blocks.shape, params.blocks.axis_order(tensor.data.ndim)
    if (height, order, len(params.blocks.along)) != (1, [0, 1], 1) or (width or 1) % _XNNPACK_BLOCK:
        return f"XNNPACK takes blocks of a multiple of {_XNNPACK_BLOCK} inputs of one output"
    if (params.scales() < 0).any():
        return "XNNPACK takes no negative scale"
    with np.errstate(over="ignore"):
        is_exact = np.array_equal(params.scales().astype(np.float16), params.scales())
    return None if is_exact else "the scales of its blocks are float16"


def _is_only_dense_weights(graph: Graph, tensor: Tensor) -> bool:
    """Tell whether only dense layers read a tensor, as their weights, dequantized or not."""
    readers = graph.readers(tensor.name)
    names = [tensor.name, *(node.outputs[0] for node in readers if node.op == "dequantize")]
    return not set(names) & set(graph.outputs) and all(
        (node.op == "dequantize" and name == tensor.name)
        or (node.op == "fully_connected" and name not in (node.inputs[0], *node.inputs[2:]))
        for name in names
        for node in graph.readers(name)
    )


def in_forms_of_the_file(graph: Graph) -> Graph:
    """Give a graph that has passed `check_number_formats` in the forms that LiteRT runs."""
    widened = {
        name: replace(tensor, bits=4 if tensor.bits < 4 else None)
        for name, tensor in graph.tensors.items()
        if tensor.bits and tensor.type_name not in ("int2", "int4", "uint4")
        if tensor.is_quantized and is_only_dequantized(graph, tensor)
    }
    return transform(replace(graph, tensors={**graph.tensors, **widened}), _blocks_in_dense).graph


@rule("blocks-in-dense", guarantee="lossy", ops=["fully_connected"])
def _blocks_in_dense(graph: GraphView, node: Node) -> Decision | None:
    """Let a dense layer read whole blocks of int4 itself. XNNPACK then rounds its input to int8."""
    x, weights, bias = graph.ops[node.op].complete(node).inputs
    producer = graph.producer(weights)
    is_direct = producer is None or producer.op != "dequantize"
    source = graph.tensors[producer.inputs[0] if producer and not is_direct else weights]
    params, codes = source.quant, source.data
    if not (params and params.blocks) or codes is None or (is_direct and _is_ready(source)):
        return None
    b, width, depth = PatchBuilder(graph), params.blocks.shape[1] or 1, codes.shape[1]
    missing = -depth % width
    if missing:  # the last block is filled up, and meets zeros
        x = _with_longer_rows(b, graph.tensors[x], depth, missing)
    # XNNPACK takes no scale of 0, so such a block gets codes of 0.
    is_zero = params.blocks.spread(params.scales() == 0, codes.shape)
    codes = np.pad(np.where(is_zero, 0, codes), ((0, 0), (0, missing)))
    scales = np.where(params.scales() == 0, 1, params.scales())[:, : codes.shape[1] // width]
    new = b.constant(codes, dtype="int4", quant=block_params(scales.astype(np.float16), width))
    output = b.op(node.op, x, new, bias, **{**node.attrs, "asymmetric_inputs": True})
    return Decision(node, "let it read the blocks", (), b.replace(node, output))


def _is_ready(weights: Tensor) -> bool:
    """Tell whether blockwise weights can go into the file as they are."""
    params, shape = weights.quant, tuple(size or 0 for size in weights.shape or ())
    assert params
    assert params.blocks
    is_whole = params.blocks.group == 1 and params.blocks.divide(shape)
    is_taken = is_whole and grid_of(weights.type_name).bits == 4 and params.scales().all()
    return is_as_read(weights) or bool(is_taken)


def _with_longer_rows(b: PatchBuilder, x: Tensor, depth: int, missing: int) -> str:
    """Add zeros behind each row of `depth` values in a dense layer's input."""
    rows, rank = x.name, len(x.shape or ())
    if not x.shape or x.shape[-1] != depth:
        rows, rank = b.op("reshape", rows, b.constant([-1, depth])), 2
    return str(b.op("pad", rows, b.constant([*[[0, 0]] * (rank - 1), [0, missing]])))
