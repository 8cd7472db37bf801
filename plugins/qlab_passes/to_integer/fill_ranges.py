"""Complete the ranges where an op leaves no choice.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

import numpy as np

from qlab import Decision, GraphView, Node, Patch, Tensor, inputs_by_role, rule
from qlab_passes.shared.lookups import is_float
from qlab_passes.shared.ranges import Span, clamped, fixed_range, range_text
from qlab_passes.to_integer import examples


@rule("fill-ranges", guarantee="bit-exact", example=examples.fill_ranges)
def fill_ranges(graph: GraphView, node: Node) -> Decision | None:
    """Fill in the ranges that follow from an op, and unify those that have to be equal.

    - A softmax, logistic or tanh has one fixed output range, which a reshape or a pool passes on.
    - An op that cannot rescale, such as a pool or a concatenation, needs one range for its inputs
      and outputs, their union: [0, 6] and [-1, 2] both become [-1, 6]. An input with a fixed range
      keeps it, and is rescaled on the way in.
    - A mean or a ReLU whose output has no range takes its input's, cut to the ReLU's bounds.

    It never declines. Any other node is left alone, as is one whose ranges are not known yet.
    """
    definition = graph.ops.get(node.op)
    inputs = [tensor for tensor in inputs_by_role(node, graph.tensors).data if is_float(tensor)]
    outputs = [graph.tensors[name] for name in node.outputs if is_float(graph.tensors[name])]
    if definition is None or not (inputs and outputs) or outputs[0].float_because:
        return None
    if span := fixed_range(graph, outputs[0]):
        return _give(node, outputs, span, "the op's fixed range")

    if definition.ties_quantization:
        # Without the output's range, the union needs all of the inputs'.
        if not (all(map(_range_of, outputs)) or all(map(_range_of, inputs))):
            return None
        tensors = [*inputs, *outputs]
        lows, highs = zip(*filter(None, map(_range_of, tensors)), strict=True)
        free = [each for each in tensors if each.data is None and not fixed_range(graph, each)]
        return _give(node, free, (min(lows), max(highs)), "the union of its ranges")

    if definition.keeps_quantization and not outputs[0].real_range:
        if (known := _range_of(inputs[0])) is None:
            return None
        span = clamped(known, definition.activation or "none")
        return _give(node, outputs, span, "the range that follows from its input's")
    return None


def _give(node: Node, tensors: list[Tensor], span: Span, which: str) -> Decision | None:
    """Decide to give tensors a range, unless they all have it. `which` says where it is from."""
    others = [tensor for tensor in dict.fromkeys(tensors) if tensor.real_range != span]
    if not others:
        return None
    action = f"give {len(others)} of its tensors {which}, {range_text(span)}"
    patch = Patch(tensors=tuple(replace(tensor, real_range=span) for tensor in others))
    return Decision(node, action, (), patch)


def _range_of(tensor: Tensor) -> Span | None:
    """Return a tensor's range, or None. That of a constant spans its finite values and 0."""
    if tensor.data is None:
        return tensor.real_range
    finite = tensor.data[np.isfinite(tensor.data)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))
