"""Store a layer's weights as int8, with a scale for each output channel."""

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, QuantParams, Tensor, rule
from qlab.quant import quantize
from qlab_passes.edits import is_float, reading, tensors_with_role

_HIGHEST_CODE = 127  # -128 stays unused, so that the range is symmetric
_LARGEST_BIAS = 2**30  # leaves half of the int32 accumulator for the products


@rule("quantize-weights", guarantee="lossy")
def quantize_weights(graph: GraphView, node: Node) -> Decision | None:
    """Replace float weights by symmetric int8 codes behind a `dequantize`.

    A channel's scale is its largest weight over 127. It is widened where the bias, which is counted
    in steps of the input's scale times this one, would not fit an int32.
    """
    weights, biases, data = (tensors_with_role(graph, node, r) for r in ("weights", "bias", "data"))
    if len(weights) != 1 or weights[0].data is None or not is_float(weights[0]):
        return None
    definition, values = graph.ops[node.op], weights[0].data
    axis = definition.channel_axis(node) % values.ndim
    largest = np.abs(values).max(tuple(a for a in range(values.ndim) if a != axis), initial=0)
    checks = (
        Check("its input's range", "known" if data[0].quant else "unknown", "==", "known"),
        Check("the largest weight", float(largest.max(initial=0)), "<", np.inf),
    )
    if data[0].quant is None or not checks[1].passed:
        return Decision(node, "quantize its weights", checks)

    # A pruned channel is all zeros under any scale, but its bias still needs a fine one.
    scales = np.where(largest > 0, largest, largest.max() or 1) / _HIGHEST_CODE
    if biases and biases[0].data is not None:
        bias = np.abs(np.nan_to_num(biases[0].data.ravel()))
        scales = np.maximum(scales, bias / (data[0].quant.scale * _LARGEST_BIAS))
    params = QuantParams(np.maximum(scales, 1e-30).astype(np.float32), axis=axis)
    codes = Tensor(graph.fresh_name("c"), quant=params, data=quantize(values, params, "int8"))
    reals = Tensor(graph.fresh_name("t"), values.dtype, values.shape)
    restore = Node(graph.fresh_name("dequantize_"), "dequantize", (codes.name,), (reals.name,))
    patch = Patch((restore, reading(node, {weights[0].name: reals.name})), (codes, reals))
    return Decision(node, f"quantize its weights, with {params}", checks, patch)
