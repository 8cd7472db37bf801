"""Compute a node whose inputs are all constants, once and for all."""

from dataclasses import replace

from qlab import Decision, GraphView, Node, Patch, cut_out, rule, run
from qlab_passes.shared.checks import attempt
from qlab_passes.simplify import examples


@rule("fold-constants", guarantee="bit-exact", example=examples.fold_constants)
def fold_constants(graph: GraphView, node: Node) -> Decision | None:
    """Replace a node that reads only constants by its result.

        add(2, 3) -> mul(x, .)      becomes      mul(x, 5)

    It declines if running the node fails. Opaque nodes, and nodes with state, are left alone.
    """
    inputs = [graph.tensors[name] for name in node.present_inputs]
    if not inputs or any(tensor.data is None or tensor.is_state for tensor in inputs):
        return None
    if node.op not in graph.ops or graph.ops[node.op].stateful:
        return None

    action = "compute it once, from its constant inputs"
    result, runs = attempt(
        "running it", lambda: run(cut_out(node, graph.tensors, graph.arithmetic))
    )
    if result is None:
        return Decision(node, action, (runs,))
    constants = tuple(replace(graph.tensors[name], data=result[name]) for name in node.outputs)
    return Decision(node, action, (runs,), Patch(tensors=constants, remove=(node.name,)))
