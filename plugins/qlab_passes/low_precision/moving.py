"""The steps that the passes share when they move a dequantization past a node."""

from collections.abc import Callable, Sequence

from qlab import Check, Decision, GraphView, Node, PatchBuilder
from qlab_passes.shared.checks import all_passed
from qlab_passes.shared.lookups import fused_activation


def decide_move(
    graph: GraphView, node: Node, checks: Sequence[Check], build: Callable[[PatchBuilder], str]
) -> Decision:
    """Return the decision to move a dequantization past `node`.

    If all checks pass, `build` adds the nodes that replace it and returns the name of their result.
    A fused activation follows that as a node of its own.
    """
    patch = None
    if all_passed(checks):
        b = PatchBuilder(graph)
        result = build(b)
        if (activation := fused_activation(node)) != "none":
            result = b.op(activation, result)
        patch = b.replace(node, result)
    return Decision(node, f"move the dequantization behind the {node.op}", tuple(checks), patch)


def op_on_raw_values(b: PatchBuilder, node: Node, *inputs: str) -> str:
    """Add a copy of `node` that reads `inputs` as its first inputs, and return its output's name.

    The copy has no fused activation, and its output no scale or zero point.
    """
    attrs = {name: value for name, value in node.attrs.items() if name != "activation"}
    return str(b.op(node.op, *inputs, *node.inputs[len(inputs) :], quant=None, **attrs))
