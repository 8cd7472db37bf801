"""Give one layer of a quantized model coarser or finer weights."""

from dataclasses import replace

import numpy as np

from qlab import Array, Check, Decision, GraphView, Node, Patch, QuantParams, inputs_by_role, rule
from qlab.quant import dequantize
from qlab_passes.edit import examples
from qlab_passes.shared.biases import real_bias, rescaled_bias
from qlab_passes.shared.checks import all_passed, either
from qlab_passes.shared.edits import with_inputs
from qlab_passes.shared.kernel_checks import kernel_and_tensors
from qlab_passes.shared.weights import least_weight_scales, weight_codes, weight_parameters


@rule("change-weight-bits", guarantee="lossy", example=examples.change_weight_bits)
def change_weight_bits(
    graph: GraphView,
    node: Node,
    *,
    weight_bits: int | None = None,
    real_weights: Array | None = None,
) -> Decision | None:
    """Quantize an integer layer's weights again, to `weight_bits` bits.

        s_w = max|w| / (2^(bits - 1) - 1)        q_w = round(w / s_w)

    w is `real_weights`, such as the float model's, or else the old codes dequantized. The bias is
    quantized again for the new s_w. It declines if the bits are not 2 to 8, the layer is float,
    its weights are computed, or the runtime has no kernel for the result.
    """
    data, weights, _ = inputs_by_role(node, graph.tensors)
    if weight_bits is None or len(weights) != 1:
        return None
    old, x = weights[0], data[0]
    code_type = f"int{weight_bits}"
    if old.code_type == code_type:
        return None
    action = f"give its weights {weight_bits} bits"
    checks = [
        Check("the number of bits", weight_bits, "in", range(2, 9)),
        either("the layer", x.is_quantized and old.is_quantized, "integer", "float"),
        either("each of its weights", old.data is not None, "constant", "computed"),
    ]
    if old.data is None or not (old.quant and x.quant and all_passed(checks)):
        return Decision(node, action, tuple(checks))

    reals = dequantize(old.data, old.quant) if real_weights is None else np.asarray(real_weights)
    reals = reals.reshape(old.data.shape)
    axis = None if old.quant.axis is None else old.quant.axis % reals.ndim
    least = least_weight_scales(real_bias(graph, node), float(x.quant.scale), x.type_name)
    params = weight_parameters(reals, axis, weight_bits, least)
    new = weight_codes(graph.fresh_name("c"), reals, params, code_type)
    if old.type_name == "uint8" and new.data is not None:  # uint8 kernels need uint8 weights
        codes = (new.data.astype(np.int16) + 128).astype(np.uint8)
        params = QuantParams(params.scale, 128, params.axis)
        new = replace(new, dtype=codes.dtype, bits=None, quant=params, data=codes)

    layer, biases = rescaled_bias(graph, node, weights=params)
    layer = with_inputs(layer, {old.name: new.name})
    kernel, tensors = kernel_and_tensors(
        graph, layer, [replace(new, code_type=code_type), *(biases or [])]
    )
    return Decision(node, action, (*checks, kernel), Patch((layer,), tensors))
