"""Remove a fused ReLU or ReLU6 whose work the output's integer type already does.

The mechanism comes from TensorFlow's TOCO converter.
"""

import math
from typing import Literal

from qlab import (
    Check,
    Decision,
    GraphView,
    Node,
    Patch,
    QuantParams,
    Tensor,
    current_registry,
    inputs_by_role,
    rule,
)
from qlab.quant import ACTIVATION_BOUNDS, activation_clamp, representable_range
from qlab_passes.shared.checks import either, failures, integer_type, valid_quantization
from qlab_passes.shared.lookups import fused_activation
from qlab_passes.simplify import examples


@rule(
    "remove-trivial-activation", guarantee="bit-exact", example=examples.remove_trivial_activation
)
def remove_trivial_activation(
    graph: GraphView,
    node: Node,
    *,
    test: Literal["integer", "real"] = "integer",
    keep_activations: bool = False,
) -> Decision | None:
    """Remove a fused ReLU or ReLU6 that cuts off no code of the output's integer type.

    A kernel always clamps its result to its type, such as [-128, 127] for int8. A fused ReLU6
    narrows that clamp to the codes of 0 and 6. With the output's scale s and zero point z:

        low = max(z + round(0 / s), -128)        high = min(z + round(6 / s), 127)

    If low is -128 and high is 127, the type's clamp does all the work and the ReLU6 can go.
    Otherwise the pass declines, because the ReLU6 still cuts off codes that would appear without
    it. For an int8 output:

        s = 6/255, z = -128:   low = -128, high = 127   removed
        s = 0.1,   z = -128:   low = -128, high = -68   declined: codes over -68 mean more than 6
        s = 0.04,  z = 0:      low = 0,    high = 127   declined: codes under 0 mean less than 0

    It also declines if the output is not an integer tensor with a valid scale and zero point, or
    if the activation is no clamp, as tanh is not. A ReLU that is a node of its own is left to
    `remove-trivial-clamp`.

    `test="real"` is TOCO's stricter test, which does not round: s * (-128 - z) must be at least 0,
    and s * (127 - z) at most 6. It declines even at 6.0000001, as a float32 scale can give.
    `keep_activations` turns this pass off within a pipeline.
    """
    if keep_activations:
        return None
    activation = fused_activation(node)
    # An opaque op may mean something else by an attribute of this name.
    if activation == "none" or node.op not in graph.ops:
        return None

    output = graph.tensors[node.outputs[0]]
    checks = activation_checks(activation, output, test, "output", rounds_to_even(graph, node))
    patch = Patch(nodes=(node.with_attrs(activation="none"),))
    return Decision(node, f"remove the fused {activation}", tuple(checks), patch)


def rounds_to_even(graph: GraphView, node: Node) -> bool:
    """Tell whether the graph's runtime rounds a bound midway between two codes to the even one."""
    data, weights, _ = inputs_by_role(node, graph.tensors)
    tensors = (data, [graph.tensors[node.outputs[0]]], weights)
    types = [each[0].type_name if each else "" for each in tensors]
    arithmetic = current_registry().arithmetics.get(graph.arithmetic)
    rounding = arithmetic.rounding(node.op, *types) if arithmetic else None
    return rounding is not None and rounding.even_bounds


def activation_checks(
    activation: str, tensor: Tensor, test: str, side: str, even: bool
) -> list[Check]:
    """Return the checks that an activation cuts off no code of a tensor.

    `test` is "integer" or "real". `side` is "input" or "output", and only words the checks.
    `even` is from `rounds_to_even`.
    """
    unmet = failures(
        either("the activation", activation in ACTIVATION_BOUNDS, "a clamp", activation),
        integer_type(f"the {side}'s type", tensor),
        valid_quantization(f"the {side}'s quantization", tensor),
    )
    if unmet or tensor.quant is None:  # without parameters, the last check is among the unmet
        return unmet
    if test == "real":
        return _compare_real_values(activation, tensor.quant, tensor.type_name)
    return _compare_codes(activation, tensor.quant, tensor.type_name, even)


def _compare_real_values(activation: str, params: QuantParams, dtype: str) -> list[Check]:
    """Check that the type's lowest and highest code stand for values within the bounds."""
    lowest, highest = representable_range(params, dtype)
    low, high = ACTIVATION_BOUNDS[activation]
    checks = [Check("the lowest representable value", lowest, ">=", low)]
    if math.isfinite(high):
        checks.append(Check("the highest representable value", highest, "<=", high))
    return checks


def _compare_codes(activation: str, params: QuantParams, dtype: str, even: bool) -> list[Check]:
    """Check that the activation's bounds, rounded to codes, reach both ends of the type."""
    clamp = activation_clamp(activation, params, dtype, even=even)
    checks = [Check("the clamp's lowest code", clamp.low, "<=", clamp.type_low)]
    if math.isfinite(ACTIVATION_BOUNDS[activation][1]):
        checks.append(Check("the clamp's highest code", clamp.high, ">=", clamp.type_high))
    return checks
