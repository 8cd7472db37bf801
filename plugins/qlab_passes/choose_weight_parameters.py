"""Choose the scales of a layer's weights."""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, rule
from qlab_passes.code_types import (
    Activations,
    WeightBits,
    least_weight_scales,
    parameters_as,
    weight_parameters,
)
from qlab_passes.edits import float_weights, reading, tensors_with_role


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
    """
    weights = float_weights(graph, node)
    if weights is None or weights.data is None or weights.quant:
        return None
    biases, data = (tensors_with_role(graph, node, role) for role in ("bias", "data"))
    x_params = parameters_as(data[0], activations)
    checks = (
        Check("its input's range", "known" if x_params else "unknown", "==", "known"),
        Check("the largest weight", float(np.abs(weights.data).max(initial=0)), "<", np.inf),
    )
    if x_params is None or not checks[1].passed:
        return Decision(node, "choose scales for its weights", checks)

    axis = graph.ops[node.op].channel_axis(node) % weights.data.ndim if per_channel else None
    least = least_weight_scales(
        biases[0].data if biases else None, float(x_params.scale), activations
    )
    params = weight_parameters(weights.data, axis, int(weight_bits), least)
    # A copy, since another layer may share these weights and need other scales.
    own = replace(weights, name=graph.fresh_name("c"), quant=params, origin={})
    own = replace(own, code_type=f"int{int(weight_bits)}")
    patch = Patch((reading(node, {weights.name: own.name}),), (own,))
    return Decision(node, f"give its weights {own.code_type} codes, with {params}", checks, patch)
