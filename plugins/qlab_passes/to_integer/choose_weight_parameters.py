"""Choose the scales of a layer's weights."""

from typing import Literal

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, inputs_by_role, rule
from qlab.quant import dequantize
from qlab_passes.shared.checks import all_passed, either
from qlab_passes.shared.edits import with_inputs
from qlab_passes.shared.lookups import float_weights, is_float, is_kept_exact
from qlab_passes.shared.parameters import parameters_as
from qlab_passes.shared.weights import WeightBits, least_weight_scales, weight_parameters
from qlab_passes.to_integer import examples


@rule("choose-weight-parameters", guarantee="bit-exact", example=examples.choose_weight_parameters)
def choose_weight_parameters(
    graph: GraphView,
    node: Node,
    *,
    weight_bits: WeightBits = 8,
    per_channel: bool = True,
    activations: Literal["int8", "int16", "dynamic"] = "int8",
) -> Decision | None:
    """Choose symmetric scales for float weights, which put the largest weight on the top code.

        s_w = max|w| / (2^(weight_bits - 1) - 1)        z_w = 0

    There is one scale for each output channel, or one for all without `per_channel`. A scale is
    widened where the bias, whose scale is s_x * s_w, would otherwise overflow. It declines if the
    input has no range, so that s_x is unknown, or if a weight is not finite.

    A dynamic-range layer has integer weights already. They are left alone if they have the bits
    that are asked for and no more scales, and are else dequantized and treated as float weights.
    """
    weights = _weights_to_quantize(graph, node, weight_bits, per_channel)
    if weights is None or weights.data is None or is_kept_exact(graph.tensors[node.outputs[0]]):
        return None
    data, _, biases = inputs_by_role(node, graph.tensors)
    checks = [Check("the largest weight", float(np.abs(weights.data).max(initial=0)), "<", np.inf)]
    x_params = None
    if activations != "dynamic":  # a dynamic layer's bias stays float, and cannot overflow
        x_params = parameters_as(data[0], activations)
        checks.insert(0, either("its input's range", x_params, "known", "unknown"))
    if not all_passed(checks):
        return Decision(node, "choose scales for its weights", tuple(checks))

    axis = graph.ops[node.op].channel_axis(node) % weights.data.ndim if per_channel else None
    bias = biases[0].data if biases else None
    least = np.zeros(1)
    if x_params:
        least = least_weight_scales(bias, float(x_params.scale), activations)
    params = weight_parameters(weights.data, axis, int(weight_bits), least)
    code_type = f"int{int(weight_bits)}"
    # A copy, since another layer may share these weights and need other scales.
    own = Tensor(graph.fresh_name("c"), quant=params, data=weights.data, code_type=code_type)
    patch = Patch((with_inputs(node, {weights.name: own.name}),), (own,))
    return Decision(
        node, f"give its weights {code_type} codes, with {params}", tuple(checks), patch
    )


def _weights_to_quantize(
    graph: GraphView, node: Node, bits: int, per_channel: bool
) -> Tensor | None:
    """Return a layer's weights as real values, or None if they need no new parameters."""
    if weights := float_weights(graph, node):
        return None if weights.quant else weights
    data, stored, _ = inputs_by_role(node, graph.tensors)
    if len(stored) != 1 or not is_float(data[0]):
        return None
    (codes,) = stored
    if codes.data is None or codes.quant is None or codes.quant_fault:
        return None
    if codes.type_name == f"int{bits}" and (per_channel or not codes.quant.per_channel):
        return None
    return Tensor(codes.name, data=dequantize(codes.data, codes.quant))
