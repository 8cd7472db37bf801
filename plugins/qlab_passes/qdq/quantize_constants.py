"""Compute the `quantize` of a constant, as exporters leave one on float weights."""

from qlab import Decision, GraphView, Node, rule
from qlab_passes.simplify.fold_constants import fold_constants


@rule("quantize-constants", guarantee="bit-exact", ops=["quantize"])
def quantize_constants(graph: GraphView, node: Node) -> Decision | None:
    """Replace the `quantize` of a constant by its codes. The `dequantize` behind it stays."""
    return fold_constants.rule(graph, node)
