"""Turn the fake-quant nodes of quantization-aware training into ranges.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, rule
from qlab.quant import fake_quant_range
from qlab_passes.shared.checks import constant, failures
from qlab_passes.shared.edits import bypass
from qlab_passes.shared.ranges import range_text
from qlab_passes.to_integer import examples


@rule(
    "take-fake-quant-ranges",
    guarantee="lossy",
    ops=["fake_quant"],
    example=examples.take_fake_quant_ranges,
)
def take_fake_quant_ranges(graph: GraphView, node: Node) -> Decision | None:
    """Remove a `fake_quant`, and keep its range for the tensor's scale and zero point.

        x -> fake_quant(low, high) -> reader      becomes      x, with that range -> reader

    A `fake_quant` imitates rounding in float. Once x is quantized, its codes do that rounding.
    It declines if the range is computed, if the node imitates other than 8 bits, if something else
    uses the unrounded x, or if x has another range already.
    """
    x, low, high = (graph.tensors[name] for name in node.inputs)
    if x.data is not None:
        return None  # fold-constants computes it
    action = "keep only its range"
    if unmet := failures(constant("its range", low, high)):
        return Decision(node, action, tuple(unmet))
    attrs = graph.ops[node.op].complete(node).attrs
    bits = attrs["bits"]
    lowest, highest = (np.asarray(end.data).item() for end in (low, high))
    span = fake_quant_range(lowest, highest, bits, narrow=attrs["narrow"])
    other_readers = [each for each in graph.readers(x.name) if each.inputs != node.inputs]
    other_uses = len(other_readers) + graph.is_output(x.name)
    checks = (
        Check("its number of bits", bits, "==", 8),
        Check("the number of other uses of its input", other_uses, "==", 0),
        Check("its input's range so far", str(x.real_range), "in", ("None", str(span))),
    )
    patch = bypass(graph, node, replace(x, real_range=span))
    return Decision(node, f"{action}, {range_text(span)}", checks, patch)
