"""Softmax over the last axis."""

import math

import numpy as np

from qlab import (
    Array,
    Declined,
    Kernel,
    Method,
    OpDef,
    Operand,
    Plan,
    Site,
    Watch,
)
from qlab.quant import Clamp, Multiplier, high_multiply, shift_half_away, shift_half_up
from qlab_ops.elementwise.unary import exp
from qlab_ops.shared.fixed_math import (
    ALMOST_ONE,
    bit_length,
    exp_of_negative,
    half_reciprocal,
    saturate,
)
from qlab_ops.shared.guards import (
    EIGHT_BIT,
    FLOATS,
    leading_rows,
    output_clamp,
    require_one_type,
    require_type,
    scale_and_zero_point,
)
from qlab_ops.shared.int16_tables import look_up, make_table
from qlab_ops.shared.requantize import rescaled, rounded, shifted
from qlab_ops.shared.signatures import real_number, with_last_axis

_EXP_FRACTION_BITS = 26  # the exponential's argument is Q5.26
_SUM_INTEGER_BITS = 12  # the sum of the exponentials is Q12.19


def prepare_float(site: Site, x: Operand) -> Plan:
    """y = exp(beta * (x - max x)) / the sum of those. Matches LiteRT to rounding error."""
    require_type(x, "input", FLOATS)
    require_one_type(x, site.output)
    beta = site.attrs["beta"]

    def run(x: Array) -> Array:
        exponentials = np.exp((x - x.max(-1, keepdims=True)) * beta)
        return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))

    return Plan(run, batch_inputs=leading_rows(x))


def _log_softmax(x: Array) -> Array:
    gaps = x - x.max(-1, keepdims=True)
    return np.asarray(gaps - np.logaddexp.reduce(gaps, -1, keepdims=True))


def prepare_float_log(site: Site, x: Operand) -> Plan:
    """y = the logarithm of the softmax. Matches LiteRT to rounding error."""
    require_type(x, "input", FLOATS)
    require_one_type(x, site.output)
    return Plan(_log_softmax, batch_inputs=leading_rows(x))


def prepare_integer_log(site: Site, x: Operand) -> Plan:
    """The float answer, rounded to a code. No runtime's own rule is known, so it has a caveat."""
    require_type(x, "input", EIGHT_BIT)
    require_one_type(x, site.output)
    (s_x, _), (s_y, z_y) = map(scale_and_zero_point, (x, site.output))

    def unclamped(watch: Watch, x: Array) -> Array:
        reals = watch("the logarithm of its share", _log_softmax(-s_x * _gaps(watch, x)))
        return shifted(watch, rounded(watch, "over the output's scale", reals / s_y, site), z_y)

    return Plan.clamped(unclamped, output_clamp(site), site.output, batch_inputs=leading_rows(x))


def _require_shares(site: Site, x: Operand, types: tuple[str, ...]) -> tuple[Clamp, int, float]:
    """Give the clamp, the output's zero point, and what one code adds to the exponent."""
    require_type(x, "input", types)
    require_one_type(x, site.output)
    clamp, (s_y, z_y) = output_clamp(site), scale_and_zero_point(site.output)
    steps, zero = (32768, 0) if x.type_name == "int16" else (256, clamp.type_low)
    if not (math.isclose(s_y, 1 / steps, rel_tol=1e-3) and z_y == zero):
        raise Declined(
            f"the output has {site.output.quant}, "
            f"but needs the scale 1/{steps} and the zero point {zero}"
        )
    if not site.attrs["beta"] > 0:
        raise Declined(f"beta is {site.attrs['beta']}, but must be positive on integers")
    return clamp, z_y, site.attrs["beta"] * scale_and_zero_point(x)[0]


def _gaps(watch: Watch, x: Array) -> Array:
    codes = watch("input", x).astype(np.int64)
    return watch("the gap", watch("the largest of its row", codes.max(-1, keepdims=True)) - codes)


def prepare_float_table(site: Site, x: Operand) -> Plan:
    """The softmax in float32, from a table of exp. Matches LiteRT's default path exactly."""
    clamp, z_y, step = _require_shares(site, x, EIGHT_BIT)
    table = exp(np.float32(-step) * np.arange(256, dtype=np.float32))
    s_y = np.float32(scale_and_zero_point(site.output)[0])

    def unclamped(watch: Watch, x: Array) -> Array:
        exps = watch("exp(-gap * scale * beta)", table[_gaps(watch, x)])
        total = watch("the row's sum of those", exps.cumsum(-1)[..., -1:])  # strictly in order
        return shifted(watch, rounded(watch, "in 256ths", exps * (1 / (total * s_y)), site), z_y)

    return Plan.clamped(unclamped, clamp, site.output, batch_inputs=leading_rows(x))


def prepare_int16(site: Site, x: Operand) -> Plan:
    """q_y = round(32768 * softmax), with tables for exp and 1/x. Matches LiteRT exactly."""
    clamp, _, step = _require_shares(site, x, ("int16",))
    multiplier = Multiplier.from_real(step / (10 / 65535))
    real = np.float32 if site.rounding.method == Method.FLOAT32_TABLES else np.float64
    # exp(x) for x from -10 to 0, and 1 / (1 + x) for x from 0 to 1.
    exps_table = make_table(exp, 10 / 65535, 32767, 2 / 65535, real)
    reciprocals = make_table(lambda x: 1 / (1 + x), 1 / 65535, -32768, 2 / 65535, real)

    def unclamped(watch: Watch, x: Array) -> Array:
        argument = rescaled(watch, -_gaps(watch, x), site.rounding.rescale, multiplier) + 32767
        exps = watch("its exponential, times 2^15", look_up(exps_table, saturate(argument, 15)))
        total = watch("the row's sum of those", exps.sum(-1, keepdims=True))
        length = bit_length(total)
        above_one = shift_half_up(total << 17, length) - 2**16  # the sum, shifted into [1, 2)
        reciprocal = look_up(reciprocals, saturate(above_one - 32768, 15))
        watch("2^(14 + the sum's bit length) / the sum", reciprocal)
        return watch("times the exponential, shifted", shift_half_up(exps * reciprocal, length - 1))

    multipliers, batch_inputs = {"input": multiplier}, leading_rows(x)
    return Plan.clamped(
        unclamped, clamp, site.output, multipliers=multipliers, batch_inputs=batch_inputs
    )


def prepare_integer(site: Site, x: Operand) -> Plan:
    """A softmax on 8-bit codes, in fixed point. Matches LiteRT exactly.

    e = exp(-gap * s_x * beta),  where the gap is how far q_x lies below the largest of its row
    q_y = clamp(z_y + round(256 * e / sum(e))),  since s_y is always 1/256
    """
    clamp, z_y, step = _require_shares(site, x, EIGHT_BIT)
    multiplier = Multiplier.from_real(min(step * 2**_EXP_FRACTION_BITS, ALMOST_ONE))
    table = _exponentials(multiplier)

    def unclamped(watch: Watch, x: Array) -> Array:
        exps = watch("exp(-gap * scale * beta), times 2^31", table[_gaps(watch, x)])
        total = shift_half_away(exps, _SUM_INTEGER_BITS).sum(-1, keepdims=True)
        watch("the row's sum of those, times 2^19", total)
        # To divide by the sum, shift it into [1/2, 1), multiply by the reciprocal, and shift back.
        length = bit_length(total)
        reciprocal = half_reciprocal(
            (total << np.maximum(31 - length, 0)) >> np.maximum(length - 31, 0)
        )
        watch("2^(30 + the sum's bit length) / the sum", reciprocal)
        product = watch("times the exponential / 2^31, ties up", high_multiply(reciprocal, exps))
        steps = watch("shifted right to 256ths, ties away", shift_half_away(product, length + 3))
        return shifted(watch, steps, z_y)

    return Plan.clamped(
        unclamped,
        clamp,
        site.output,
        multipliers={"input": multiplier},
        table=table,
        batch_inputs=leading_rows(x),
    )


def _exponentials(multiplier: Multiplier) -> Array:
    """Give the exponential for each of the 256 possible gaps below the largest code."""
    gaps, exponent = np.arange(256, dtype=np.int64), int(multiplier.exponent)
    # Past this gap the argument might not fit Q5.26, and the exponential counts as 0.
    fits = gaps <= math.floor(31 * 2.0 ** (_EXP_FRACTION_BITS - exponent))
    arguments = high_multiply((-gaps * fits) << max(exponent, 0), multiplier.mantissa)
    arguments = shift_half_away(arguments, max(-exponent, 0))
    return np.where(fits, exp_of_negative(arguments, 31 - _EXP_FRACTION_BITS), 0)


OPS = (
    OpDef(
        "softmax",
        "Turns scores along the last axis into shares that add up to 1.",
        attrs={"beta": real_number(1)},
        shapes=with_last_axis,
        fixed_range=(0, 255 / 256),
    ),
    OpDef("log_softmax", "The logarithm of the softmax.", shapes=with_last_axis),
)
KERNELS = (
    *(Kernel("softmax", each) for each in (prepare_integer, prepare_int16, prepare_float)),
    Kernel("softmax", prepare_float_table, methods=(Method.FLOAT32,)),
    Kernel("log_softmax", prepare_integer_log),
    Kernel("log_softmax", prepare_float_log),
)
