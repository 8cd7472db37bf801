"""Remove a node that nothing needs."""

from qlab import Check, Decision, GraphView, Node, Patch, rule


@rule("remove-unused-nodes", guarantee="bit-exact")
def remove_unused_nodes(graph: GraphView, node: Node) -> Decision | None:
    """Remove a node whose outputs nothing reads."""
    if not node.outputs or any(graph.readers(n) or graph.is_output(n) for n in node.outputs):
        return None
    # An opaque or stateful node may do more than write its outputs.
    kind = "opaque"
    if definition := graph.ops.get(node.op):
        kind = "stateful" if definition.stateful else "pure"
    checks = (Check("the number of its readers", 0, "==", 0), Check("its op", kind, "==", "pure"))
    return Decision(node, "remove it", checks, Patch(remove=(node.name,)))
