"""Remove a clamp that stands as a node of its own, and that its input's type makes needless.

The mechanism comes from TensorFlow's TOCO converter, which left out the check that the node does
not also rescale.
"""

from typing import Literal

import numpy as np

from qlab import Check, Decision, GraphView, Node, Tensor, rule
from qlab.quant import ACTIVATION_BOUNDS, code_range
from qlab_passes.shared.checks import all_passed, same_codes
from qlab_passes.shared.edits import bypass
from qlab_passes.simplify.remove_trivial_activation import activation_checks

_RELUS = [name for name in ACTIVATION_BOUNDS if name != "none"]


@rule("remove-trivial-clamp", guarantee="bit-exact", ops=[*_RELUS, "clip", "minimum", "maximum"])
def remove_trivial_clamp(
    graph: GraphView, node: Node, *, test: Literal["integer", "real"] = "integer"
) -> Decision | None:
    """Remove a ReLU, or a clip, minimum or maximum with constant bounds, that cuts off no code."""
    inputs = [graph.tensors.get(name) for name in graph.ops[node.op].complete(node).inputs]
    if node.op in ("minimum", "maximum"):  # the constant may come first
        inputs.sort(key=lambda tensor: tensor is not None and tensor.data is not None)
    x, *others = inputs
    if x is None or any(bound.data is None for bound in others if bound):
        return None
    checks = activation_checks(node.op, x, test, "input") if node.op in _RELUS else []
    # A clip is a maximum and then a minimum.
    kinds = ("maximum", "minimum") if node.op == "clip" else (node.op,)
    for kind, bound in zip(kinds, others, strict=False):
        if bound:
            checks.append(_bound_check(kind, x, bound))
    if all_passed(checks):
        checks.append(same_codes(x, graph.tensors[node.outputs[0]]))
    return Decision(node, f"remove the {node.op}", tuple(checks), bypass(graph, node, x))


def _bound_check(op: str, x: Tensor, bound: Tensor) -> Check:
    """These ops compare raw codes, so there is only the integer test."""
    if x.dtype is None or x.dtype.kind not in "iu":
        return Check("the input's type", x.type_name, "==", "an integer type")
    values = np.asarray(bound.data)
    lowest, highest = code_range(x.type_name)
    sizes = x.shape or ()
    pairs = zip(values.shape[::-1], sizes[::-1], strict=False)
    if values.ndim > len(sizes) or any(own not in (1, size) for own, size in pairs):
        return Check("the bound's shape", str(values.shape), "==", "within the input's")
    if op == "maximum":
        return Check("the bound's code", int(values.max(initial=lowest)), "<=", lowest)
    return Check("the bound's code", int(values.min(initial=highest)), ">=", highest)
