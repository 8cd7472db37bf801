"""Bringing two transformers into one form, so that their layers can be matched.

Quantizing joins a normalization's nodes into one, and a file spreads an integer layer over several.
Other models are left as they are.
"""

from collections import Counter
from dataclasses import replace

from qlab.graph import Graph, Node
from qlab.rewrite import transform

# The pass that makes each op out of smaller ones.
_RECOGNIZERS = {
    **dict.fromkeys(("layer_norm", "rms_norm"), "recognize-normalization"),
    "attention": "recognize-attention",
    "gelu": "recognize-gelu",
}
_ON_LAYERS = ("recognize-linear", "fold-integer-sums")


def in_common_form(float_graph: Graph, graph: Graph) -> tuple[Graph, Graph]:
    """Give both models, with every kind of part joined that one of them has joined more often."""
    theirs, ours = (Counter(node.op for node in each.nodes) for each in (float_graph, graph))
    passes = {name: None for op, name in _RECOGNIZERS.items() if theirs[op] != ours[op]}
    has_parts = any(ours[op] for op in _RECOGNIZERS if op != "gelu")
    if not (passes or has_parts or ours["matmul_integer"] or ours["conv_integer"]):
        return float_graph, graph
    float_graph = transform(float_graph, "fold-constants").graph
    first, second = (
        _with_narrow_masks(transform(each, *passes, *_ON_LAYERS).graph)
        for each in (float_graph, graph)
    )
    return first, second


def _with_narrow_masks(graph: Graph) -> Graph:
    """Let each attention read its mask before a file has repeated it for every query."""

    def narrowed(node: Node) -> Node:
        mask = node.inputs[3] if node.op == "attention" and len(node.inputs) > 3 else ""
        writer = graph.producer(mask)
        if writer is None or writer.op != "broadcast_to":
            return node
        if (graph.tensors[writer.inputs[0]].shape or (1,))[-1] == 1:  # repeated for the keys too
            return node
        return narrowed(
            replace(node, inputs=(*node.inputs[:3], writer.inputs[0], *node.inputs[4:]))
        )

    narrow = replace(graph, nodes=tuple(map(narrowed, graph.nodes)))
    return graph if narrow == graph else transform(narrow, "remove-unused-nodes").graph
