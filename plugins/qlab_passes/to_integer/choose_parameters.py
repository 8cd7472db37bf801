"""Turn each range into a scale and a zero point."""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, rule
from qlab_passes.shared.checks import all_passed
from qlab_passes.shared.lookups import is_float
from qlab_passes.shared.parameters import Activations, fixed_parameters, parameters_for
from qlab_passes.shared.ranges import fixed_range
from qlab_passes.to_integer import examples

_WIDEST = float(np.finfo(np.float32).max)


@rule("choose-parameters", guarantee="bit-exact", example=examples.choose_parameters)
def choose_parameters(
    graph: GraphView, node: Node, *, activations: Activations = "int8"
) -> Decision | None:
    """Choose a scale and a zero point for each float output or model input that has a range.

        int8:    s = (high - low) / 255             z = round(-128 - low / s)
        int16:   s = max(-low, high) / 32767        z = 0

    The range is first widened to hold 0. The tensors stay float until `quantize-nodes`.
    It declines a range too wide for float32. A tensor that has parameters, or is meant to stay
    float, is left alone.
    """
    model_inputs = [name for name in node.present_inputs if graph.producer(name) is None]
    tensors = [graph.tensors[name] for name in dict.fromkeys((*model_inputs, *node.outputs))]
    without_params = [tensor for tensor in tensors if is_float(tensor) and tensor.quant is None]
    spans = {t: t.real_range for t in without_params if t.real_range and not t.float_because}
    if not spans:
        return None
    checks = tuple(
        Check(f"the width of the range of {tensor.name}", high - low, "<", _WIDEST)
        for tensor, (low, high) in spans.items()
    )
    if not all_passed(checks):
        return Decision(node, "choose parameters", checks)

    chosen = []
    for tensor, span in spans.items():
        choose = fixed_parameters if fixed_range(graph, tensor) else parameters_for
        chosen.append(replace(tensor, quant=choose(*span, activations), code_type=activations))
    action = "choose " + " and ".join(str(tensor.quant) for tensor in chosen)
    return Decision(node, action, checks, Patch(tensors=tuple(chosen)))
