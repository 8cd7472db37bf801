"""Division and its relatives, with broadcasting."""

from functools import partial
from typing import Any

import numpy as np

from qlab import Array, Error, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab.quant import shift_half_away
from qlab_ops.elementwise.raw_values import prepare_on_raw_values
from qlab_ops.shared.fixed_math import bit_length, half_reciprocal, times
from qlab_ops.shared.guards import (
    CODES,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, shifted
from qlab_ops.shared.signatures import ACTIVATION, TWO_INPUTS


def _divisor(b: Array) -> Array:
    if b.dtype.kind != "f" and not b.all():
        raise Error("It divides an integer by zero.")
    return b


def quotient(a: Array, b: Array) -> Any:
    """Divide. Integers round toward zero, as in C."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, _divisor(b))) // b


def floored_quotient(a: Array, b: Array) -> Any:
    """Divide, and round down."""
    if a.dtype.kind == "f":
        return np.floor(a.astype(np.float64) / b).astype(a.dtype)
    return a // _divisor(b)


def remainder(a: Array, b: Array) -> Any:
    """Give what `floored_quotient` leaves."""
    return np.mod(a, _divisor(b))


def truncated_remainder(a: Array, b: Array) -> Any:
    """Give what a division that rounds toward zero leaves. It has the sign of a, as in C."""
    return np.fmod(a, _divisor(b))


def prepare_integer(site: Site, a: Operand, b: Operand) -> Plan:
    """q_y = clamp(z_y + round((q_a - z_a) / (q_b - z_b) * s_a / (s_b * s_y))).

    It multiplies by a fixed-point reciprocal. Matches LiteRT exactly.
    """
    require_type(a, "input", CODES)
    require_one_type(a, b, site.output)
    (s_a, z_a), (s_b, z_b), (s_y, z_y) = map(scale_and_zero_point, (a, b, site.output))
    multiplier = site.rounding.rescale.multiplier(s_a, over=s_b * s_y)

    def unclamped(watch: Watch, a: Array, b: Array) -> Array:
        above, below = centered(watch, "a", a, z_a), _divisor(centered(watch, "b", b, z_b))
        above, below = above * np.sign(below), np.abs(below)
        # Both are shifted left as far as an int32 allows, and the last shift undoes that.
        room, length = 31 - bit_length(np.where(above < 0, ~above, above)), bit_length(below)
        reciprocal = half_reciprocal(below << (31 - length))
        watch("2^(30 + b's bit length) / b", reciprocal)
        product = watch("accumulator", times(above << room, reciprocal))
        product = watch("times the mantissa / 2^31", times(product, multiplier.mantissa))
        shift = watch("the shift to the right", room + length - 1 - multiplier.exponent)
        steps = watch(
            "shifted, ties away from zero", shift_half_away(product, np.clip(shift, 0, 62))
        )
        # LiteRT shifts an int32 even by 32 bits or more. C leaves that undefined. x86-64 and Arm64
        # take the count modulo 32, so a quotient that should be 0 comes out as something else.
        overshot = (product >> shift % 32) + (product >= 0)
        steps = watch(
            "as LiteRT has it if the shift is over 31", np.where(shift > 31, overshot, steps)
        )
        return shifted(watch, steps, z_y)

    return Plan.clamped(
        unclamped,
        output_clamp(site),
        site.output,
        multipliers={"output": multiplier},
        batch_inputs=rows_of(site, a, b),
    )


OPS = (
    OpDef("div", "a / b.", TWO_INPUTS, attrs={"activation": ACTIVATION}),
    OpDef("floor_div", "a / b, rounded down, on raw numbers.", TWO_INPUTS, rounds=False),
    OpDef("floor_mod", "What floor_div leaves.", TWO_INPUTS, rounds=False),
    OpDef("trunc_mod", "What a / b leaves if it is rounded toward 0.", TWO_INPUTS),
)
KERNELS = (
    Kernel("div", prepare_integer),
    Kernel("div", partial(prepare_on_raw_values, quotient)),
    Kernel("floor_div", partial(prepare_on_raw_values, floored_quotient, raw_codes=True)),
    Kernel("floor_mod", partial(prepare_on_raw_values, remainder, raw_codes=True)),
    Kernel("trunc_mod", partial(prepare_on_raw_values, truncated_remainder)),
)
