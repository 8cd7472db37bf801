"""Move a dequantization past a max pool or an average pool.

The mechanism comes from OpenVINO's low-precision transformations.
"""

import numpy as np

from qlab import Check, Decision, GraphView, Node, PatchBuilder, rule
from qlab_passes.low_precision import examples
from qlab_passes.low_precision.chain import dequantization_of
from qlab_passes.low_precision.moving import decide_move, op_on_raw_values


@rule(
    "move-dequantization-after-pool",
    guarantee="equal-over-reals",
    ops=["max_pool2d", "average_pool2d"],
    example=examples.move_dequantization_after_pool,
)
def move_dequantization_after_pool(graph: GraphView, node: Node) -> Decision | None:
    """Pool the codes, and dequantize afterwards.

        max(s (q - z)) = s (max(q) - z)        mean(s (q - z)) = s (mean(q) - z)

    A max pool then runs on integers. An average pool runs on the codes cast to float, so that it
    does not round. It declines if:

    - the scale or the zero point varies within a channel, and so within a window;
    - a max pool has a negative scale, which makes the largest code the smallest value;
    - an average pool counts its padding and z is not 0: the padded zeros would have to be z.
    """
    if (chain := dequantization_of(graph, node.inputs[0])) is None:
        return None
    is_1d = len(graph.tensors[node.inputs[0]].shape or ()) == 3
    axis = 1 if node.attrs.get("layout") == "NCHW" else 3
    checks = [chain.check_per_channel(axis, rank=3 if is_1d else 4)]
    if node.op == "max_pool2d":
        checks.append(Check("the smallest scale", float(chain.scale.min()), ">=", 0))
    elif node.attrs.get("counts_padding"):  # padding is 0, and would have to be the zero point
        largest = float(np.abs(chain.zero_point).max())
        checks.append(Check("the largest zero point", largest, "==", 0))

    def build(b: PatchBuilder) -> str:
        if node.op == "max_pool2d":
            return chain.apply_to(b, op_on_raw_values(b, node, chain.source.name))
        return chain.apply_to(b, op_on_raw_values(b, node, chain.as_floats(b)), is_float=True)

    return decide_move(graph, node, checks, build)
