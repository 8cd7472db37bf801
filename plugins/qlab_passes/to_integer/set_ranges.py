"""Let the user choose a range."""

from dataclasses import replace

from qlab import Decision, GraphView, Node, Patch, rule
from qlab_passes.shared.lookups import is_float
from qlab_passes.shared.ranges import Span, checked_span, range_is_free, range_text
from qlab_passes.to_integer import examples


@rule("set-ranges", guarantee="bit-exact", example=examples.set_ranges)
def set_ranges(
    graph: GraphView, node: Node, *, output_range: Span | None = None
) -> Decision | None:
    """Give a node's float output the range `output_range`, whatever was observed.

        observed [-3.1, 9.7], with output_range=(0, 6)      becomes      [0, 6]

    It declines if an op dictates the range, as a softmax does. An output that is not float is left
    alone: `change-range` is for those.
    """
    if output_range is None or not node.outputs:
        return None
    span = checked_span(output_range)
    output = graph.tensors[node.outputs[0]]
    if not is_float(output) or output.real_range == span:
        return None
    action = f"give its output the range {range_text(span)}"
    patch = Patch(tensors=(replace(output, real_range=span),))
    return Decision(node, action, (range_is_free(graph, output),), patch)
