"""Make the graph's inputs and outputs, its edges, integer tensors."""

from dataclasses import replace

from qlab import Decision, GraphView, Node, Patch, rule
from qlab_passes.shared.checks import only_reader
from qlab_passes.shared.edits import bypass, with_inputs
from qlab_passes.shared.lookups import is_float
from qlab_passes.to_integer import examples


@rule(
    "make-edges-integer",
    guarantee="equal-over-reals",
    ops=["quantize", "dequantize"],
    example=examples.make_edges_integer,
)
def make_edges_integer(
    graph: GraphView, node: Node, *, float_edges: bool = False
) -> Decision | None:
    """Remove a `quantize` after a graph input, and a `dequantize` before a graph output.

        float x -> quantize -> ... -> dequantize -> float y
        becomes      int8 x -> ... -> int8 y

    x and y keep their names, and `qlab.run` still takes real values. It declines an input that
    something else reads as float. An output that a node reads is left alone, as is an edge that is
    meant to stay float. With `float_edges` all of them are.
    """
    if float_edges:
        return None
    source, target = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
    if node.op == "dequantize":
        is_last = graph.is_output(target.name) and not graph.readers(target.name)
        if not (is_last and source.is_quantized) or target.float_because:
            return None
        return Decision(node, "let the graph give codes", (), bypass(graph, node, source))

    is_input = graph.producer(source.name) is None and source.data is None and not source.is_state
    if not (is_input and is_float(source)) or source.float_because or graph.is_output(target.name):
        return None
    readers = tuple(
        with_inputs(each, {target.name: source.name}) for each in graph.readers(target.name)
    )
    patch = Patch(readers, (replace(target, name=source.name, origin=source.origin),), (node.name,))
    return Decision(node, "let the graph take codes", (only_reader(graph, source.name),), patch)
