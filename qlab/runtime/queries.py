"""Questions about a graph whose answers turn on what its ops are."""

from collections.abc import Mapping
from typing import NamedTuple

from qlab.graph import Graph, Node, Tensor
from qlab.registry import current_registry
from qlab.runtime.planning import Planner


class InputsByRole(NamedTuple):
    """A node's data, weights and biases. A convolution has one of each, an add two of the first."""

    data: list[Tensor]
    weights: list[Tensor]
    bias: list[Tensor]


def inputs_by_role(node: Node, tensors: Mapping[str, Tensor]) -> InputsByRole:
    """Sort a node's inputs by the roles that its op gives them. An opaque node has none.

    Settings and indices are left out, as are optional inputs that are absent.
    """
    if (op := current_registry().ops.get(node.op)) is None:
        return InputsByRole([], [], [])
    positions = (op.positions(node, role) for role in InputsByRole._fields)
    return InputsByRole(*([tensors[node.inputs[at]] for at in each] for each in positions))


def encoded_weights(graph: Graph, node: Node) -> Tensor | None:
    """Return the stored codes of a layer's weights or of a gather's table, if they have a format.

    The node may read them through a conversion. Any other weights give None.
    """
    ops = current_registry().ops
    data, weights, _ = inputs_by_role(node, graph.tensors)
    own = ops.get(node.op)
    # A table is data to the op that looks it up, and so is a matrix to a plain product.
    others = data if own and (own.multiply_adds or own.positions(node, "index")) else []
    for tensor in weights[:1] or others:
        writer = graph.producer(tensor.name)
        op = ops.get(writer.op) if writer else None
        sources = writer.present_inputs if writer and op and op.converts else ()
        codes = graph.tensors[sources[0]] if sources else tensor
        if codes.data is not None and codes.data.size and codes.has_format:
            return codes
    return None


def constant_tensors(graph: Graph) -> set[str]:
    """Give the names of the constants, and of all that is computed from them alone.

    Dequantized weights are the usual case. What a stateful node gives is never among them.
    """
    ops = current_registry().ops
    stored = (tensor for tensor in graph.tensors.values() if tensor.data is not None)
    constants = {tensor.name for tensor in stored if not tensor.is_state} - set(graph.inputs)
    for node in graph.order:
        is_stateful = node.op in ops and ops[node.op].stateful
        if constants.issuperset(node.present_inputs) and not is_stateful:
            constants.update(node.outputs)
    return constants


def planned_floats(graph: Graph) -> dict[str, list[Node]]:
    """Give the nodes that `quantize` has left in float on purpose, under their reasons.

    A layer with integer weights is not among them, even if it gives floats. Files do not hold the
    reasons, so a model that was loaded has none.
    """
    by_reason: dict[str, list[Node]] = {}
    for node in graph.order:
        reason = next(
            filter(None, (graph.tensors[name].float_because for name in node.outputs)), ""
        )
        data, weights, _ = inputs_by_role(node, graph.tensors)
        if reason and not any(tensor.is_quantized for tensor in (*data, *weights)):
            by_reason.setdefault(reason, []).append(node)
    return by_reason


def computable_tensors(graph: Graph) -> list[str]:
    """Give the inputs, and then each numeric tensor that no opaque node stands in the way of."""
    planner, names, blocked = Planner(graph), list(graph.inputs), set[str]()
    for node in graph.order:
        if planner.knows(node) and blocked.isdisjoint(node.inputs):
            names += [name for name in node.outputs if graph.tensors[name].type_name != "object"]
        else:
            blocked.update(node.outputs)
    return names
