"""The sum and the difference of two tensors, with broadcasting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Declined, Kernel, Method, OpDef, Operand, Plan, Site, Watch
from qlab.quant import Multiplier, shift_half_away
from qlab_ops.elementwise.raw_values import prepare_on_raw_values
from qlab_ops.shared.guards import (
    CODES,
    EIGHT_BIT,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, requantized, rescaled
from qlab_ops.shared.signatures import ACTIVATION, FLAG, TWO_INPUTS

# q - z, shifted left by this, leaves room in an int32 for the sum of two.
_HEADROOM_BITS = {"int8": 20, "uint8": 20, "int16": 15}
_HEADROOM_FOR_A_SQUARE = 7
_LONGEST_PLAIN_SHIFT = 15  # LiteRT rounds it in an int16, which overflows beyond this


def prepare_sum(function: Callable[..., Any], site: Site, a: Operand, b: Operand) -> Plan:
    """A sum, a difference or a squared difference on codes. Matches LiteRT exactly.

    Codes with different scales cannot be added. So each input first moves to one much finer scale,
    t / 2^20, where t is twice the larger of their scales:

        v_a = round(m_a * (q_a - z_a) * 2^20),  where m_a = s_a / t, and v_b likewise
        q_y = clamp(z_y + round(m_y * (v_a ± v_b))),  where m_y = t / 2^20 / s_y

    int16 codes, and a difference that is to be squared, leave room for fewer than 20 bits.
    """
    squares = function is squared_difference
    require_type(a, "input", EIGHT_BIT if squares else CODES)
    require_one_type(a, b, site.output)
    caveat = _leave_plain_shifts_to_their_kernel(site, a, b)
    (s_a, z_a), (s_b, z_b), (s_y, z_y) = map(scale_and_zero_point, (a, b, site.output))
    bits = _HEADROOM_FOR_A_SQUARE if squares else _HEADROOM_BITS[a.type_name]
    rule, t = site.rounding.rescale, 2 * max(s_a, s_b)
    m_a, m_b = rule.multiplier(s_a, over=t), rule.multiplier(s_b, over=t)
    m_y = rule.multiplier(*[t / 2**bits] * (2 if squares else 1), over=s_y)
    # LiteRT aborts on an m_y of 1 or more. Its left shift could overflow an int32, so a sum that
    # would saturate anyway is limited first.
    limit = (2**31 - 1) >> min(max(int(m_y.exponent), 0), 30)

    def on_fine_scale(watch: Watch, name: str, q: Array, z: int, m: Multiplier) -> Array:
        steps = watch(f"{name}: shifted left by {bits} bits", centered(watch, name, q, z) << bits)
        return rescaled(watch, steps, rule, m, name)

    def unclamped(watch: Watch, q_a: Array, q_b: Array) -> Array:
        v_a = on_fine_scale(watch, "a", q_a, z_a, m_a)
        v_b = on_fine_scale(watch, "b", q_b, z_b, m_b)
        accumulator = watch("accumulator", np.clip(function(v_a, v_b), -limit, limit))
        return requantized(watch, accumulator, rule, m_y, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"a": m_a, "b": m_b, "output": m_y},
        batch_inputs=rows_of(site, a, b),
        caveat=caveat,
    )


def squared_difference(a: Array, b: Array) -> Any:
    """Give (a - b)^2."""
    return np.square(a - b)


def _leave_plain_shifts_to_their_kernel(site: Site, a: Operand, b: Operand) -> str | None:
    """Decline a node that adds by plain shifts. Give a caveat if it asks for them in vain."""
    if (shifts := _plain_shifts(site, a, b)) is None:
        return None
    if _can_shift(shifts, a, b, site.output):
        raise Declined("it adds by plain shifts")
    return f"LiteRT's plain shifts move only one input, by 0 to {_LONGEST_PLAIN_SHIFT} bits"


def _can_shift(shifts: tuple[int, int], *operands: Operand) -> bool:
    has_zero_points = any(scale_and_zero_point(each)[1] for each in operands)
    return min(shifts) == 0 and max(shifts) <= _LONGEST_PLAIN_SHIFT and not has_zero_points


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
    if shifts is None or not _can_shift(shifts, a, b, site.output):
        raise Declined("it does not add by plain shifts")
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


_ATTRS = {"activation": ACTIVATION, "plain_shifts": FLAG}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "squared_difference": squared_difference,
}

OPS = (
    OpDef("add", "a + b.", TWO_INPUTS, attrs=_ATTRS),
    OpDef("sub", "a - b.", TWO_INPUTS, attrs=_ATTRS),
    OpDef("squared_difference", "(a - b)^2.", TWO_INPUTS),
)
KERNELS = (
    *(Kernel(op, partial(prepare_sum, function)) for op, function in _FUNCTIONS.items()),
    Kernel("add", partial(prepare_plain_shift_sum, np.add)),
    Kernel("sub", partial(prepare_plain_shift_sum, np.subtract)),
    *(Kernel(op, partial(prepare_on_raw_values, function)) for op, function in _FUNCTIONS.items()),
)
