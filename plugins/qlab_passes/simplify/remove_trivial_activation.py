"""Remove a fused activation that the output's integer type makes needless.

The mechanism comes from TensorFlow's TOCO converter.
"""

import math
from typing import Literal

from qlab import Check, Decision, GraphView, Node, Patch, QuantParams, Tensor, rule
from qlab.quant import ACTIVATION_BOUNDS, activation_clamp, is_integer, representable_range
from qlab_passes.shared.lookups import fused_activation


@rule("remove-trivial-activation", guarantee="bit-exact")
def remove_trivial_activation(
    graph: GraphView,
    node: Node,
    *,
    test: Literal["integer", "real"] = "integer",
    keep_activations: bool = False,
) -> Decision | None:
    """Remove a fused activation when the output's type already stops at least as tightly.

    The "real" test is TOCO's: the lowest and the highest code must stand for values within the
    activation's bounds. The "integer" test asks whether the clamp that a kernel really applies
    cuts off any code. It passes more often, because a kernel rounds each bound to a code.

    `keep_activations` turns this pass off within a pipeline.
    """
    if keep_activations:
        return None
    activation = fused_activation(node)
    # An opaque op may mean something else by an attribute of this name.
    if activation == "none" or node.op not in graph.ops:
        return None

    checks = activation_checks(activation, graph.tensors[node.outputs[0]], test, "output")
    patch = Patch(nodes=(node.with_attrs(activation="none"),))
    return Decision(node, f"remove the fused {activation}", tuple(checks), patch)


def activation_checks(activation: str, tensor: Tensor, test: str, side: str) -> list[Check]:
    """Check that an activation cuts off no code of a tensor, which is a node's input or output."""
    if activation not in ACTIVATION_BOUNDS:
        return [Check("the activation", activation, "==", "a clamp")]
    unmet = []
    if not is_integer(tensor.dtype):
        unmet.append(Check(f"the {side}'s type", tensor.type_name, "==", "an integer type"))
    if tensor.quant is None:
        unmet.append(Check(f"the {side}'s quantization", "missing", "==", "known"))
    if fault := tensor.quant_fault:
        unmet.append(Check(f"the {side}'s quantization", f"invalid ({fault})", "==", "valid"))
    if unmet or tensor.quant is None:
        return unmet
    compare = _compare_codes if test == "integer" else _compare_real_values
    return compare(activation, tensor.quant, tensor.type_name)


def _compare_real_values(activation: str, params: QuantParams, dtype: str) -> list[Check]:
    lowest, highest = representable_range(params, dtype)
    low, high = ACTIVATION_BOUNDS[activation]
    checks = [Check("the lowest representable value", lowest, ">=", low)]
    if math.isfinite(high):
        checks.append(Check("the highest representable value", highest, "<=", high))
    return checks


def _compare_codes(activation: str, params: QuantParams, dtype: str) -> list[Check]:
    clamp = activation_clamp(activation, params, dtype)
    checks = [Check("the clamp's lowest code", clamp.low, "<=", clamp.type_low)]
    if math.isfinite(ACTIVATION_BOUNDS[activation][1]):
        checks.append(Check("the clamp's highest code", clamp.high, ">=", clamp.type_high))
    return checks
