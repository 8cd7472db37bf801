"""Move a dequantization past an addition.

The mechanism comes from OpenVINO's low-precision transformations.
"""

import numpy as np

from qlab import Check, Decision, GraphView, Node, PatchBuilder, rule
from qlab_passes.low_precision import examples
from qlab_passes.low_precision.chain import Dequantization, dequantization_of
from qlab_passes.low_precision.moving import decide_move


@rule(
    "move-dequantization-after-add",
    guarantee="equal-over-reals",
    ops=["add"],
    example=examples.move_dequantization_after_add,
)
def move_dequantization_after_add(graph: GraphView, node: Node) -> Decision | None:
    """Take the first input's scale out of a sum, so that only the second input is rescaled.

        s1 (q1 - z1) + s2 (q2 - z2) = s1 (q1 + r (q2 - (z2 + z1 / r))),   where r = s2 / s1

    The add stays in float. It declines if a scale is 0, since it divides by both. An add with
    only one dequantized input is left alone.
    """
    first, second = (dequantization_of(graph, name) for name in node.inputs)
    if first is None or second is None:
        return None
    smallest = float(min(np.abs(chain.scale).min() for chain in (first, second)))
    checks = [Check("the smallest scale, without its sign", smallest, ">", 0)]

    def build(b: PatchBuilder) -> str:
        ratio = second.scale.astype(np.float64) / first.scale
        rest = Dequantization(second.source, second.zero_point + first.zero_point / ratio, ratio)
        total = b.op("add", first.as_floats(b), rest.apply_to(b, second.source.name))
        return str(b.op("mul", total, b.constant(first.scale)))

    return decide_move(graph, node, checks, build)
