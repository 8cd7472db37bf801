"""Multiplying integers as floats, since NumPy has a fast matrix product only for those.

That is exact as long as the float type holds every partial sum: up to 2^24 in a float32, and up to
2^53 in a float64, which no layer reaches.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Array, Operand, Plan, Site, Watch
from qlab.quant import code_range, wrap_int32
from qlab_ops.fast_paths.merged_rounding import merged_requantizer, scratch
from qlab_ops.layers.float_layers import conv_products, layer_operands, products_of
from qlab_ops.layers.integer_products import less_zero_point
from qlab_ops.layers.matmul import oriented
from qlab_ops.shared.guards import scale_and_zero_point
from qlab_ops.shared.layer_guards import has_wide_accumulator, scales_and_zero_points

Prepare = Callable[..., Plan]

_FLOAT32_EXACT = 2**24


def prepare_layer_in_floats(plain: Prepare, site: Site, *inputs: Operand | None) -> Plan:
    """A convolution or a dense layer. The weights tell in advance whether float32 will do."""
    plan = plain(site, *inputs)
    x, weights, bias = layer_operands(site, inputs)
    products, m = products_of(site, x, weights), plan.multipliers["output"]
    is_wide = has_wide_accumulator(x, bias)
    rule = site.rounding.wide_rescale if is_wide else site.rounding.rescale
    z_x, z_y = (scale_and_zero_point(each)[1] for each in (x, site.output))
    z_w = scales_and_zero_points(weights, products.channel_axis)[1]
    stored = None if weights.data is None else weights.data - z_w
    reach = max(abs(code - z_x) for code in code_range(x.dtype))
    largest = np.inf if stored is None else _largest_sum(reach, stored, products.channel_axis)
    carrier = np.float32 if largest < _FLOAT32_EXACT else np.float64
    stored = None if stored is None else stored.astype(carrier)

    def unclamped(*arrays: Array | None) -> Array:
        q_x, q_w, q_bias = layer_operands(site, arrays)
        filters = (q_w - z_w).astype(carrier) if stored is None else stored
        sums = products.sums(np.subtract(q_x, z_x, dtype=carrier), filters).astype(np.int64)
        sums = sums if q_bias is None else sums + q_bias.ravel()
        return np.asarray(rule(sums if is_wide else wrap_int32(sums), m) + z_y)

    fast = _computed_by(unclamped, plan, site)
    if stored is None or (bias and bias.data is None):
        return fast
    channels = weights.shape[products.channel_axis]
    offsets = bias.values.ravel().astype(np.int64) if bias else np.zeros(channels, np.int64)
    assert plan.clamp
    requantize = merged_requantizer(rule, m, offsets, z_y, plan.clamp, site.output.dtype)
    if requantize is None or largest + np.abs(offsets).max() >= 2**31:
        return fast

    def run(*arrays: Array | None) -> Array:
        q_x = layer_operands(site, arrays)[0]
        centered = scratch("centered", q_x.shape, carrier)
        np.copyto(centered, q_x)
        centered -= z_x
        return requantize(products.sums(centered, stored))

    return replace(fast, run=run, footprint=8)


def _largest_sum(largest_input: int, centered_weights: Array, channel_axis: int) -> int:
    """Bound the sum of |products| for any one output, over all centered inputs up to this size."""
    other_axes = tuple(axis for axis in range(centered_weights.ndim) if axis != channel_axis)
    return largest_input * int(np.abs(centered_weights).sum(other_axes).max(initial=0))


def prepare_matmul_in_floats(plain: Prepare, site: Site, a: Operand, b: Operand) -> Plan:
    """A product of two matrices of codes, in float64."""
    plan, is_wide = plain(site, a, b), a.type_name == "int16"
    rule = site.rounding.wide_rescale if is_wide else site.rounding.rescale
    assert b.quant
    z_a, z_y = (scale_and_zero_point(each)[1] for each in (a, site.output))
    z_b, m = b.quant.zero_points(b.rank), plan.multipliers["output"]

    def unclamped(q_a: Array, q_b: Array) -> Array:
        left, right = oriented(site.node, q_a.astype(float) - z_a, q_b.astype(float) - z_b)
        sums = (left @ right).astype(np.int64)
        return np.asarray(rule(sums if is_wide else wrap_int32(sums), m) + z_y)

    return _computed_by(unclamped, plan, site)


def prepare_conv_integer_in_floats(plain: Prepare, site: Site, *inputs: Any) -> Plan:
    """A convolution that stops at the accumulator, in float64."""
    plan, products = plain(site, *inputs), conv_products(site, *inputs[:2])

    def unclamped(q_x: Array, q_w: Array, z_x: Array | None, z_w: Array | None) -> Array:
        filters = less_zero_point(q_w, z_w if z_w is None else z_w.reshape(-1, 1, 1, 1), float)
        return wrap_int32(products.sums(less_zero_point(q_x, z_x, float), filters).astype(np.int64))

    return _computed_by(unclamped, plan, site)


def prepare_matmul_integer_in_floats(plain: Prepare, site: Site, *inputs: Any) -> Plan:
    """A matrix product that stops at the accumulator. Constant weights may allow float32."""
    plan, stored = plain(site, *inputs), _in_float32(site, inputs[1], inputs[3])

    def unclamped(q_a: Array, q_b: Array, z_a: Array | None, z_b: Array | None) -> Array:
        if stored is None:
            a, b = less_zero_point(q_a, z_a, float), less_zero_point(q_b, z_b, float)
            return wrap_int32(np.matmul(*oriented(site.node, a, b)).astype(np.int64))
        rows = less_zero_point(q_a, z_a, np.float32).reshape(-1, len(stored))
        return (rows @ stored).astype(np.int32).reshape(*q_a.shape[:-1], stored.shape[1])

    return _computed_by(unclamped, plan, site)


def _in_float32(site: Site, weights: Operand, zero_point: Operand | None) -> Array | None:
    """Give one constant matrix less its zero point, if no sum with 8-bit inputs can be inexact."""
    is_plain = weights.rank == 2 and not (site.attrs["transpose_a"] or site.attrs["transpose_b"])
    varies = any(each and (each.data is None or each.is_state) for each in (weights, zero_point))
    if varies or not is_plain or 0 in weights.shape:
        return None
    centered = less_zero_point(weights.values, zero_point.data if zero_point else None, np.float32)
    return centered if _largest_sum(255, centered, channel_axis=1) < _FLOAT32_EXACT else None


def _computed_by(quickly: Callable[..., Array], plain: Plan, site: Site) -> Plan:
    """Give a plan that finds the values before the clamp `quickly`, unless someone is watching."""

    def unclamped(watch: Watch, *arrays: Array | None) -> Array:
        assert plain.unclamped
        return quickly(*arrays) if watch.index is None else plain.unclamped(watch, *arrays)

    assert plain.clamp
    run = Plan.clamped(unclamped, plain.clamp, site.output).run
    return replace(plain, run=run, unclamped=unclamped)
