"""Reading nodes and tensors in a graph that may be broken. What cannot be read is left out."""

from collections.abc import Iterator

import numpy as np

from qlab import (
    Arithmetic,
    Error,
    Graph,
    Method,
    Node,
    OpDef,
    Plan,
    QuantParams,
    Tensor,
    current_registry,
    inputs_by_role,
    plan,
)
from qlab.quant import ACTIVATION_BOUNDS, Clamp, activation_clamp


def definition_of(node: Node) -> OpDef | None:
    """Return a node's op definition, unless the node is opaque or does not fit it."""
    definition = current_registry().ops.get(node.op)
    try:
        return definition if definition and definition.complete(node).outputs else None
    except Error:
        return None


def defined_nodes(graph: Graph) -> Iterator[tuple[Node, OpDef]]:
    """Yield each node that has a definition and an output, producers before their readers."""
    for node in graph.order:
        if definition := definition_of(node):
            yield node, definition


def output_of(graph: Graph, node: Node) -> Tensor:
    """Return a node's first output."""
    return graph.tensors[node.outputs[0]]


def converts(node: Node) -> bool:
    """Tell whether a node gives the same real values in another form, as `quantize` does."""
    op = current_registry().ops.get(node.op)
    return bool(op and op.converts and node.present_inputs and definition_of(node))


def before_conversion(graph: Graph, tensor: Tensor) -> Tensor | None:
    """Return the tensor that this one was converted from, if it was."""
    producer = graph.producer(tensor.name)
    return graph.tensors[producer.inputs[0]] if producer and converts(producer) else None


def valid_params(tensor: Tensor) -> QuantParams | None:
    """Return the parameters of a tensor of plain integer codes, unless they are unusable."""
    is_plain = tensor.is_quantized and not tensor.needs_decoding
    return tensor.quant if is_plain and not tensor.quant_fault else None


def single_scale(tensor: Tensor) -> float | None:
    """Return the scale of a tensor that has exactly one, and a usable one."""
    params = valid_params(tensor)
    return float(params.scales()) if params and not params.per_channel else None


def same_codes(first: Tensor, second: Tensor) -> bool:
    """Tell whether each code means the same in both tensors."""
    return first.type_name == second.type_name and first.quant == second.quant


def plan_of(graph: Graph, node: Node) -> Plan | None:
    """Return a node's plan, if a kernel can run it."""
    try:
        with np.errstate(all="ignore"):  # absurd scales may overflow while a kernel prepares
            return plan(graph, node)
    except Error:
        return None


def runtime_of(graph: Graph) -> Arithmetic | None:
    """Return the arithmetic of the runtime that a graph was made for, if it is registered."""
    return current_registry().arithmetics.get(graph.arithmetic)


def runs_in_float(graph: Graph, node: Node) -> bool:
    """Tell whether the runtime dequantizes a node's codes, and has no integer sum for it."""
    runtime, inputs = runtime_of(graph), inputs_by_role(node, graph.tensors)
    sides = (inputs.data, [output_of(graph, node)], inputs.weights)
    types = [side[0].type_name if side else "" for side in sides]
    rounding = runtime.rounding(node.op, *types) if runtime else None
    return rounding is not None and rounding.method == Method.VIA_FLOAT


def clamp_of(graph: Graph, node: Node, definition: OpDef) -> Clamp | None:
    """Return the codes that a node's activation lets through, if it has one and gives codes."""
    output = output_of(graph, node)
    activation = definition.activation_of(node)
    params = valid_params(output)
    if params is None or activation == "none" or activation not in ACTIVATION_BOUNDS:
        return None
    if (planned := plan_of(graph, node)) and planned.clamp:
        return planned.clamp
    # A node that cannot be planned, say for an unknown shape, still has its bounds.
    return activation_clamp(activation, params, output.type_name)
