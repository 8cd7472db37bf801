"""Turn the fake-quant nodes of quantization-aware training into ranges.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, rule
from qlab.quant import fake_quant_range
from qlab_passes.edits import bypass


@rule("take-fake-quant-ranges", guarantee="lossy", ops=["fake_quant"])
def take_fake_quant_ranges(graph: GraphView, node: Node) -> Decision | None:
    """Remove a `fake_quant`, and note its range on the tensor. Real codes will do its rounding."""
    x, low, high = (graph.tensors[name] for name in node.inputs)
    if x.data is not None:
        return None  # fold-constants computes it
    action, attrs = "keep only its range", graph.ops[node.op].complete(node).attrs
    if low.data is None or high.data is None:
        return Decision(node, action, (Check("its range", "computed", "==", "constant"),))
    span = fake_quant_range(
        low.data.item(), high.data.item(), attrs["bits"], narrow=attrs["narrow"]
    )
    others = [each for each in graph.readers(x.name) if each.inputs != node.inputs]
    checks = (
        Check("its number of bits", attrs["bits"], "==", 8),
        Check(
            "the number of other uses of its input", len(others) + graph.is_output(x.name), "==", 0
        ),
        Check("its input's range so far", str(x.real_range), "in", ("None", str(span))),
    )
    return Decision(
        node,
        f"{action}, [{span[0]:.6g}, {span[1]:.6g}]",
        checks,
        bypass(graph, node, replace(x, real_range=span)),
    )
