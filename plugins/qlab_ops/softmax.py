"""Softmax over the last axis."""

import math

import numpy as np

from qlab import (
    Array,
    Attr,
    Declined,
    Error,
    Kernel,
    Node,
    OpDef,
    Operand,
    Plan,
    Shape,
    Site,
    Watch,
)
from qlab.quant import Multiplier, high_multiply, shift_half_away
from qlab_ops.fixed_math import ALMOST_ONE, EXP_FRACTION_BITS, exp_of_negative, half_reciprocal
from qlab_ops.guards import (
    EIGHT_BIT,
    FLOATS,
    output_clamp,
    require_one_type,
    require_type,
    scale_and_zero_point,
)
from qlab_ops.requantize import shifted

_SUM_INTEGER_BITS = 12  # the sum of the exponentials is Q12.19


def _softmax_shape(node: Node, x: Operand) -> Shape:
    if not x.shape or not x.shape[-1]:
        raise Error(f"Its input needs a last axis with some values, but has the shape {x.shape}.")
    return x.shape


def prepare_float(site: Site, x: Operand) -> Plan:
    """y = exp(beta * (x - max x)) / the sum of those. Matches LiteRT to rounding error."""
    require_type(x, "input", FLOATS)
    require_one_type(x, site.output)
    beta = site.attrs["beta"]

    def run(x: Array) -> Array:
        exponentials = np.exp((x - x.max(-1, keepdims=True)) * beta)
        return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))

    return Plan(run, batch_inputs=(0,) if x.rank > 1 else ())


def prepare_integer(site: Site, x: Operand) -> Plan:
    """q_y = clamp(lowest code + round(256 * softmax)), in fixed point. Matches LiteRT exactly."""
    require_type(x, "input", EIGHT_BIT)
    require_one_type(x, site.output)
    clamp = output_clamp(site)
    y_scale, y_zero = scale_and_zero_point(site.output)
    if not (math.isclose(y_scale, 1 / 256, rel_tol=1e-3) and y_zero == clamp.type_low):
        raise Declined(
            f"the output has {site.output.quant}, "
            f"but needs the scale 1/256 and the zero point {clamp.type_low}"
        )
    if not site.attrs["beta"] > 0:
        raise Declined(f"beta is {site.attrs['beta']}, but must be positive on integers")
    step = float(np.float32(site.attrs["beta"])) * scale_and_zero_point(x)[0]
    multiplier = Multiplier.from_real(min(step * 2**EXP_FRACTION_BITS, ALMOST_ONE))
    table = _exponentials(multiplier)

    def unclamped(watch: Watch, x: Array) -> Array:
        codes = watch("input", x).astype(np.int64)
        gaps = watch("the largest of its row", codes.max(-1, keepdims=True)) - codes
        exps = watch("exp(-gap * scale * beta), times 2^31", table[watch("the gap", gaps)])
        total = shift_half_away(exps, _SUM_INTEGER_BITS).sum(-1, keepdims=True)
        watch("the row's sum of those, times 2^19", total)
        # To divide by the sum, shift it into [1/2, 1), multiply by the reciprocal, and shift back.
        length = np.frexp(total)[1].astype(np.int64)
        reciprocal = half_reciprocal(
            (total << np.maximum(31 - length, 0)) >> np.maximum(length - 31, 0)
        )
        watch("2^(30 + the sum's bit length) / the sum", reciprocal)
        product = watch("times the exponential / 2^31, ties up", high_multiply(reciprocal, exps))
        steps = watch("shifted right to 256ths, ties away", shift_half_away(product, length + 3))
        return shifted(watch, steps, y_zero)

    return Plan.clamped(
        unclamped,
        clamp,
        site.output,
        multipliers={"input": multiplier},
        batch_inputs=(0,) if x.rank > 1 else (),
    )


def _exponentials(multiplier: Multiplier) -> Array:
    """Give the exponential for each of the 256 possible gaps below the largest code."""
    gaps, exponent = np.arange(256, dtype=np.int64), int(multiplier.exponent)
    # Past this gap the argument might not fit Q5.26, and the exponential counts as 0.
    fits = gaps <= math.floor(31 * 2.0 ** (EXP_FRACTION_BITS - exponent))
    arguments = high_multiply((-gaps * fits) << max(exponent, 0), multiplier.mantissa)
    return np.where(fits, exp_of_negative(shift_half_away(arguments, max(-exponent, 0))), 0)


OPS = (
    OpDef(
        "softmax",
        "Turns scores along the last axis into shares that add up to 1.",
        attrs={"beta": Attr(1.0, convert=float)},
        shapes=_softmax_shape,
    ),
)
KERNELS = (Kernel("softmax", prepare_integer), Kernel("softmax", prepare_float))
