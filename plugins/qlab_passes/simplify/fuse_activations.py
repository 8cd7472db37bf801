"""Move a ReLU into the node before it, which has to clamp its result anyway.

The mechanism comes from TensorFlow's TOCO converter.
"""

from dataclasses import replace

from qlab import Check, Decision, GraphView, Node, Patch, rule
from qlab_passes.shared.checks import only_reader, same_codes
from qlab_passes.shared.lookups import as_activation
from qlab_passes.shared.ranges import clamped
from qlab_passes.simplify import examples

_FUSABLE = ("relu", "relu6", "relu_n1_to_1")


@rule(
    "fuse-activations",
    guarantee="bit-exact",
    ops=[*_FUSABLE, "clip"],
    example=examples.fuse_activations,
)
def fuse_activations(graph: GraphView, node: Node) -> Decision | None:
    """Make a ReLU the fused activation of the node that feeds it.

        conv2d -> relu      becomes      conv2d(activation="relu")

    It declines if:

    - something else uses the values from before the ReLU;
    - the node has a fused activation already;
    - the ReLU also rescales: its input and output are codes with different parameters.

    ONNX has no relu6 and writes a clip to [0, 6], which counts as one. Other clips are left alone.
    """
    activation = as_activation(graph, node)
    producer = graph.producer(node.inputs[0])
    if activation not in _FUSABLE or producer is None or producer.op not in graph.ops:
        return None
    definition = graph.ops[producer.op]
    # LiteRT has the option on a concatenation, but refuses to run it.
    if "activation" not in definition.attrs or producer.op == "concat":
        return None
    x, output = graph.tensors[node.inputs[0]], graph.tensors[node.outputs[0]]
    checks = [
        only_reader(graph, x.name),
        Check(f"the activation of {producer}", definition.activation_of(producer), "==", "none"),
    ]
    if x.is_quantized or output.is_quantized:  # a ReLU of its own may also rescale
        checks.append(same_codes(x, output))
    if output.real_range is None and x.real_range:
        output = replace(output, real_range=clamped(x.real_range, activation))
    fused = replace(producer.with_attrs(activation=activation), outputs=node.outputs)
    patch = Patch((fused,), (output,), (node.name,))
    return Decision(node, f"fuse it into {producer}", tuple(checks), patch)
