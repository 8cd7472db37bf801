"""Compute the `quantize` of a constant, as exporters leave one on float weights."""

from qlab import Decision, GraphView, Node, rule
from qlab_passes.qdq import examples
from qlab_passes.simplify.fold_constants import fold_constants


@rule(
    "quantize-constants",
    guarantee="bit-exact",
    ops=["quantize"],
    example=examples.quantize_constants,
)
def quantize_constants(graph: GraphView, node: Node) -> Decision | None:
    """Replace the `quantize` of a constant by its codes.

        float weights -> quantize -> dequantize      becomes      int8 weights -> dequantize

    This is `fold-constants` for `quantize` nodes only, so that the `dequantize` stays. It declines
    if running the node fails.
    """
    return fold_constants.rule(graph, node)
