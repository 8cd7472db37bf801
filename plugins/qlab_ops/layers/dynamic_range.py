"""Layers that multiply integers and give floats.

A dynamic-range layer takes floats too. It does not dequantize its weights: it quantizes its input
on the fly, multiplies integers, and scales the sums back to float. LiteRT finds a range for each
sample or row, and ONNX Runtime one for the whole input.
"""

from collections.abc import Callable

import numpy as np

from qlab import Array, Declined, Kernel, Method, Operand, Plan, Site, Watch
from qlab.quant import choose_params, round_to_whole
from qlab_ops.layers.float_layers import LAYERS, layer_operands, products_of
from qlab_ops.layers.integer_products import dynamic_codes
from qlab_ops.shared.guards import (
    CODES,
    EIGHT_BIT,
    activation_bounds,
    clamp_floats,
    require_one_type,
    require_type,
    scale_and_zero_point,
)
from qlab_ops.shared.layer_guards import scales_and_zero_points

Steps = Callable[[Array], tuple[Array, Array]]
"""A layer's input -> q_x - z_x, and s_x: one scale, or one for each equal share of the input."""


def prepare_float_output(site: Site, *inputs: Operand | None) -> Plan:
    """y = activation(s_x * s_w * sum((q_x - z_x) * (q_w - z_w)) + bias), from codes to floats.

    The output is never rounded to codes, so it may hold outliers. The bias is a float. On 8-bit
    codes it matches ONNX Runtime's MatMulInteger exactly, and its scaling to rounding error.
    """
    x = layer_operands(site, inputs)[0]
    require_type(x, "input", CODES)
    s_x, z_x = scale_and_zero_point(x)
    return _scaled_sums(site, inputs, lambda q_x: (q_x.astype(float) - z_x, np.array(s_x)))


def prepare_one_range(site: Site, *inputs: Operand | None) -> Plan:
    """A dynamic-range layer whose whole input shares one range, as in ONNX Runtime.

    The codes are those of `dynamic_quantize`. The rest is as in `prepare_float_output`.
    """
    require_type(layer_operands(site, inputs)[0], "input", ["float32"])

    def steps(x: Array) -> tuple[Array, Array]:
        q_x, s_x, z_x = dynamic_codes(x)
        return q_x.astype(float) - z_x, np.array(s_x)

    return _scaled_sums(site, inputs, steps, joins_samples=False)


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
    x, weights, _ = layer_operands(site, inputs)
    require_type(x, "input", ["float32"])
    require_type(weights, "weights' type", ("int8", "int4"))
    if 0 in x.shape:
        raise Declined("its input is empty, and so has no range")
    channel_axis = products_of(site, x, weights).channel_axis
    s_w, _ = scales_and_zero_points(weights, channel_axis)
    is_dense = "asymmetric_inputs" in site.attrs
    if is_dense:
        asymmetric = site.attrs["asymmetric_inputs"]
    else:
        asymmetric = site.node.op != "conv2d" or np.ptp(s_w) > 0
    length = weights.shape[1 - channel_axis] if is_dense else int(np.prod(x.shape[1:]))

    def steps(x: Array) -> tuple[Array, Array]:
        codes, scales = zip(
            *map(_asymmetric if asymmetric else _symmetric, x.reshape(-1, length)), strict=True
        )
        return np.reshape(codes, x.shape).astype(float), np.array(scales)

    return _scaled_sums(site, inputs, steps, reads_weight_zero_points=False)


def _scaled_sums(
    site: Site,
    inputs: tuple[Operand | None, ...],
    steps_of: Steps,
    *,
    joins_samples: bool = True,
    reads_weight_zero_points: bool = True,
) -> Plan:
    """Sum the products of codes, exactly, in float64. Then scale them and add the bias."""
    x, weights, bias = layer_operands(site, inputs)
    require_type(site.output, "output", ["float32"])
    require_one_type(site.output, bias)
    require_type(weights, "weights' type", (*EIGHT_BIT, "int4"))
    products = products_of(site, x, weights)
    s_w, z_w = scales_and_zero_points(weights, products.channel_axis)
    has_offset = reads_weight_zero_points and z_w.any()
    bounds = activation_bounds(site.attrs["activation"])

    def unclamped(watch: Watch, *arrays: Array | None) -> Array:
        x, q_w, bias = layer_operands(site, arrays)
        steps, scales = steps_of(x)
        sums = products.sums(steps, (q_w - z_w if has_offset else q_w).astype(float))
        watch("accumulator", sums if watch.index is None else sums.astype(np.int64))
        s_x = np.repeat(scales.astype(np.float32), sums[..., 0].size // scales.size)
        s_x = watch("the input's scale", s_x.reshape(*sums.shape[:-1], 1))
        factors = s_x * watch("the weights' scale", s_w)
        reals = watch("the accumulator times both scales", sums.astype(np.float32) * factors)
        return reals if bias is None else watch("plus the bias", reals + bias.ravel())

    return Plan(
        lambda *arrays: clamp_floats(unclamped(Watch(), *arrays), bounds),
        products.batch_inputs if joins_samples else (),
        unclamped=unclamped,
    )


OPS = ()
KERNELS = (
    *(Kernel(op, prepare_one_range, methods=(Method.ONE_RANGE,)) for op in LAYERS),
    *(Kernel(op, prepare_dynamic_range) for op in LAYERS),
    *(Kernel(op, prepare_float_output) for op in LAYERS),
)
