"""Move a `dequantize` down, or a `quantize` up, past a node that only rearranges values."""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.qdq import examples
from qlab_passes.shared.lookups import RESHAPING_OPS, is_float, writer_of


@rule(
    "move-conversions-past-reshapes",
    guarantee="bit-exact",
    ops=RESHAPING_OPS,
    example=examples.move_conversions_past_reshapes,
)
def move_conversions_past_reshapes(graph: GraphView, node: Node) -> Decision | None:
    """Let a reshape or a transpose work on codes, by swapping it with a neighbouring conversion.

        dequantize -> reshape      becomes      reshape -> dequantize
        reshape -> quantize        becomes      quantize -> reshape

    The conversion then stands next to the op that computes, where `fold-quantized-nodes` looks for
    it. It declines codes with a scale per channel, since a reshape may move their channel axis.
    """
    x, y = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
    readers = graph.readers(y.name)
    if not is_float(x):
        return None
    if above := writer_of(graph, x.name, "dequantize"):
        codes = graph.tensors[above.inputs[0]]
        moved = replace(codes, name=graph.fresh_name("q"), shape=y.shape, data=None, origin={})
        nodes = (
            replace(node, inputs=(codes.name, *node.inputs[1:]), outputs=(moved.name,)),
            Node(graph.fresh_name("dequantize_"), "dequantize", (moved.name,), (y.name,)),
        )
    elif len(readers) == 1 and readers[0].op == "quantize" and not graph.is_output(y.name):
        codes = graph.tensors[readers[0].outputs[0]]
        moved = replace(codes, name=graph.fresh_name("q"), shape=x.shape, origin={})
        nodes = (
            replace(readers[0], inputs=(x.name,), outputs=(moved.name,)),
            replace(node, inputs=(moved.name, *node.inputs[1:]), outputs=(codes.name,)),
        )
    else:
        return None
    return Decision(node, "let it move codes", (_one_scale(codes),), Patch(nodes, (moved,)))


def _one_scale(codes: Tensor) -> Check:
    count = 0 if codes.quant is None else codes.quant.scales().size
    return Check("the number of scales", count, "==", 1)
