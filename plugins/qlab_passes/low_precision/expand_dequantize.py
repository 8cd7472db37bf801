"""Write a `dequantize` node out as cast, sub and mul, so that other passes can move the parts."""

import numpy as np

from qlab import Check, Decision, GraphView, Node, PatchBuilder, rule
from qlab_passes.low_precision import examples
from qlab_passes.shared.checks import all_passed, either, failures, valid_quantization

# float32 holds these codes, and their distance from a zero point, exactly.
_EXACT_IN_FLOAT32 = ("int8", "uint8", "int16", "uint16", "int4", "uint4", "int2")


@rule(
    "expand-dequantize",
    guarantee="bit-exact",
    ops=["dequantize"],
    example=examples.expand_dequantize,
)
def expand_dequantize(graph: GraphView, node: Node) -> Decision:
    """Turn `dequantize` into cast, sub and mul. A zero point of 0 needs no sub.

        dequantize(q)      becomes      (cast(q) - z) * s

    It declines codes that float32 cannot hold exactly, such as int32, and codes without a valid
    scale and zero point. Scales per channel also need an input whose rank is known.
    """
    codes = graph.tensors[node.inputs[0]]
    params = codes.quant
    action = "expand it into a chain"
    checks = [Check("the input's type", codes.type_name, "in", _EXACT_IN_FLOAT32)]
    checks += failures(valid_quantization("the input's quantization", codes))
    if params and params.per_channel:
        checks += failures(either("the input's rank", codes.shape is not None, "known", "unknown"))
    if params is None or not all_passed(checks):
        return Decision(node, action, tuple(checks))

    rank = len(codes.shape or ())
    b = PatchBuilder(graph)
    x = b.op("cast", codes.name, to="float32")
    if np.any(params.zero_point):
        x = b.op("sub", x, b.constant(params.zero_points(rank), dtype="float32"))
    x = b.op("mul", x, b.constant(params.scales(rank)))
    return Decision(node, action, tuple(checks), b.replace(node, x))
