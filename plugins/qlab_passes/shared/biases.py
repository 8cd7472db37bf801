"""An integer layer's bias, which is counted in steps of its input's scale times its weights'."""

import numpy as np

from qlab import Array, GraphView, Node, QuantParams, Tensor, inputs_by_role
from qlab.quant import bias_params, bias_scale, code_range
from qlab_passes.shared.edits import reading


def bias_tensor(
    name: str, bias: Array, x: QuantParams, weights: QuantParams, dtype: str
) -> Tensor | None:
    """Give a real bias as codes, or None if it does not fit their type."""
    params = bias_params(x, weights)
    # float32 has too few digits for an int32, so this divides in float64.
    with np.errstate(all="ignore"):
        codes = np.rint(bias.ravel().astype(np.float64) / np.asarray(params.scale))
    if params.fault(dtype) or not (np.abs(codes) < code_range(dtype)[1]).all():
        return None
    return Tensor(name, quant=params, data=codes.astype(dtype))


def real_bias(graph: GraphView, node: Node) -> Array | None:
    """Give what an integer layer's constant bias stands for, if it has one."""
    data, weights, biases = inputs_by_role(node, graph.tensors)
    if not (data and weights and biases and data[0].quant and weights[0].quant):
        return None
    if biases[0].data is None or biases[0].data.dtype.kind != "i":
        return None
    step = bias_scale(data[0].quant, weights[0].quant, np.float64)
    return np.asarray(biases[0].data.ravel() * step)


def rescaled_bias(
    graph: GraphView,
    node: Node,
    *,
    x: QuantParams | None = None,
    weights: QuantParams | None = None,
) -> tuple[Node, list[Tensor] | None]:
    """Give a node and its new biases, for other parameters of its input or of its weights.

    The list is empty if it has no bias, and None if the bias would overflow.
    """
    if (reals := real_bias(graph, node)) is None:
        return node, []
    x = x or inputs_by_role(node, graph.tensors).data[0].quant
    weights = weights or inputs_by_role(node, graph.tensors).weights[0].quant
    assert x is not None  # or there would be no real bias
    assert weights is not None
    old = inputs_by_role(node, graph.tensors).bias[0]
    new = bias_tensor(graph.fresh_name("c"), reals, x, weights, old.type_name)
    if new is None:
        return node, None
    return reading(node, {old.name: new.name}), [new]
