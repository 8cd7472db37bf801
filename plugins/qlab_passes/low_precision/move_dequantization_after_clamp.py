"""Move a dequantization past a clip, a ReLU6 or another clamp with two bounds.

The mechanism comes from OpenVINO's low-precision transformations.
"""

import numpy as np

from qlab import Check, Decision, GraphView, Node, PatchBuilder, rule
from qlab.quant import ACTIVATION_BOUNDS
from qlab_passes.low_precision import examples
from qlab_passes.low_precision.chain import dequantization_of
from qlab_passes.low_precision.moving import decide_move
from qlab_passes.shared.checks import either
from qlab_passes.shared.lookups import clip_bounds

_CLAMPS = ("clip", *(name for name in ACTIVATION_BOUNDS if name not in ("none", "relu")))


@rule(
    "move-dequantization-after-clamp",
    guarantee="equal-over-reals",
    ops=_CLAMPS,
    example=examples.move_dequantization_after_clamp,
)
def move_dequantization_after_clamp(graph: GraphView, node: Node) -> Decision | None:
    """Clamp the codes, with the bounds converted to codes, and dequantize afterwards.

        clip(s (q - z), low, high) = s (clip(q, low / s + z, high / s + z) - z)

    OpenVINO cuts the new bounds to whole codes, which changes the result. Here they stay floats,
    and the clip runs on the codes cast to float. A ReLU6 is a clip to [0, 6]. It declines if:

    - there is more than one scale or zero point, since a clip has one pair of bounds;
    - a bound is computed, or is not a single number;
    - the scale is not positive: a negative one would swap the bounds, and 0 cannot divide them.
    """
    if (chain := dequantization_of(graph, node.inputs[0])) is None:
        return None
    bounds = clip_bounds(graph, node) if node.op == "clip" else ACTIVATION_BOUNDS[node.op]
    checks = [
        *chain.check_per_tensor(),
        either("each bound", bounds, "one constant", "more"),
        Check("the smallest scale", float(chain.scale.min()), ">", 0),
    ]

    def build(b: PatchBuilder) -> str:
        scalars = chain.with_scalars()
        raw_bounds = np.array(bounds) / scalars.scale + scalars.zero_point
        ends = [b.constant(np.float32(end)) for end in raw_bounds]
        return scalars.apply_to(b, b.op("clip", scalars.as_floats(b), *ends), is_float=True)

    return decide_move(graph, node, checks, build)
