"""Move a dequantization from in front of a ReLU to behind it.

The mechanism comes from OpenVINO's low-precision transformations.
"""

from typing import Literal

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, PatchBuilder, Tensor, rule
from qlab.quant import code_range
from qlab_passes.low_precision import examples
from qlab_passes.low_precision.chain import Chain, find_chain, is_shared
from qlab_passes.shared.checks import all_passed, constant, failures

Subtract = Literal["keep", "decline", "move"]

_NEAR_A_CODE = 0.1  # OpenVINO's allowance for a zero point that was stored as a float


@rule(
    "move-dequantization-after-relu",
    guarantee="equal-over-reals",
    ops=["relu"],
    example=examples.move_dequantization_after_relu,
)
def move_dequantization_after_relu(
    graph: GraphView, node: Node, *, subtract: Subtract = "keep"
) -> Decision | None:
    """Let a ReLU run before the scale is applied, since relu(s * x) = s * relu(x) for s >= 0.

    Without a zero point, the ReLU then runs on the integers. A zero point cannot move in the same
    way, since relu(q - z) is not relu(q) - z. There `subtract` decides:

    - "keep" leaves the sub in front and moves only the mul, as OpenVINO first did.
    - "decline" changes nothing, as OpenVINO does today.
    - "move" uses relu(q - z) = max(q, z) - z, and so moves the whole chain.

    It declines a scale that is negative, infinite or computed. With a zero point, it also declines
    unless that is a constant int8 or uint8 code. "keep" lets it be up to 0.1 off a code.
    """
    chain = find_chain(graph, node.inputs[0])
    if chain is None:
        return None
    checks = [Check("the product's type", graph.tensors[node.inputs[0]].type_name, "!=", "unknown")]
    if checks[0].passed:
        checks = _check_scale(graph.tensors[chain.mul.inputs[1]])
        if chain.sub:
            checks += _check_zero_point(graph.tensors[chain.sub.inputs[1]], chain.source, subtract)

    only_scale = chain.sub and subtract == "keep"
    action = f"move the {'scale' if only_scale else 'dequantization'} behind the relu"
    patch = _move(graph, node, chain, subtract) if all_passed(checks) else None
    return Decision(node, action, tuple(checks), patch)


def _check_scale(scale: Tensor) -> list[Check]:
    """Check that the scale is a constant, finite and not negative."""
    if unmet := failures(constant("the scale", scale)):
        return unmet
    values = np.asarray(scale.data)
    smallest = Check("the smallest scale", float(values.min(initial=np.inf)), ">=", 0)
    # Infinity times the ReLU's zeros would give NaN.
    largest = Check("the largest scale", float(values.max(initial=0)), "<", np.inf)
    return [smallest, *failures(largest)]


def _check_zero_point(zero_point: Tensor, source: Tensor, subtract: Subtract) -> list[Check]:
    """Check that `subtract` allows a zero point, and that it is a code of the source's type."""
    if unmet := failures(
        Check(
            "for a chain with a zero point, the option subtract", subtract, "in", ("keep", "move")
        )
    ):
        return unmet
    checks = [Check("the source's type", source.type_name, "in", ("int8", "uint8"))]
    checks += failures(constant("the zero point", zero_point))
    if zero_point.data is not None and all_passed(checks):
        nearest_code = np.clip(np.rint(zero_point.data), *code_range(source.type_name))
        distance = float(np.abs(zero_point.data - nearest_code).max(initial=0))
        # max(q, z) has to give a code, so there "near" is not enough.
        allowed = 0 if subtract == "move" else _NEAR_A_CODE
        checks.append(Check("the zero point's distance from a code", distance, "<=", allowed))
    return checks


def _move(graph: GraphView, relu: Node, chain: Chain, subtract: Subtract) -> Patch:
    """Return the patch with a new chain around the ReLU. Old nodes stay if others read them."""
    b = PatchBuilder(graph)

    def apply_link(link: Node | None, x: str) -> str:
        return x if link is None else str(b.op(link.op, x, *link.inputs[1:], **link.attrs))

    def up_to_scale(x: str) -> str:
        return apply_link(chain.sub, apply_link(chain.cast, x))

    source = chain.source
    if chain.sub is None:
        # The cast reads raw codes, so the ReLU must too: its output gets no parameters.
        x = up_to_scale(b.op("relu", source.name, quant=None))
    elif subtract == "move":
        zero_point = np.asarray(graph.tensors[chain.sub.inputs[1]].data)
        lowest = b.constant(zero_point, dtype=source.dtype)
        x = up_to_scale(b.op("maximum", source.name, lowest, quant=None))
    else:
        centered = up_to_scale(source.name) if is_shared(graph, chain) else chain.sub.outputs[0]
        x = b.op("relu", centered, quant=None)
    return b.replace(relu, apply_link(chain.mul, x))
