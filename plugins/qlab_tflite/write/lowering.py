"""What qlab's graphs may leave unsaid, but LiteRT insists on.

A graph that came from a file already has all of it, and passes through unchanged.
"""

from collections.abc import Mapping

import numpy as np

from qlab import (
    ABSENT,
    Decision,
    Error,
    Graph,
    GraphView,
    Node,
    OpDef,
    PatchBuilder,
    current_limits,
    rule,
    transform,
)
from qlab.quant import bias_params

_CODES = ("int8", "uint8", "int16")
_LAYERS = ("conv2d", "depthwise_conv2d", "fully_connected")


@rule("spell-out-bias", guarantee="bit-exact", ops=_LAYERS)
def _spell_out_bias(graph: GraphView, node: Node) -> Decision | None:
    """Give a convolution a bias of zeros, and an integer bias its scale."""
    x, weights, bias = (
        graph.tensors.get(name) for name in graph.ops[node.op].complete(node).inputs
    )
    if not (x and weights and weights.shape) or (bias and bias.data is None):
        return None
    scaled = x.quant and weights.quant and x.is_quantized
    lacks_scale = bias and scaled and not bias.quant
    if not (lacks_scale or (node.op == "conv2d" and not bias)):
        return None

    sum_type = "int64" if x.type_name == "int16" else "int32"
    current_limits().check_array(weights.shape[:1], 8, f"the bias of {node}")
    zeros = np.zeros(weights.shape[0] or 0, sum_type if scaled else x.dtype)
    params = None
    if scaled and x.quant and weights.quant:
        params = bias_params(x.quant, weights.quant)
    b = PatchBuilder(graph)
    new_bias = b.constant(bias.data if bias and bias.data is not None else zeros, quant=params)
    output = b.op(
        node.op,
        x.name,
        weights.name,
        new_bias,
        dtype=graph.tensors[node.outputs[0]].dtype,
        **node.attrs,
    )
    return Decision(node, "spell out the bias", (), b.replace(node, output))


@rule("relu-on-raw-codes", guarantee="bit-exact", ops=["relu"])
def _relu_on_raw_codes(graph: GraphView, node: Node) -> Decision | None:
    """Write it as a maximum, since LiteRT's RELU always rescales."""
    output = graph.tensors[node.outputs[0]]
    if output.quant or output.dtype is None or output.dtype.kind not in "iu":
        return None
    b = PatchBuilder(graph)
    maximum = b.op("maximum", node.inputs[0], b.constant(0, dtype=output.dtype), quant=None)
    return Decision(node, "make it a maximum", (), b.replace(node, maximum))


def lowered(graph: Graph, ops: Mapping[str, OpDef]) -> Graph:
    """Give a graph that means the same, and that LiteRT can run."""
    graph = transform(graph, _spell_out_bias, _relu_on_raw_codes).graph
    for node in graph.nodes:
        is_unsized = node.op == "transpose_conv2d" and node.inputs[:1] == (ABSENT,)
        if is_unsized and node.attrs.get("layout") != "NCHW":  # the layout is the larger obstacle
            raise Error(f"LiteRT cannot run {node} without its first input, the output's shape.")
        tensors = [graph.tensors[name] for name in (*node.present_inputs, *node.outputs)]
        rounds = node.op in ops and ops[node.op].rounds and "tflite" not in node.origin
        if rounds and (raw := [t for t in tensors if t.type_name in _CODES and not t.quant]):
            raise Error(f"LiteRT cannot run {node} on {raw[0].name!r}, which has no scale.")
    return graph
