"""Complete the ranges where an op leaves no choice.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, rule
from qlab.quant import ACTIVATION_BOUNDS
from qlab_passes.edits import is_float, tensors_with_role


@rule("fill-ranges", guarantee="bit-exact")
def fill_ranges(graph: GraphView, node: Node) -> Decision | None:
    """Fill in the ranges that follow from an op, and unify those that have to be equal.

    - A softmax or the like has one fixed output range.
    - An op that cannot rescale, such as a pool or a concatenation, needs one range for its inputs
      and outputs: their union. A fixed range stays out of it, and is rescaled on the way in.
    - A mean or a ReLU whose output has no range takes its input's.
    """
    definition = graph.ops.get(node.op)
    inputs = [tensor for tensor in tensors_with_role(graph, node, "data") if is_float(tensor)]
    outputs = [graph.tensors[name] for name in node.outputs if is_float(graph.tensors[name])]
    if definition is None or not (inputs and outputs):
        return None
    if span := definition.fixed_range:
        why, targets = Check("the op's range", "fixed", "==", "fixed"), outputs
    elif not definition.keeps_quantization:
        return None
    elif definition.rescales:
        if outputs[0].real_range or not (known := _range_of(inputs[0])):
            return None
        low, high = np.clip(known, *ACTIVATION_BOUNDS[definition.activation or "none"]).tolist()
        span, why, targets = (
            (low, high),
            Check("its input's range", "known", "==", "known"),
            outputs,
        )
    else:
        targets = [t for t in (*inputs, *outputs) if t.data is None and not _is_fixed(graph, t)]
        # Without the output's range, the union needs all of the inputs'.
        if not any(all(map(_range_of, group)) for group in (inputs, outputs)):
            return None
        spans = [each for tensor in (*inputs, *outputs) if (each := _range_of(tensor))]
        span = min(low for low, _ in spans), max(high for _, high in spans)
        why = Check("the op's ability to rescale", "none", "==", "none")

    changed = tuple(
        replace(t, real_range=span) for t in dict.fromkeys(targets) if t.real_range != span
    )
    if not changed:
        return None
    action = f"give {len(changed)} of its tensors the range [{span[0]:.6g}, {span[1]:.6g}]"
    return Decision(node, action, (why,), Patch(tensors=changed))


def _range_of(tensor: Tensor) -> tuple[float, float] | None:
    if tensor.data is None:
        return tensor.real_range
    finite = tensor.data[np.isfinite(tensor.data)]
    return float(finite.min(initial=0)), float(finite.max(initial=0))


def _is_fixed(graph: GraphView, tensor: Tensor) -> bool:
    producer = graph.producer(tensor.name)
    return bool(producer and producer.op in graph.ops and graph.ops[producer.op].fixed_range)
