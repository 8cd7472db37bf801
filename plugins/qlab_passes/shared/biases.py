"""An integer layer's bias. Its scale is s_x * s_w, so it changes whenever either of those does."""

import numpy as np

from qlab import Array, GraphView, Node, QuantParams, Tensor, inputs_by_role
from qlab.quant import bias_params, bias_scale, code_range
from qlab_passes.shared.edits import with_inputs


def bias_tensor(
    name: str, bias: Array, x: QuantParams, weights: QuantParams, dtype: str
) -> Tensor | None:
    """Quantize a real bias to round(b / (s_x * s_w)). Return None if that overflows `dtype`."""
    params = bias_params(x, weights)
    # float32 has too few digits for an int32, so this divides in float64.
    with np.errstate(all="ignore"):
        codes = np.rint(bias.ravel().astype(np.float64) / np.asarray(params.scale))
    if params.fault(dtype) or not (np.abs(codes) < code_range(dtype)[1]).all():
        return None
    return Tensor(name, quant=params, data=codes.astype(dtype))


def real_bias(graph: GraphView, node: Node) -> Array | None:
    """Return an integer layer's bias as real values, or None if it has no constant integer one."""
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
    """Quantize a layer's bias again, for new parameters of its input `x` or of its `weights`.

    Return the layer, which now reads the new bias, and a list with that bias. The list is empty if
    the layer has no bias, and None if the new bias would overflow.
    """
    if (reals := real_bias(graph, node)) is None:
        return node, []
    inputs = inputs_by_role(node, graph.tensors)
    x = x or inputs.data[0].quant
    weights = weights or inputs.weights[0].quant
    assert x is not None  # or there would be no real bias
    assert weights is not None
    old = inputs.bias[0]
    new = bias_tensor(graph.fresh_name("c"), reals, x, weights, old.type_name)
    if new is None:
        return node, None
    return with_inputs(node, {old.name: new.name}), [new]
