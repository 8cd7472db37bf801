"""Element-wise arithmetic on two tensors, with broadcasting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Declined, Input, Kernel, Method, OpDef, Operand, Plan, Site, Watch
from qlab.quant import RESCALES, Multiplier, shift_half_away, shift_half_up
from qlab_ops.fast_paths.one_shift import tabulated
from qlab_ops.shared.guards import (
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
from qlab_ops.shared.requantize import centered, requantized, rescaled, shifted
from qlab_ops.shared.signatures import ACTIVATION, FLAG

TWO_INPUTS = (Input("a"), Input("b"))

# q - z, shifted left by this, leaves room in an int32 for the sum of two.
_HEADROOM_BITS = {"int8": 20, "uint8": 20, "int16": 15}
_HEADROOM_FOR_A_SQUARE = 7
_LONGEST_PLAIN_SHIFT = 15  # LiteRT rounds it in an int16, which overflows beyond this


def prepare_plain(
    function: Callable[..., Any], site: Site, a: Operand, b: Operand, *, raw_codes: bool = False
) -> Plan:
    """y = activation(function(a, b)), on floats, or on integers that stand for themselves."""
    require_one_type(a, b, site.output)
    if a.dtype.kind not in "iuf":
        raise Declined(f"the inputs are {a.type_name}, not real numbers")
    # A runtime ignores parameters on wide integers, which hold sizes and indexes.
    if (
        not raw_codes
        and a.type_name in CODES
        and any(operand.quant for operand in (a, b, site.output))
    ):
        raise Declined("its tensors are quantized")
    bounds = activation_bounds(site.attrs.get("activation", "none"))
    if a.dtype.kind == "f":
        return Plan(lambda a, b: clamp_floats(function(a, b), bounds), rows_of(site, a, b))

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        return watch(f"{function.__name__} of the two", function(watch("a", a), watch("b", b)))

    clamp = output_clamp(site, on_raw_values=True)
    return Plan.clamped(unclamped, clamp, site.output, batch_inputs=rows_of(site, a, b))


def squared_difference(a: Array, b: Array) -> Any:
    """Give (a - b)^2."""
    return np.square(a - b)


def prepare_integer_sum(function: Callable[..., Any], site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((v_a ± v_b) * t / (2**20 * s_y))). Matches LiteRT exactly.

    Codes with different scales cannot be added. So each input first moves to one much finer
    scale: v = round(2**20 * (q - z) * s / t), where t is twice the larger of the two scales.
    int16 codes, and a difference that is to be squared, leave room for fewer than 20 bits.
    """
    squares = function is squared_difference
    require_type(a, "input", EIGHT_BIT if squares else CODES)
    require_one_type(a, b, site.output)
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = map(
        scale_and_zero_point, (a, b, site.output)
    )
    bits = _HEADROOM_FOR_A_SQUARE if squares else _HEADROOM_BITS[a.type_name]
    rule, common_scale = site.rounding.rescale, 2 * max(a_scale, b_scale)
    multipliers = {
        "a": rule.multiplier(a_scale, over=common_scale),
        "b": rule.multiplier(b_scale, over=common_scale),
        "output": rule.multiplier(*[common_scale / 2**bits] * (1 + squares), over=y_scale),
    }
    # LiteRT aborts on an output multiplier of 1 or more. Its left shift could overflow an int32,
    # so a sum that would saturate anyway is limited first.
    limit = (2**31 - 1) >> min(max(int(multipliers["output"].exponent), 0), 30)

    def on_common_scale(watch: Watch, name: str, codes: Array, zero_point: int) -> Array:
        steps = centered(watch, name, codes, zero_point) << bits
        watch(f"{name}: shifted left by {bits} bits", steps)
        return rescaled(watch, steps, rule, multipliers[name], name)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        total = function(
            on_common_scale(watch, "a", a, a_zero), on_common_scale(watch, "b", b, b_zero)
        )
        total = watch("accumulator", np.clip(total, -limit, limit))
        return requantized(watch, total, rule, multipliers["output"], y_zero)

    plan = Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers=multipliers,
        batch_inputs=rows_of(site, a, b),
        caveat=None
        if _plain_shifts(site, a, b) is None
        else f"LiteRT's plain shifts move only one input, by 0 to {_LONGEST_PLAIN_SHIFT} bits",
    )
    return tabulated(plan, a, b)


def _plain_shifts(site: Site, a: Operand, b: Operand) -> tuple[int, int] | None:
    """Give log2(s_y / s) for both inputs, if the node asks for plain shifts and can have them."""
    is_asked = site.attrs.get("plain_shifts") and site.rounding.method == Method.REFERENCE
    if not is_asked or any(each.type_name != "int16" for each in (a, b, site.output)):
        return None
    powers = np.log2([scale_and_zero_point(each)[0] for each in (a, b, site.output)])
    if not np.allclose(powers, np.rint(powers), 0, 1e-3):  # LiteRT's own tolerance
        return None
    a_power, b_power, y_power = map(round, powers)
    return y_power - a_power, y_power - b_power


def prepare_plain_shift_sum(function: np.ufunc, site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(round(q_a * s_a / s_y) ± round(q_b * s_b / s_y)). Matches LiteRT exactly.

    Where int16 scales are all powers of two, `plain_shifts` asks for this. One input has the
    output's scale, and the other is shifted to it. So it is rounded before the sum, not after.
    """
    shifts = _plain_shifts(site, a, b)
    if shifts is None or min(shifts) != 0 or max(shifts) > _LONGEST_PLAIN_SHIFT:
        raise Declined("it does not add by plain shifts")
    if any(scale_and_zero_point(each)[1] for each in (a, b, site.output)):
        raise Declined("plain shifts need zero points of 0")
    bits = dict(zip("ab", shifts, strict=True))

    def on_output_scale(watch: Watch, name: str, codes: Array) -> Array:
        steps = shift_half_away(watch(name, codes).astype(np.int64), bits[name])
        return watch(f"{name}: divided by 2^{bits[name]}, ties away from zero", steps)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        total = function(on_output_scale(watch, "a", a), on_output_scale(watch, "b", b))
        return watch("accumulator", total)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={name: Multiplier.from_real(2.0**-shift) for name, shift in bits.items()},
        batch_inputs=rows_of(site, a, b),
    )


def prepare_one_shift_sum(sign: int, site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((M_a * (q_a - z_a) ± M_b * (q_b - z_b)) / 2**k)), with ties up.

    M = round(2**k * s / s_y), where k gives the larger one 21 bits. Matches XNNPACK exactly.
    """
    if site.rounding.method != Method.ONE_SHIFT:
        raise Declined("the runtime does not add with a single shift")
    require_type(a, "input", EIGHT_BIT)
    require_one_type(a, b, site.output)
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = map(
        scale_and_zero_point, (a, b, site.output)
    )
    ratios = RESCALES["float32"].multiplier([a_scale, b_scale], over=y_scale).real
    bits = max(21 - int(np.frexp(ratios.max())[1]), 0)
    a_factor, b_factor = np.rint(np.minimum(ratios * 2.0**bits, 2**31)).astype(np.int64)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        first = centered(watch, "a", a, a_zero) * watch(f"a's multiplier, times 2^{bits}", a_factor)
        second = centered(watch, "b", b, b_zero) * watch(
            f"b's multiplier, times 2^{bits}", b_factor
        )
        total = shift_half_up(watch("accumulator", first + sign * second), min(bits, 62))
        return shifted(watch, watch(f"divided by 2^{bits}, ties up", total), y_zero)

    fits = ratios.min() >= 2**-10 and ratios.max() < 2**8
    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers=dict(zip("ab", map(Multiplier.from_real, ratios), strict=True)),
        batch_inputs=rows_of(site, a, b),
        caveat=None if fits else "XNNPACK leaves a sum with such scales to another kernel",
    )


def prepare_integer_product(site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((q_a - z_a) * (q_b - z_b) * s_a * s_b / s_y)).

    Matches LiteRT exactly.
    """
    require_type(a, "input", CODES)
    require_one_type(a, b, site.output)
    (a_scale, a_zero), (b_scale, b_zero), (y_scale, y_zero) = map(
        scale_and_zero_point, (a, b, site.output)
    )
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
    if a.dtype.kind not in "biuf":
        raise Declined(f"values of the type {a.type_name} have no order")
    if a.dtype.kind not in "iu":
        return Plan(function, rows_of(site, a, b))

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        return watch(function.__name__, function(watch("a", a), watch("b", b)))

    return Plan.clamped(
        unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, a, b)
    )


_FUSED = {"activation": ACTIVATION}
_SUM_ATTRS = {**_FUSED, "plain_shifts": FLAG}

OPS = (
    OpDef("add", "a + b.", TWO_INPUTS, attrs=_SUM_ATTRS),
    OpDef("sub", "a - b.", TWO_INPUTS, attrs=_SUM_ATTRS),
    OpDef("mul", "a * b.", TWO_INPUTS, attrs=_FUSED),
    OpDef("maximum", "The larger of a and b.", TWO_INPUTS, keeps_quantization=True, rounds=False),
    OpDef("minimum", "The smaller of a and b.", TWO_INPUTS, keeps_quantization=True, rounds=False),
    OpDef("squared_difference", "(a - b)^2.", TWO_INPUTS),
    OpDef("pow", "a to the power of b.", TWO_INPUTS),
)
KERNELS = (
    Kernel("add", partial(prepare_one_shift_sum, 1)),
    Kernel("sub", partial(prepare_one_shift_sum, -1)),
    Kernel("add", partial(prepare_plain_shift_sum, np.add)),
    Kernel("sub", partial(prepare_plain_shift_sum, np.subtract)),
    Kernel("add", partial(prepare_integer_sum, np.add)),
    Kernel("add", partial(prepare_plain, np.add)),
    Kernel("sub", partial(prepare_integer_sum, np.subtract)),
    Kernel("sub", partial(prepare_plain, np.subtract)),
    Kernel("mul", prepare_integer_product),
    Kernel("mul", partial(prepare_plain, np.multiply)),
    Kernel("maximum", partial(prepare_selection, np.maximum)),
    Kernel("minimum", partial(prepare_selection, np.minimum)),
    Kernel("squared_difference", partial(prepare_integer_sum, squared_difference)),
    Kernel("squared_difference", partial(prepare_plain, squared_difference)),
    Kernel("pow", partial(prepare_plain, np.power)),
)
