"""A bias that declares another scale than the one with which kernels add it."""

import numpy as np

from qlab import Finding, Graph, audit_rule, quant
from qlab_audits.shared.findings import Scored, worst_first
from qlab_audits.shared.layers import integer_layers
from qlab_audits.shared.nodes import output_of, runtime_of, single_scale, valid_params

# Rounding three scales to float32 moves their ratio by about 2**-22. This leaves ample room for
# tools that print or store scales with fewer digits.
_TOLERANCE = 2.0**-10
_VISIBLE_SHIFT = 0.5  # output codes; from here on most results round to another code


@audit_rule(
    "bias-scale",
    severity="error",
    advice="Kernels add the bias's codes as they are. Quantize it again with zero point 0 and the "
    "input's scale times the weights', and do so whenever either of those changes.",
)
@worst_first
def bias_scale(graph: Graph) -> Scored:
    """Find integer layers whose bias is not on the accumulator's scale, s_x * s_w.

    A bias that declares no parameters is taken to be right. So is one of zeros, on any scale
    that the runtime accepts.
    """
    for layer in integer_layers(graph):
        codes = layer.bias_codes
        params = valid_params(layer.bias) if layer.bias else None
        x_params, w_params = valid_params(layer.x), valid_params(layer.weights.tensor)
        y_scale = single_scale(output_of(graph, layer.node))
        if codes is None or not (params and x_params and w_params and y_scale):
            continue
        if x_params.per_channel:  # then the sum has no single scale
            continue
        accumulator_scale = quant.bias_scale(x_params, w_params, np.float64)
        declared, expected, zero_points = (
            np.broadcast_to(values, codes.shape).astype(np.float64)
            for values in (params.scales(), accumulator_scale, params.zero_points())
        )
        is_off = (np.abs(declared - expected) > _TOLERANCE * expected) | (zero_points != 0)
        if not is_off.any():
            continue
        shifts = np.abs(codes * expected - (codes - zero_points) * declared) / y_scale
        channel = int(np.where(is_off, shifts, -1).argmax())
        shift, zero_point = float(shifts[channel]), int(zero_points[channel])
        runtime = runtime_of(graph)
        is_refused = runtime and runtime.objections(layer.node, graph.tensors)
        if not (shift or is_refused):
            continue
        finding = Finding(
            layer.node,
            f"The bias of channel {channel} declares s={declared[channel]:.5g} z={zero_point} "
            f"but is added with s={expected[channel]:.5g} z=0, "
            f"which moves the output by {shift:.3g} codes.",
            {
                "channel": channel,
                "declared": float(declared[channel]),
                "expected": float(expected[channel]),
                "zero_point": zero_point,
                "shift": shift,
            },
            "error" if shift >= _VISIBLE_SHIFT or is_refused else "warning",
        )
        yield shift, finding
