"""Let the user choose a range."""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, Patch, rule
from qlab_passes.edits import Span, checked_span, is_float


@rule("set-ranges", guarantee="bit-exact")
def set_ranges(
    graph: GraphView, node: Node, *, output_range: Span | None = None
) -> Decision | None:
    """Give a node's float output the range `output_range`, whatever was observed."""
    if output_range is None or not node.outputs:
        return None
    output, (low, high) = graph.tensors[node.outputs[0]], checked_span(output_range)
    if not is_float(output) or output.real_range == (low, high):
        return None
    is_fixed = node.op in graph.ops and graph.ops[node.op].fixed_range
    check = Check("the op's range", "fixed" if is_fixed else "free", "==", "free")
    patch = Patch(tensors=(replace(output, real_range=(low, high)),))
    return Decision(node, f"give its output the range [{low:.6g}, {high:.6g}]", (check,), patch)
