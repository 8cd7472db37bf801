"""Layers with integer weights and float activations.

They do not dequantize the weights. They quantize each sample to int8 on the fly, with a range of
its own, multiply integers, and scale the sums back to float.
"""

import numpy as np

from qlab import Array, Declined, Kernel, Operand, Plan, Site
from qlab.quant import choose_params, round_to_whole
from qlab_ops.layers.float_layers import LAYERS, layer_operands, products_of
from qlab_ops.shared.guards import activation_bounds, clamp_floats, require_one_type, require_type
from qlab_ops.shared.layer_guards import scales_and_zero_points


def _symmetric(sample: Array) -> tuple[Array, float]:
    """Give a sample's codes from -127 to 127, and their scale."""
    reach = np.abs(sample).max(initial=0)
    return round_to_whole(sample * (127 / reach if reach else 0)), reach / 127


def _asymmetric(sample: Array) -> tuple[Array, float]:
    """Give a sample's int8 codes less their zero point, and their scale."""
    low, high = float(sample.min(initial=0)), float(sample.max(initial=0))
    if low == high:
        return sample, 1
    params = choose_params(low, high, "int8")
    scale, zero_point = np.float32(params.scale), int(params.zero_point)
    steps = round_to_whole(sample * (1 / scale))
    return np.clip(steps, -128 - zero_point, 127 - zero_point), float(scale)


def prepare_dynamic_range(site: Site, *inputs: Operand | None) -> Plan:
    """y = activation(s_x * s_w * sum((q_x - z_x) * q_w) + bias). Matches LiteRT to rounding error.

    A dense layer says whether its input gets a zero point, and quantizes each row on its own. In a
    plain convolution it gets one if the weights have several scales, and in the others always.
    """
    x, weights, bias = layer_operands(site, inputs)
    require_type(x, "input", ["float32"])
    require_one_type(x, bias, site.output)
    require_type(weights, "weights' type", ("int8", "int4"))
    if 0 in x.shape:
        raise Declined("its input is empty, and so has no range")
    products = products_of(site, x, weights)
    s_w, _ = scales_and_zero_points(weights, products.channel_axis)
    bounds = activation_bounds(site.attrs["activation"])
    is_dense = "asymmetric_inputs" in site.attrs
    if is_dense:
        asymmetric = site.attrs["asymmetric_inputs"]
    else:
        asymmetric = site.node.op != "conv2d" or np.ptp(s_w) > 0
    length = weights.shape[1 - products.channel_axis] if is_dense else int(np.prod(x.shape[1:]))

    def run(*arrays: Array | None) -> Array:
        x, weights, bias = layer_operands(site, arrays)
        codes, scales = zip(
            *map(_asymmetric if asymmetric else _symmetric, x.reshape(-1, length)), strict=True
        )
        sums = products.sums(np.reshape(codes, x.shape).astype(float), weights.astype(float))
        per_sample = sums.astype(np.float32).reshape(len(scales), -1, sums.shape[-1])
        s_x = np.array(scales, np.float32)[:, np.newaxis, np.newaxis]
        reals = (per_sample * (s_x * s_w)).reshape(sums.shape)
        return clamp_floats(reals if bias is None else reals + bias.ravel(), bounds)

    return Plan(run, batch_inputs=products.batch_inputs)


OPS = ()
KERNELS = tuple(Kernel(op, prepare_dynamic_range) for op in LAYERS)
