"""Noticing a float node that a runtime would fuse with the conversions around it."""

from collections.abc import Mapping

from qlab.graph import Graph, Node, Tensor
from qlab.records import Arithmetic, Method, OpDef

_FLOAT_ERROR = (
    "the runtime too computes a layer between a dequantize and a quantize in float, but sums in "
    "another order, which can tip a near tie by one code"
)


def fusing_caveat(
    graph: Graph, node: Node, ops: Mapping[str, OpDef], arithmetic: Arithmetic
) -> str | None:
    """Say that the runtime runs dequantize, this node and quantize as one integer op, if it does.

    qlab runs a graph as it is written. The integer op rounds in other places than the float one.
    A layer that the runtime leaves in float gets a milder caveat, and any other node none.
    """
    definition = ops[node.op]
    if not arithmetic.on_load or definition.converts or not definition.rounds:
        return None
    data, weights = (
        [_codes_behind(graph, node.inputs[at], ops) for at in definition.positions(node, role)]
        for role in ("data", "weights")
    )
    output = _codes_after(graph, node, ops)
    if not (output and data and all(data) and all(weights)):
        return None
    types = [each[0].type_name if each and each[0] else "" for each in (data, [output], weights)]
    rounding = arithmetic.rounding(node.op, *types)
    if rounding is None:
        return None
    codes = [*filter(None, data), output]
    is_left = arithmetic.fuses is not None and not arithmetic.fuses(graph, node, codes)
    # Codes in a number format are saved in a form that keeps their layer in float.
    is_left |= any(t and t.quant and (t.needs_decoding or t.quant.format) for t in data + weights)
    if is_left or rounding.method == Method.VIA_FLOAT:
        return _FLOAT_ERROR if weights else None
    advice = arithmetic.session_advice or f"first run the pipeline {arithmetic.on_load}"
    return (
        f"a default {arithmetic.name} session fuses dequantize, op and quantize into one integer "
        f"op. For its integers, {advice}"
    )


def _codes_behind(graph: Graph, name: str, ops: Mapping[str, OpDef]) -> Tensor | None:
    """Give the codes from which a float tensor is dequantized, if it is."""
    producer = graph.producer(name)
    if not (producer and producer.op in ops and ops[producer.op].converts):
        return None
    source = graph.tensors[producer.inputs[0]]
    return source if source.is_quantized and not graph.tensors[name].is_quantized else None


def _codes_after(graph: Graph, node: Node, ops: Mapping[str, OpDef]) -> Tensor | None:
    """Give the codes to which a node's float result is quantized, at once or after a clamp."""
    for _ in range(2):
        readers = graph.readers(node.outputs[0]) if node.outputs else ()
        if len(readers) != 1 or (definition := ops.get(readers[0].op)) is None:
            return None
        (node,) = readers
        if definition.converts:
            output = graph.tensors[node.outputs[0]]
            return output if output.is_quantized else None
        if not (definition.activation or definition.ties_quantization):
            return None
    return None
