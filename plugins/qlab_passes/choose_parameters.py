"""Turn each range into a scale and a zero point."""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, QuantParams, rule
from qlab.quant import choose_params
from qlab_passes.edits import is_float

CODES = "int8"
_NARROWEST = 1e-30  # a range of all zeros has no width, but a scale must be a positive float32


def parameters_for(low: float, high: float) -> QuantParams:
    """Give int8 parameters for a range, widened to hold 0, with the float32 scale of a file."""
    low, high = min(low, 0.0), max(high, 0.0)
    chosen = choose_params(low, high if high - low > _NARROWEST else low + 1, CODES)
    return QuantParams(np.float32(chosen.scale), chosen.zero_point)


@rule("choose-parameters", guarantee="bit-exact")
def choose_parameters(graph: GraphView, node: Node) -> Decision | None:
    """Give each float tensor that has a range the parameters that its codes will have."""
    tensors = [graph.tensors[name] for name in dict.fromkeys((*node.present_inputs, *node.outputs))]
    spans = {t: t.real_range for t in tensors if t.real_range and is_float(t) and t.quant is None}
    if not spans:
        return None
    checks = tuple(
        Check(
            f"the width of the range of {t.name}", high - low, "<", float(np.finfo(np.float32).max)
        )
        for t, (low, high) in spans.items()
    )
    if not all(check.passed for check in checks):
        return Decision(node, "choose parameters", checks)
    chosen = tuple(replace(tensor, quant=parameters_for(*span)) for tensor, span in spans.items())
    action = "choose " + " and ".join(str(tensor.quant) for tensor in chosen)
    return Decision(node, action, checks, Patch(tensors=chosen))
