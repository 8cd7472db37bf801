"""The nodes of which an audit can say nothing, and why."""

from qlab.graph import Graph, Node
from qlab.registry import current_registry
from qlab.runtime.queries import constant_tensors, inputs_by_role
from qlab.support.errors import Error


def unjudged_nodes(graph: Graph) -> dict[str, str]:
    """Give {node name: the reason, as a clause} for the nodes that the rules must pass over."""
    constants = constant_tensors(graph)
    reasons = {node.name: _reason(graph, node, constants) for node in graph.order}
    return {name: reason for name, reason in reasons.items() if reason}


def _reason(graph: Graph, node: Node, constants: set[str]) -> str:
    if (definition := current_registry().ops.get(node.op)) is None:
        return node.unsupported or "qlab does not know the op"
    try:
        definition.complete(node)
    except Error:
        return "the inputs or attributes do not fit the op"
    if any(graph.tensors[name].dtype is None for name in (*node.present_inputs, *node.outputs)):
        return "the types are not known"
    weights = inputs_by_role(node, graph.tensors).weights
    if any(each.is_quantized and each.name not in constants for each in weights):
        return "the weights are computed"
    return ""
