"""Remove a node that nothing needs."""

from qlab import Check, Decision, GraphView, Node, Patch, rule
from qlab_passes.simplify import examples


@rule("remove-unused-nodes", guarantee="bit-exact", example=examples.remove_unused_nodes)
def remove_unused_nodes(graph: GraphView, node: Node) -> Decision | None:
    """Remove a node whose outputs nothing reads, and which are no outputs of the graph.

        x -> dequantize -> (no reader)      becomes      x

    It declines an opaque or a stateful node, which may do more than write its outputs.
    """
    if not node.outputs or any(graph.readers(n) or graph.is_output(n) for n in node.outputs):
        return None
    kind = "opaque"
    if definition := graph.ops.get(node.op):
        kind = "stateful" if definition.stateful else "pure"
    checks = (Check("its op", kind, "==", "pure"),)
    return Decision(node, "remove it, as nothing reads it", checks, Patch(remove=(node.name,)))
