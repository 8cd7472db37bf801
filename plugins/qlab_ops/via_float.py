"""Codes in, codes out, and floats between: what an op between a dequantize and a quantize means."""

from dataclasses import replace

import numpy as np

from qlab import Array, Declined, Graph, Kernel, Operand, Plan, Site, Tensor, Watch, plan
from qlab.quant import dequantize, unclamped_codes
from qlab_ops.guards import output_clamp

OPS_VIA_FLOAT = (
    "sub mul average_pool2d mean reduce_sum concat softmax logistic tanh leaky_relu relu relu6 "
    "hard_swish"
)


def prepare_via_float(site: Site, *inputs: Operand | None) -> Plan:
    """q_y = quantize(op(dequantize(q_x))). As in an unfused QDQ graph, but for float error."""
    params, node = site.output.quant, site.node
    if site.rounding.method != "via float" or not (params and site.output.is_quantized):
        raise Declined("the runtime does not compute it in float")
    floats = {
        x.name: Tensor(x.name, np.dtype(np.float32), x.shape) if x.is_quantized else x
        for x in (*inputs, site.output)
        if x
    }
    fed = tuple(name for name in dict.fromkeys(node.present_inputs) if floats[name].data is None)
    inner = plan(Graph((node,), floats, fed, node.outputs), 0)

    def unclamped(watch: Watch, *arrays: Array | None) -> Array:
        pairs = zip(inputs, arrays, strict=True)
        reals = [dequantize(a, x.quant) if x and x.quant and a is not None else a for x, a in pairs]
        result = watch(f"{node.op} of the inputs' real values, in float32", inner.run(*reals))
        return watch("quantized", unclamped_codes(result, params, site.rounding.mode))

    clamp = output_clamp(site, node.op if node.op.startswith("relu") else None)
    return replace(Plan.clamped(unclamped, clamp, site.output), batch_inputs=inner.batch_inputs)


OPS = ()
KERNELS = tuple(Kernel(op, prepare_via_float) for op in OPS_VIA_FLOAT.split())
