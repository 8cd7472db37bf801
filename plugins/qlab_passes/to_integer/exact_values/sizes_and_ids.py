"""Sizes, indices and ids that are held in floats. Half a step off, they are simply wrong."""

from qlab import Graph, Node, constant_tensors, current_registry, inputs_by_role

# Their last output counts things. It is where ids begin that no input has brought.
_COUNTING_OPS = ("shape", "arg_max", "arg_min", "top_k", "range")


def sizes_and_ids(graph: Graph) -> set[str]:
    """Return the tensors that are computed from counts alone, or that end up as an index."""
    return _made_of_counts(graph) | _used_as_indices(graph)


def _made_of_counts(graph: Graph) -> set[str]:
    """Follow counts forward, for as long as nothing but constants and other counts is mixed in.

    A node that only moves them, such as a concatenation with some scores, carries them on too.
    """
    ops, constants, found = current_registry().ops, constant_tensors(graph), set[str]()
    for node in graph.order:
        varying = set(node.present_inputs) - constants
        if node.op in _COUNTING_OPS:
            found.add(node.outputs[-1])
        elif node.op in ops and (roles := inputs_by_role(node, graph.tensors)).data:
            holds_counts = any(tensor.name in found for tensor in roles.data)
            if holds_counts and (ops[node.op].only_moves or varying <= found):
                found.update(node.outputs)
    return found


def _used_as_indices(graph: Graph) -> set[str]:
    """Follow indices and settings backward, up to where they are measured.

    That is at a layer with weights, or where floats are compared or counted.
    """
    ops, found = current_registry().ops, set[str]()
    for node in reversed(graph.order):
        if node.op not in ops:
            continue
        for role in ("setting", "index"):
            found.update(node.inputs[at] for at in ops[node.op].positions(node, role))
        if not found.isdisjoint(node.outputs):
            if _measures(graph, node):
                found.difference_update(node.outputs)
            else:
                found.update(tensor.name for tensor in inputs_by_role(node, graph.tensors).data)
    return found


def _measures(graph: Graph, node: Node) -> bool:
    gives_truth = graph.tensors[node.outputs[0]].type_name == "bool"
    has_weights = node.op == "matmul" or inputs_by_role(node, graph.tensors).weights
    return node.op in _COUNTING_OPS or gives_truth or bool(has_weights)
