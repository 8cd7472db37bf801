"""The ways in which runtimes multiply an integer by a real number and round the product.

This step takes an accumulator to the output's scale, and is also called requantizing. Most rules
differ only by one code, on or near a tie: a product halfway between two integers. With the
multiplier 1/4:

    value     -6  -2   1   5
    double    -2  -1   1   2
    up        -1   0   1   2
    single    -1   0   0   1
    short     -1   0   0   1
    coarse    -1   0   0   1
    real      -2  -1   0   1
    float32   -2   0   0   1

5 / 4 is nearer to 1, yet the first two rules give 2. They halve and round twice: 2.5 becomes 3, and
1.5 then becomes 2.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qlab.quant.fixed_point import (
    MANTISSA_BITS,
    Multiplier,
    as_int64,
    shift_half_away,
    shift_half_up,
    wrap_int32,
)
from qlab.quant.rounding import round_to_whole
from qlab.support.errors import check_type
from qlab.support.frozen import Array, FrozenMap

Stage: TypeAlias = tuple[str, Callable[[Array, Multiplier], Array]]


@dataclass(frozen=True)
class Rescale:
    """One way to compute round(value * multiplier), as a list of labelled stages.

    `precision` is the type in which the multiplier is formed from the scales; "mixed" multiplies
    them in float32 and divides in float64. A rule that `uses_fixed_point` reads the multiplier's
    mantissa and exponent; the others read the real number.
    """

    name: str
    summary: str = field(repr=False)
    stages: tuple[Stage, ...] = field(repr=False)
    precision: Literal["float64", "float32", "mixed"] = field(default="float64", repr=False)
    uses_fixed_point: bool = field(default=True, repr=False)

    def multiplier(self, *scales: ArrayLike, over: ArrayLike) -> Multiplier:
        """Give the multiplier (product of `scales`) / `over`, computed in this rule's precision.

        For a convolution, `multiplier(s_x, s_w, over=s_y)` gives s_x * s_w / s_y.
        """
        first = np.float64 if self.precision == "float64" else np.float32
        second = np.float32 if self.precision == "float32" else np.float64
        with np.errstate(all="ignore"):  # from_real reports it
            product = math.prod(np.asarray(scale, first) for scale in scales)
            return Multiplier.from_real(np.divide(product, over, dtype=second))

    def steps(self, values: ArrayLike, multiplier: Multiplier) -> Iterator[tuple[str, Array]]:
        """Give each stage's label and values. The last are the result, in int64."""
        check_type("multiplier", multiplier, Multiplier, "qlab.quant.Multiplier.from_real(real)")
        current = as_int64(values, "values")
        for label, stage in self.stages:
            current = stage(current, multiplier)
            yield label, current

    def __call__(self, values: ArrayLike, multiplier: Multiplier) -> Array:
        """Give the rounded products, in int64."""
        *_, (_, result) = self.steps(values, multiplier)
        return result

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Kernels know the built-in rules by identity, so another process must get its own.
        is_built_in = RESCALES.get(self.name) is self
        return self.name.upper() if is_built_in else super().__reduce_ex__(protocol)


def _times_mantissa(values: Array, multiplier: Multiplier) -> Array:
    """Give values * mantissa in int64, after shifting left by the exponent if that is positive."""
    if (multiplier.exponent > 0).any():
        # A multiplier of 1 or more shifts left first, in int32, where it can overflow.
        values = wrap_int32(values << np.maximum(multiplier.exponent, 0))
    return np.asarray(values * multiplier.mantissa)


def _right_shift(multiplier: Multiplier) -> Array:
    """Give the number of bits to shift right: -exponent, or 0 if the exponent is positive."""
    return np.asarray(np.maximum(-multiplier.exponent, 0))


def _to_int64(products: Array, mode: str) -> Array:
    return round_to_whole(np.clip(products, -(2.0**62), 2.0**62), mode).astype(np.int64)


_HIGH_MULTIPLY: tuple[Stage, ...] = (
    ("times the mantissa, after any left shift", _times_mantissa),
    ("divided by 2^31, ties up", lambda x, _: shift_half_up(x, MANTISSA_BITS)),
)

DOUBLE = Rescale(
    "double",
    "fixed point, rounding twice: ties up, then ties away from zero, as in the reference kernels",
    (
        *_HIGH_MULTIPLY,
        ("shifted right, ties away from zero", lambda x, m: shift_half_away(x, _right_shift(m))),
    ),
)
UP = Rescale(
    "up",
    "fixed point, rounding twice: ties up both times, as in LiteRT's optimized kernels",
    (*_HIGH_MULTIPLY, ("shifted right, ties up", lambda x, m: shift_half_up(x, _right_shift(m)))),
)
SINGLE = Rescale(
    "single",
    "fixed point, rounding once: ties up",
    (
        ("times the mantissa", lambda x, m: x * m.mantissa),
        (
            "divided by 2^(31 - exponent), ties up",
            lambda x, m: shift_half_up(x, np.maximum(MANTISSA_BITS - m.exponent, 0)),
        ),
    ),
)
SHORT = Rescale(
    "short",
    "fixed point with a 15-bit mantissa, rounding once: ties up",
    (
        ("times the mantissa, rounded to 15 bits", lambda x, m: x * m.short_mantissa),
        (
            "divided by 2^(15 - exponent), ties up",
            lambda x, m: shift_half_up(x, np.maximum(15 - m.exponent, 0)),
        ),
    ),
)
COARSE = Rescale(
    "coarse",
    "a multiplier in whole 256ths, rounding once: ties up",
    (
        (
            "times the multiplier, in whole 256ths",
            lambda x, m: x * _to_int64(256 * m.real, "half-even"),
        ),
        ("divided by 256, ties up", lambda x, _: shift_half_up(x, 8)),
    ),
    precision="float32",
    uses_fixed_point=False,
)
REAL = Rescale(
    "real",
    "a float64 product, with ties away from zero",
    (
        ("times the multiplier, in float64", lambda x, m: x * m.real),
        ("rounded, ties away from zero", lambda x, _: _to_int64(x, "half-away")),
    ),
    uses_fixed_point=False,
)
FLOAT32 = Rescale(
    "float32",
    "a float32 product, with ties to even, as in XNNPACK",
    (
        (
            "times the multiplier, in float32",
            lambda x, m: x.astype(np.float32) * m.real.astype(np.float32),
        ),
        ("rounded, ties to even", lambda x, _: _to_int64(x, "half-even")),
    ),
    precision="float32",
    uses_fixed_point=False,
)

# The most widespread come first, which is how `qlab.diff` lists those that fit.
RESCALES: Mapping[str, Rescale] = FrozenMap(
    {rule.name: rule for rule in (DOUBLE, UP, FLOAT32, REAL, SINGLE, SHORT, COARSE)},
    kind="rescaling rule",
)
