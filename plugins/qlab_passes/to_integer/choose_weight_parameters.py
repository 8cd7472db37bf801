"""Choose the scales of a layer's weights."""

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, inputs_by_role, rule
from qlab.quant import dequantize
from qlab_passes.shared.checks import all_passed, either
from qlab_passes.shared.edits import reading
from qlab_passes.shared.lookups import float_weights, is_float
from qlab_passes.shared.parameters import (
    Activations,
    WeightBits,
    least_weight_scales,
    parameters_as,
    weight_parameters,
)


@rule("choose-weight-parameters", guarantee="bit-exact")
def choose_weight_parameters(
    graph: GraphView,
    node: Node,
    *,
    weight_bits: WeightBits = 8,
    per_channel: bool = True,
    activations: Activations = "int8",
) -> Decision | None:
    """Give float weights symmetric parameters, which put the largest weight on the top code.

    A scale is widened where the bias, which is counted in steps of the input's scale times this
    one, would not fit its type.

    A dynamic-range layer has codes for weights already. They are kept if they are what is asked
    for, and else rounded anew from the values that they stand for.
    """
    weights = _without_parameters(graph, node, weight_bits, per_channel)
    if weights is None or weights.data is None:
        return None
    x_params = parameters_as(inputs_by_role(node, graph.tensors).data[0], activations)
    checks = (
        either("its input's range", x_params, "known", "unknown"),
        Check("the largest weight", float(np.abs(weights.data).max(initial=0)), "<", np.inf),
    )
    if x_params is None or not all_passed(checks):
        return Decision(node, "choose scales for its weights", checks)

    axis = graph.ops[node.op].channel_axis(node) % weights.data.ndim if per_channel else None
    biases = inputs_by_role(node, graph.tensors).bias
    bias = biases[0].data if biases else None
    least = least_weight_scales(bias, float(x_params.scale), activations)
    params = weight_parameters(weights.data, axis, int(weight_bits), least)
    code_type = f"int{int(weight_bits)}"
    # A copy, since another layer may share these weights and need other scales.
    own = Tensor(graph.fresh_name("c"), quant=params, data=weights.data, code_type=code_type)
    patch = Patch((reading(node, {weights.name: own.name}),), (own,))
    return Decision(node, f"give its weights {code_type} codes, with {params}", checks, patch)


def _without_parameters(
    graph: GraphView, node: Node, bits: int, per_channel: bool
) -> Tensor | None:
    """Give a float layer's weights as real values, if they have yet to get their parameters."""
    if weights := float_weights(graph, node):
        return None if weights.quant else weights
    stored = inputs_by_role(node, graph.tensors).weights
    if len(stored) != 1 or not is_float(inputs_by_role(node, graph.tensors).data[0]):
        return None
    (codes,) = stored
    if codes.data is None or codes.quant is None or codes.quant_fault:
        return None
    if codes.type_name == f"int{bits}" and (per_channel or not codes.quant.per_channel):
        return None
    return Tensor(codes.name, data=dequantize(codes.data, codes.quant))
