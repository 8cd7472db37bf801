"""Element-wise arithmetic on two tensors, with broadcasting."""

from functools import partial

import numpy as np

from qlab import Array, Declined, Input, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab_ops.guards import (
    CODES,
    EIGHT_BIT,
    activation_bounds,
    clamp_floats,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.requantize import centered, requantized, rescaled
from qlab_ops.signatures import ACTIVATION

TWO_INPUTS = (Input("a"), Input("b"))

# 9 bits of q - z, shifted by this, leave room in an int32 for the sum of two.
_HEADROOM_BITS = 20


def prepare_plain(function: np.ufunc, site: Site, a: Operand, b: Operand) -> Plan:
    """y = activation(function(a, b)), on floats, or on integers that stand for themselves."""
    require_one_type(a, b, site.output)
    if a.dtype.kind not in "iuf":
        raise Declined(f"the inputs are {a.type_name}, not real numbers")
    # A runtime ignores parameters on wide integers, which hold sizes and indexes.
    if a.type_name in CODES and any(operand.quant for operand in (a, b, site.output)):
        raise Declined("its tensors are quantized")
    bounds = activation_bounds(site.attrs.get("activation", "none"))
    if a.dtype.kind == "f":
        return Plan(lambda a, b: clamp_floats(function(a, b), bounds), rows_of(site, a, b))

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        return watch(f"{function.__name__} of the two", function(watch("a", a), watch("b", b)))

    clamp = output_clamp(site, on_raw_values=True)
    return Plan.clamped(unclamped, clamp, site.output, batch_inputs=rows_of(site, a, b))


def prepare_integer_sum(function: np.ufunc, site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((v_a ± v_b) * t / (2**20 * s_y))). Matches LiteRT exactly.

    Codes with different scales cannot be added. So each input first moves to one much finer
    scale: v = round(2**20 * (q - z) * s / t), where t is twice the larger of the two scales.
    """
    require_type(a, "input", EIGHT_BIT)
    require_one_type(a, b, site.output)
    (a_scale, a_zero), (b_scale, b_zero) = scale_and_zero_point(a), scale_and_zero_point(b)
    y_scale, y_zero = scale_and_zero_point(site.output)
    rule, common_scale = site.rounding.rescale, 2 * max(a_scale, b_scale)
    multipliers = {
        "a": rule.multiplier(a_scale, over=common_scale),
        "b": rule.multiplier(b_scale, over=common_scale),
        "output": rule.multiplier(common_scale, over=2**_HEADROOM_BITS * y_scale),
    }
    # LiteRT aborts on an output multiplier of 1 or more. Its left shift could overflow an int32,
    # so a sum that would saturate anyway is limited first.
    limit = (2**31 - 1) >> min(max(int(multipliers["output"].exponent), 0), 30)

    def on_common_scale(watch: Watch, name: str, codes: Array, zero_point: int) -> Array:
        steps = centered(watch, name, codes, zero_point) << _HEADROOM_BITS
        watch(f"{name}: shifted left by {_HEADROOM_BITS} bits", steps)
        return rescaled(watch, steps, rule, multipliers[name], name)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        total = function(
            on_common_scale(watch, "a", a, a_zero), on_common_scale(watch, "b", b, b_zero)
        )
        total = watch("accumulator", np.clip(total, -limit, limit))
        return requantized(watch, total, rule, multipliers["output"], y_zero)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers=multipliers,
        batch_inputs=rows_of(site, a, b),
    )


def prepare_integer_product(site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((q_a - z_a) * (q_b - z_b) * s_a * s_b / s_y)).

    Matches LiteRT exactly.
    """
    require_type(a, "input", EIGHT_BIT)
    require_one_type(a, b, site.output)
    (a_scale, a_zero), (b_scale, b_zero) = scale_and_zero_point(a), scale_and_zero_point(b)
    y_scale, y_zero = scale_and_zero_point(site.output)
    rule = site.rounding.rescale
    multiplier = rule.multiplier(a_scale, b_scale, over=y_scale)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        product = centered(watch, "a", a, a_zero) * centered(watch, "b", b, b_zero)
        return requantized(watch, watch("accumulator", product), rule, multiplier, y_zero)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=rows_of(site, a, b),
    )


def prepare_selection(function: np.ufunc, site: Site, a: Operand, b: Operand) -> Plan:
    """y = the larger, or the smaller, of a and b. Matches LiteRT exactly.

    Like LiteRT it compares raw codes, which is right only if all tensors share their parameters.
    """
    require_one_type(a, b, site.output)
    if a.dtype.kind not in "iu":
        return Plan(function, rows_of(site, a, b))

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        return watch(function.__name__, function(watch("a", a), watch("b", b)))

    return Plan.clamped(
        unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, a, b)
    )


_FUSED = {"activation": ACTIVATION}

OPS = (
    OpDef("add", "a + b.", TWO_INPUTS, attrs=_FUSED),
    OpDef("sub", "a - b.", TWO_INPUTS, attrs=_FUSED),
    OpDef("mul", "a * b.", TWO_INPUTS, attrs=_FUSED),
    OpDef("maximum", "The larger of a and b.", TWO_INPUTS, keeps_quantization=True, rounds=False),
)
KERNELS = (
    Kernel("add", partial(prepare_integer_sum, np.add)),
    Kernel("add", partial(prepare_plain, np.add)),
    Kernel("sub", partial(prepare_integer_sum, np.subtract)),
    Kernel("sub", partial(prepare_plain, np.subtract)),
    Kernel("mul", prepare_integer_product),
    Kernel("mul", partial(prepare_plain, np.multiply)),
    Kernel("maximum", partial(prepare_selection, np.maximum)),
)
