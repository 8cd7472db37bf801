"""Move a dequantization past a reshape or a transpose.

The mechanism comes from OpenVINO's low-precision transformations.
"""

from qlab import Decision, GraphView, Node, PatchBuilder, rule
from qlab_passes.low_precision import examples
from qlab_passes.low_precision.chain import dequantization_of
from qlab_passes.low_precision.moving import decide_move, op_on_raw_values
from qlab_passes.shared.lookups import RESHAPING_OPS


@rule(
    "move-dequantization-after-reshape",
    guarantee="bit-exact",
    ops=RESHAPING_OPS,
    example=examples.move_dequantization_after_reshape,
)
def move_dequantization_after_reshape(graph: GraphView, node: Node) -> Decision | None:
    """Let a reshape or a transpose move the codes, and dequantize afterwards.

        reshape(s (q - z)) = s (reshape(q) - z)

    It declines if there is more than one scale or zero point, since those would have to move too.
    """
    if (chain := dequantization_of(graph, node.inputs[0])) is None:
        return None

    def build(b: PatchBuilder) -> str:
        return chain.with_scalars().apply_to(b, op_on_raw_values(b, node, chain.source.name))

    return decide_move(graph, node, chain.check_per_tensor(), build)
