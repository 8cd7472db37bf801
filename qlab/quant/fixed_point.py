"""Multiplying by a real number with integers alone.

A real multiplier is held as `mantissa / 2**31 * 2**exponent`. All arithmetic here is in int64,
which has room for the product of any two int32.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qlab.quant.rounding import round_to_whole
from qlab.support.errors import Error
from qlab.support.frozen import Array, array_of_numbers, frozen_array
from qlab.support.text import number

MANTISSA_BITS = 31


@dataclass(frozen=True, eq=False)
class Multiplier:
    """A real multiplier beside its fixed-point form. Each field has one entry per channel."""

    real: Array
    mantissa: Array
    exponent: Array

    @classmethod
    def from_real(cls, real: ArrayLike) -> "Multiplier":
        """Find the nearest fixed-point form, with a mantissa from 2**30 up to 2**31.

        >>> Multiplier.from_real(0.25)
        Multiplier(0.25 = 1073741824 / 2^31 * 2^-1)
        """
        reals = np.asarray(array_of_numbers(real, "A multiplier"), np.float64)
        if not np.isfinite(reals).all():
            raise Error("A multiplier must be finite. Check the scales that it was made from.")
        fraction, exponent = np.frexp(reals)
        mantissa = round_to_whole(fraction * 2.0**MANTISSA_BITS, "half-away").astype(np.int64)
        # A fraction just below 1 rounds up to 2**31, which no int32 holds.
        carried = mantissa == 1 << MANTISSA_BITS
        mantissa, exponent = mantissa >> carried, exponent + carried
        # A shift of over 31 bits leaves nothing of an int32, so runtimes store plain zero.
        kept = exponent >= -MANTISSA_BITS
        return cls(
            frozen_array(reals),
            frozen_array(mantissa * kept, np.int64),
            frozen_array(exponent * kept, np.int64),
        )

    @classmethod
    def from_fixed_point(cls, mantissa: ArrayLike, exponent: ArrayLike) -> "Multiplier":
        """Make a multiplier from the mantissa and the shift that a runtime prints.

        The shift is the `exponent`, so a shift to the right is negative.
        """
        mantissas = frozen_array(as_int64(mantissa, "mantissa"))
        exponents = frozen_array(as_int64(exponent, "exponent"))
        real = mantissas * 2.0 ** (exponents - MANTISSA_BITS)
        return cls(frozen_array(real), mantissas, exponents)

    @property
    def short_mantissa(self) -> Array:
        """The mantissa rounded to 15 bits, for kernels that have no room for 31."""
        return np.asarray(np.minimum(shift_half_up(self.mantissa, 16), 2**15 - 1))

    def __repr__(self) -> str:
        if self.real.size != 1:
            span = f"{number(self.real.min())} to {number(self.real.max())}"
            return f"Multiplier({self.real.size} channels, {span})"
        fixed = f"{self.mantissa.item()} / 2^31 * 2^{self.exponent.item()}"
        return f"Multiplier({number(self.real.item())} = {fixed})"


def as_int64(values: ArrayLike, name: str) -> Array:
    """Convert whole numbers to int64. A fraction raises an `Error` about the argument `name`."""
    array = array_of_numbers(values, name)
    if array.dtype.kind == "f" and (array != np.trunc(array)).any():
        raise Error(f"{name} must hold whole numbers, since fixed point works on integers.")
    return np.asarray(array, np.int64)


def shift_half_up(values: ArrayLike, bits: ArrayLike) -> Array:
    """Divide by 2**bits. Ties go up: -1.5 gives -1."""
    values, bits = as_int64(values, "values"), as_int64(bits, "bits")
    half = (1 << bits) >> 1
    return np.asarray((values + half) >> bits)


def shift_half_away(values: ArrayLike, bits: ArrayLike) -> Array:
    """Divide by 2**bits. Ties go away from zero: -1.5 gives -2."""
    values, bits = as_int64(values, "values"), as_int64(bits, "bits")
    # Taking 1 off a negative value moves only an exact tie to the other side.
    return shift_half_up(values - ((values < 0) & (bits > 0)), bits)


def high_multiply(first: ArrayLike, second: ArrayLike) -> Array:
    """Give first * second / 2**31 with ties up: the product of two fractions held in int32."""
    return shift_half_up(as_int64(first, "first") * as_int64(second, "second"), MANTISSA_BITS)


def wrap_int32(values: ArrayLike) -> Array:
    """Keep the low 32 bits, as a runtime's int32 does when it overflows."""
    return as_int64(values, "values").astype(np.int32).astype(np.int64)
