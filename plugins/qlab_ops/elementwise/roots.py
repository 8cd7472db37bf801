"""Square roots on codes, and `l2_normalize`, which divides by one."""

import math

import numpy as np

from qlab import Array, Declined, Error, Kernel, OpDef, Operand, Plan, Site, Watch
from qlab.quant import Multiplier
from qlab_ops.shared.fixed_math import inverse_sqrt
from qlab_ops.shared.guards import (
    CODES,
    EIGHT_BIT,
    FLOATS,
    leading_rows,
    output_clamp,
    require_one_type,
    require_type,
    rows_of,
    scale_and_zero_point,
)
from qlab_ops.shared.requantize import centered, requantized, shifted
from qlab_ops.shared.signatures import with_last_axis

_ROOT_BITS = 20  # of 1 / sqrt(q - z), between its two rescalings
_LEAST_LENGTH = 1e-6


def _not_negative(watch: Watch, codes: Array, zero_point: int) -> Array:
    steps = centered(watch, "input", codes, zero_point)
    if steps.min(initial=0) < 0:
        raise Error(f"The code {codes.min()} stands for a negative value, which has no root.")
    return steps


def prepare_integer_sqrt(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + floor(sqrt(s_x * (q_x - z_x)) / s_y)).

    Matches LiteRT exactly, which computes it in float32.
    """
    require_type(x, "input", CODES)
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))

    def unclamped(watch: Watch, x: Array) -> Array:
        reals = watch("its real value", _not_negative(watch, x, z_x).astype(np.float32) * s_x)
        steps = watch("its root, over the output's scale", np.sqrt(reals) / s_y)
        return shifted(watch, watch("rounded down", np.minimum(steps, 2**31).astype(np.int64)), z_y)

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=rows_of(site, x))


def prepare_integer_rsqrt(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(1 / sqrt(q_x - z_x) / (sqrt(s_x) * s_y))). Matches LiteRT exactly."""
    require_type(x, "input", EIGHT_BIT)
    require_one_type(x, site.output)
    (s_x, z_x), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))
    rule, clamp = site.rounding.rescale, output_clamp(site)
    divisor = float(np.float32(math.sqrt(s_x)) * np.float32(s_y))
    whole = Multiplier.from_real(1 / divisor if divisor else math.inf)
    multiplier = Multiplier.from_fixed_point(whole.mantissa, whole.exponent - _ROOT_BITS)
    mantissas, exponents = inverse_sqrt(np.arange(256))
    roots = rule(np.ones(256), Multiplier.from_fixed_point(mantissas, exponents + _ROOT_BITS))

    def unclamped(watch: Watch, x: Array) -> Array:
        steps = _not_negative(watch, x, z_x)
        watch(f"1 / sqrt of that, times 2^{_ROOT_BITS}", roots[steps])
        codes = requantized(watch, watch("accumulator", roots[steps]), rule, multiplier, z_y)
        return watch("the highest code for an input of 0", np.where(steps, codes, clamp.high))

    multipliers = {"output": multiplier}
    return Plan.clamped(
        unclamped, clamp, site.output, multipliers=multipliers, batch_inputs=rows_of(site, x)
    )


def prepare_float_normalize(site: Site, x: Operand) -> Plan:
    """y = x / max(sqrt(sum(x^2)), 1e-6). Matches LiteRT to rounding error."""
    require_type(x, "input", FLOATS)
    require_one_type(x, site.output)

    def run(x: Array) -> Array:
        lengths = np.sqrt(np.square(x).sum(-1, keepdims=True))
        return np.asarray(x / np.maximum(lengths, _LEAST_LENGTH))

    return Plan(run, batch_inputs=leading_rows(x))


def prepare_integer_normalize(site: Site, x: Operand) -> Plan:
    """q_y = clamp(z_y + round(128 * v / sqrt(sum(v^2)))), v = q_x - z_x. Matches LiteRT exactly."""
    require_type(x, "input", EIGHT_BIT)
    require_one_type(x, site.output)
    clamp, z_x = output_clamp(site), scale_and_zero_point(x)[1]
    middle = clamp.type_low + 128
    if scale_and_zero_point(site.output) != (1 / 128, middle):
        raise Declined(f"the output needs the scale 1/128 and the zero point {middle}")

    def unclamped(watch: Watch, x: Array) -> Array:
        steps = centered(watch, "input", x, z_x)
        squares = watch("the row's sum of squares", np.square(steps).sum(-1, keepdims=True))
        mantissa, exponent = inverse_sqrt(squares)
        # The factor 128 goes into the input for uint8, and into the multiplier for int8.
        early = 7 if middle else 0
        multiplier = Multiplier.from_fixed_point(mantissa, exponent + 7 - early)
        accumulator = watch("accumulator", steps << early)
        return requantized(watch, accumulator, site.rounding.rescale, multiplier, middle)

    return Plan.clamped(unclamped, clamp, site.output, batch_inputs=leading_rows(x))


OPS = (
    OpDef(
        "l2_normalize",
        "Scales each row along the last axis to the length 1.",
        shapes=with_last_axis,
        fixed_range=(-1, 127 / 128),
    ),
)
KERNELS = (
    Kernel("sqrt", prepare_integer_sqrt),
    Kernel("rsqrt", prepare_integer_rsqrt),
    Kernel("l2_normalize", prepare_integer_normalize),
    Kernel("l2_normalize", prepare_float_normalize),
)
