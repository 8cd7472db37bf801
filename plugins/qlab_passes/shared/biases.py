"""An integer layer's bias, which is counted in steps of its input's scale times its weights'."""

import numpy as np

from qlab import Array, GraphView, Node, QuantParams, Tensor
from qlab.quant import code_range
from qlab_passes.shared.edits import reading
from qlab_passes.shared.lookups import tensors_with_role


def bias_tensor(
    name: str, bias: Array, x: QuantParams, weights: QuantParams, dtype: str
) -> Tensor | None:
    """Give a real bias as codes, or None if it does not fit their type."""
    params = QuantParams(x.scales() * weights.scales(), axis=0)
    # float32 has too few digits for an int32, so this divides in float64.
    with np.errstate(all="ignore"):
        codes = np.rint(bias.ravel().astype(np.float64) / np.asarray(params.scale))
    if params.fault(dtype) or not (np.abs(codes) < code_range(dtype)[1]).all():
        return None
    return Tensor(name, quant=params, data=codes.astype(dtype))


def real_bias(graph: GraphView, node: Node) -> Array | None:
    """Give what an integer layer's constant bias stands for, if it has one."""
    data, weights, biases = (tensors_with_role(graph, node, r) for r in ("data", "weights", "bias"))
    if not (data and weights and biases and data[0].quant and weights[0].quant):
        return None
    if biases[0].data is None or biases[0].data.dtype.kind != "i":
        return None
    step = np.multiply(data[0].quant.scales(), weights[0].quant.scales(), dtype=np.float64)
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
    x = x or tensors_with_role(graph, node, "data")[0].quant
    weights = weights or tensors_with_role(graph, node, "weights")[0].quant
    assert x is not None  # or there would be no real bias
    assert weights is not None
    old = tensors_with_role(graph, node, "bias")[0]
    new = bias_tensor(graph.fresh_name("c"), reals, x, weights, old.type_name)
    if new is None:
        return node, None
    return reading(node, {old.name: new.name}), [new]
