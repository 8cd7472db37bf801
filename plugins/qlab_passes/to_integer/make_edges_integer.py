"""Let the graph itself take and give codes."""

from dataclasses import replace

from qlab import Decision, GraphView, Node, Patch, rule
from qlab_passes.shared.checks import only_reader
from qlab_passes.shared.edits import bypass, reading
from qlab_passes.shared.lookups import is_float


@rule("make-edges-integer", guarantee="equal-over-reals", ops=["quantize", "dequantize"])
def make_edges_integer(
    graph: GraphView, node: Node, *, float_edges: bool = False
) -> Decision | None:
    """Remove a `quantize` behind an input, and a `dequantize` in front of an output.

    The input and the output keep their names and become codes. `qlab.run` still takes real values.
    With `float_edges` they stay as they are.
    """
    if float_edges:
        return None
    source, target = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
    if node.op == "dequantize":
        if not (graph.is_output(target.name) and source.is_quantized) or graph.readers(target.name):
            return None
        return Decision(node, "let the graph give codes", (), bypass(graph, node, source))

    is_input = graph.producer(source.name) is None and source.data is None and not source.is_state
    if not (is_input and is_float(source)) or graph.is_output(target.name):
        return None
    readers = tuple(
        reading(each, {target.name: source.name}) for each in graph.readers(target.name)
    )
    patch = Patch(readers, (replace(target, name=source.name, origin=source.origin),), (node.name,))
    return Decision(node, "let the graph take codes", (only_reader(graph, source.name),), patch)
