"""Compute a node whose inputs are all constants, once and for all."""

from dataclasses import replace

from qlab import Check, Decision, Error, GraphView, Node, Patch, cut_out, rule, run


@rule("fold-constants", guarantee="bit-exact")
def fold_constants(graph: GraphView, node: Node) -> Decision | None:
    """Replace a node that reads only constants by its result."""
    inputs = [graph.tensors[name] for name in node.present_inputs]
    if not inputs or any(tensor.data is None or tensor.is_state for tensor in inputs):
        return None
    if node.op not in graph.ops or graph.ops[node.op].stateful:
        return None

    outputs = [graph.tensors[name] for name in node.outputs]
    action = "replace it by its result"
    try:
        result = run(cut_out(node, graph.tensors, graph.arithmetic))
    except Error as problem:
        check = Check("running it", f"a failure ({problem})", "==", "possible")
        return Decision(node, action, (check,))
    check = Check("the number of its inputs that vary", 0, "==", 0)
    constants = tuple(replace(tensor, data=result[tensor.name]) for tensor in outputs)
    return Decision(node, action, (check,), Patch(tensors=constants, remove=(node.name,)))
