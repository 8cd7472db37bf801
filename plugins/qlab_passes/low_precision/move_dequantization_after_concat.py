"""Move a dequantization past a concatenation.

The mechanism comes from OpenVINO's low-precision transformations.
"""

import numpy as np

from qlab import Array, Check, Decision, GraphView, Node, PatchBuilder, rule
from qlab_passes.low_precision import examples
from qlab_passes.low_precision.chain import Dequantization, dequantization_of
from qlab_passes.low_precision.moving import decide_move, op_on_raw_values


@rule(
    "move-dequantization-after-concat",
    guarantee="bit-exact",
    ops=["concat"],
    example=examples.move_dequantization_after_concat,
)
def move_dequantization_after_concat(graph: GraphView, node: Node) -> Decision | None:
    """Concatenate the codes, and dequantize afterwards with scales per channel.

        concat(s1 (q1 - z1), s2 (q2 - z2)) = [s1, s2] (concat(q1, q2) - [z1, z2])

    Each scale and zero point is repeated for its input's length along the axis. It declines if an
    input is not dequantized, the codes differ in type, a length along the axis is unknown, or a
    scale or zero point varies along another axis.
    """
    chains = [chain for name in node.inputs if (chain := dequantization_of(graph, name))]
    if not chains:
        return None
    shapes = [graph.tensors[name].shape or (None,) for name in node.inputs]
    rank = len(shapes[0])
    axis = node.attrs.get("axis", 0) % rank
    lengths = [shape[axis] if len(shape) == rank else None for shape in shapes]
    types = {chain.source.type_name for chain in chains}
    others = len(node.inputs) - len(chains)
    checks = [
        Check("the number of inputs that are not dequantized", others, "==", 0),
        Check("the number of types of codes", len(types), "==", 1),
        Check("the number of unknown lengths", lengths.count(None), "==", 0),
        *dict.fromkeys(chain.check_per_channel(axis, rank) for chain in chains),
    ]

    def joined(numbers: list[Array]) -> Array:
        """Return the inputs' numbers, one for each index along the axis, shaped to broadcast."""
        pairs = zip(numbers, lengths, strict=True)
        parts = [np.broadcast_to(each.ravel(), length or 0) for each, length in pairs]
        return np.expand_dims(np.concatenate(parts), tuple(range(1, rank - axis)))

    def build(b: PatchBuilder) -> str:
        zero_points = joined([chain.zero_point for chain in chains])
        whole = Dequantization(
            chains[0].source, zero_points, joined([chain.scale for chain in chains])
        )
        return whole.apply_to(
            b, op_on_raw_values(b, node, *(chain.source.name for chain in chains))
        )

    return decide_move(graph, node, checks, build)
