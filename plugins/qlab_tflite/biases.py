"""The bias that the option `quantized_bias_type` implies.

A layer on int16 codes sums in the type of its bias, and an int32 sum is rounded in another way than
an int64. Where there is no bias, the option gives that type. qlab says the same with a bias of
zeros, which is left out of the file again.
"""

from dataclasses import replace

import numpy as np

from qlab import ABSENT, Graph, Node, QuantParams, Tensor, current_limits
from qlab_tflite.tensor_fields import TYPE_NUMBERS, unused_name

BIAS_POSITIONS = {"conv2d": 2, "fully_connected": 2, "transpose_conv2d": 3}


def with_implied_biases(graph: Graph) -> Graph:
    """Give each int16 layer that has no bias, but asks for int32 sums, an int32 bias of zeros."""
    nodes, tensors = list(graph.nodes), dict(graph.tensors)
    for index, node in enumerate(nodes):
        if bias := _implied_bias(node, tensors):
            tensors[bias.name] = bias
            nodes[index] = replace(node, inputs=(*node.present_inputs, bias.name))
    is_changed = len(tensors) > len(graph.tensors)
    return replace(graph, nodes=tuple(nodes), tensors=tensors) if is_changed else graph


def _implied_bias(node: Node, tensors: dict[str, Tensor]) -> Tensor | None:
    position, options = BIAS_POSITIONS.get(node.op), node.origin["tflite"]["BuiltinOptions"]
    if not (options and options.fields.get("QuantizedBiasType") == TYPE_NUMBERS["int32"]):
        return None
    if position != len(node.present_inputs) or ABSENT in node.inputs[:position]:
        return None
    x = tensors[node.inputs[2 if node.op == "transpose_conv2d" else 0]]
    weights = tensors[node.inputs[1]]
    if not (x.type_name == "int16" and x.quant and weights.quant and weights.shape):
        return None
    current_limits().check_array(weights.shape[:1], 4, f"the bias of {node}")
    scales = np.ravel(x.quant.scales())[0] * weights.quant.scales()
    return Tensor(
        unused_name(f"{node.name}_bias", tensors),
        quant=QuantParams(scales, axis=0),
        data=np.zeros(weights.shape[0] or 0, np.int32),
        origin={"implied": True},
    )


def is_implied(tensor: Tensor) -> bool:
    """Tell whether a tensor is such a bias, and is still all zeros."""
    is_zeros = "implied" in tensor.origin and tensor.data is not None and not tensor.data.any()
    return is_zeros and tensor.type_name == "int32"
