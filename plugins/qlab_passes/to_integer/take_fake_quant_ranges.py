"""Turn the fake-quant nodes of quantization-aware training into ranges.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, rule
from qlab.quant import fake_quant_range
from qlab_passes.shared.edits import bypass
from qlab_passes.shared.ranges import range_text


@rule("take-fake-quant-ranges", guarantee="lossy", ops=["fake_quant"])
def take_fake_quant_ranges(graph: GraphView, node: Node) -> Decision | None:
    """Remove a `fake_quant`, and note its range on the tensor. Real codes will do its rounding."""
    x, low, high = (graph.tensors[name] for name in node.inputs)
    if x.data is not None:
        return None  # fold-constants computes it
    action = "keep only its range"
    if low.data is None or high.data is None:
        return Decision(node, action, (Check("its range", "computed", "==", "constant"),))
    attrs = graph.ops[node.op].complete(node).attrs
    bits = attrs["bits"]
    span = fake_quant_range(low.data.item(), high.data.item(), bits, narrow=attrs["narrow"])
    other_readers = [each for each in graph.readers(x.name) if each.inputs != node.inputs]
    other_uses = len(other_readers) + graph.is_output(x.name)
    checks = (
        Check("its number of bits", bits, "==", 8),
        Check("the number of other uses of its input", other_uses, "==", 0),
        Check("its input's range so far", str(x.real_range), "in", ("None", str(span))),
    )
    patch = bypass(graph, node, replace(x, real_range=span))
    return Decision(node, f"{action}, {range_text(span)}", checks, patch)
