"""Let a convolution or a matrix product multiply the codes themselves.

The mechanism comes from OpenVINO's low-precision transformations, which leaves the zero points in
front. Here the integer op absorbs them.
"""

from typing import Any

import numpy as np

from qlab import Check, Decision, GraphView, Node, PatchBuilder, rule
from qlab.quant import code_range
from qlab_passes.low_precision import examples
from qlab_passes.low_precision.chain import Dequantization, dequantization_of
from qlab_passes.shared.checks import all_passed, either, failures
from qlab_passes.shared.lookups import fused_activation

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d")


@rule(
    "move-dequantization-after-layer",
    guarantee="equal-over-reals",
    ops=[*_CONVOLUTIONS, "fully_connected", "matmul"],
    example=examples.move_dequantization_after_layer,
)
def move_dequantization_after_layer(graph: GraphView, node: Node) -> Decision | None:
    """Let a layer multiply the codes in integers, and apply both scales to its sums.

        sum(s_x (q_x - z_x) * s_w (q_w - z_w)) = s_x s_w * sum((q_x - z_x) (q_w - z_w))

    The sum on the right is an int32. The bias and the activation follow in float. It declines if:

    - only one of the input and the weights is dequantized, or the weights' rank is unknown;
    - the input has several scales or zero points, or the weights have several within one output
      channel: a factor can leave a sum only if all terms share it;
    - the codes are not int8 or uint8, or a zero point is not one of them;
    - depthwise weights in TFLite's layout are computed, and so cannot be rearranged.
    """
    definition = graph.ops[node.op]
    node = definition.complete(node)
    x, weights = (dequantization_of(graph, name) for name in node.inputs[:2])
    if x is None and weights is None:
        return None
    action = "multiply the codes"
    if x is None or weights is None:
        count = sum(each is not None for each in (x, weights))
        return Decision(
            node, action, (Check("the number of its inputs with codes", count, "==", 2),)
        )
    shape = weights.source.shape
    if unmet := failures(either("the weights' rank", shape is not None, "known", "unknown")):
        return Decision(node, action, tuple(unmet))

    rank = len(shape or ())
    if node.op == "matmul":
        axis = rank - 2 if node.attrs["transpose_b"] else rank - 1
    else:
        axis = definition.channel_axis(node)
    checks = [*x.check_per_tensor(), weights.check_per_channel(axis, rank)]
    checks += [*_eight_bit_checks(x), *_eight_bit_checks(weights)]
    if node.op == "depthwise_conv2d" and axis:
        is_constant = weights.source.data is not None
        checks.append(either("the weights", is_constant, "constant", "computed"))
    if not all_passed(checks):
        return Decision(node, action, tuple(checks))

    b = PatchBuilder(graph)
    sums = _integer_sums(b, node, x.with_scalars(), weights, axis)
    channel_shape = (-1, *[1] * (rank - 2)) if node.attrs.get("layout") == "NCHW" else (-1,)
    scales = (x.with_scalars().scale * weights.scale).reshape(channel_shape)
    result = b.op("mul", b.op("cast", sums, to="float32"), b.constant(scales))
    if node.op != "matmul" and node.inputs[2]:
        result = b.op("add", result, b.op("reshape", node.inputs[2], b.constant(channel_shape)))
    if (activation := fused_activation(node)) != "none":
        result = b.op(activation, result)
    return Decision(node, action, tuple(checks), b.replace(node, result))


def _eight_bit_checks(chain: Dequantization) -> list[Check]:
    """Check that the codes have 8 bits, and that each zero point is exactly such a code."""
    checks = [Check("the codes' type", chain.source.type_name, "in", ("int8", "uint8"))]
    if checks[0].passed:
        nearest = np.clip(np.rint(chain.zero_point), *code_range(chain.source.type_name))
        distance = float(np.abs(chain.zero_point - nearest).max())
        checks.append(Check("the zero point's distance from a code", distance, "==", 0))
    return checks


def _integer_sums(
    b: PatchBuilder, node: Node, x: Dequantization, weights: Dequantization, axis: int
) -> Any:
    """Add the integer op for sum((q_x - z_x) (q_w - z_w)), and return its output's name."""
    codes, w_codes = x.source.name, weights.source.name
    w_zeros = weights.zero_point.ravel()
    if not np.ptp(w_zeros):  # one will do for all channels
        w_zeros = w_zeros[0]
    zeros = (
        b.constant(x.zero_point, dtype=x.source.dtype),
        b.constant(w_zeros, dtype=weights.source.dtype),
    )
    if node.op in _CONVOLUTIONS:
        if axis:  # a depthwise convolution is a grouped one with one channel in each group
            w_codes = b.constant(np.swapaxes(np.asarray(weights.source.data), 0, 3))
        attrs = {name: value for name, value in node.attrs.items() if name != "activation"}
        return b.op("conv_integer", codes, w_codes, *zeros, **attrs)
    if node.op == "matmul":
        return b.op("matmul_integer", codes, w_codes, *zeros, **node.attrs)
    depth = (weights.source.shape or (0, 0))[1 - axis]
    if not node.attrs["keep_dims"] and (x.source.shape or ())[1:] != (depth,):
        codes = b.op("reshape", codes, b.constant([-1, depth or 0]), quant=None)
    return b.op("matmul_integer", codes, w_codes, *zeros, transpose_b=axis == 0)
