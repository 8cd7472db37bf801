"""Move a ReLU into the node before it, which has to clamp its result anyway.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, rule
from qlab.quant import ACTIVATION_BOUNDS
from qlab_passes.edits import only_reader, same_codes


@rule("fuse-activations", guarantee="bit-exact", ops=["relu", "relu6", "relu_n1_to_1"])
def fuse_activations(graph: GraphView, node: Node) -> Decision | None:
    """Make a ReLU the fused activation of the node that feeds it."""
    producer = graph.producer(node.inputs[0])
    definition = graph.ops.get(producer.op) if producer else None
    # LiteRT has the option on a concatenation, but refuses to run it.
    if (
        not (producer and definition and "activation" in definition.attrs)
        or producer.op == "concat"
    ):
        return None
    between, output = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
    checks = [
        only_reader(graph, between.name),
        Check(f"the activation of {producer}", definition.activation_of(producer), "==", "none"),
    ]
    if between.is_quantized or output.is_quantized:  # a ReLU of its own may also rescale
        checks.append(same_codes(between, output))
    if output.real_range is None and between.real_range:
        low, high = np.clip(between.real_range, *ACTIVATION_BOUNDS[node.op]).tolist()
        output = replace(output, real_range=(low, high))
    fused = replace(producer.with_attrs(activation=node.op), outputs=node.outputs)
    return Decision(
        node, f"fuse it into {producer}", tuple(checks), Patch((fused,), (output,), (node.name,))
    )
