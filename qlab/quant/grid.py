"""A grid: the few values, or *levels*, that a code can stand for before it is scaled.

    int3         -4   -3   -2   -1    0    1    2    3          even steps
    float4_e2m1   0  0.5  1  1.5  2    3    4         6         steps that double; signed
    a table      any levels, such as the quantiles of a bell curve

The three kinds have the same methods. Those take *steps*: real values divided by their scale.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from qlab.quant.types import SMALL_FLOATS, code_range, is_small_float, parse_type
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import Array, array_of_numbers


@dataclass(frozen=True)
class IntegerGrid:
    """The whole numbers of a type such as "int4" or "uint8". Ties go to the even one."""

    type_name: str

    def __post_init__(self) -> None:
        code_range(self.type_name)  # raises unless it is an integer type

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest level."""
        return code_range(self.type_name)

    @property
    def bits(self) -> int:
        """The width of a code."""
        return (self.size - 1).bit_length()

    @property
    def size(self) -> int:
        """The number of levels, which may be far too many to list."""
        return int(self.bounds[1] - self.bounds[0]) + 1

    @property
    def levels(self) -> Array:
        """All levels, from the lowest to the highest."""
        return np.arange(self.bounds[0], self.bounds[1] + 1, dtype=np.float32)

    def nearest(self, steps: Array) -> Array:
        """Return the nearest levels."""
        return np.asarray(np.rint(steps).clip(*self.bounds))

    def clips(self, steps: Array) -> Array:
        """Tell which steps would round to a level past the ends, if the grid went on."""
        low, high = self.bounds  # the first is even and the second odd, which settles the ties
        return np.asarray((steps < low - 0.5) | (steps >= high + 0.5))

    def encode(self, steps: Array) -> Array:
        """Return the codes of the nearest levels."""
        return self.nearest(steps).astype(parse_type(self.type_name)[0])

    def decode(self, codes: Array) -> Array:
        """Return the levels that codes stand for."""
        return codes.astype(np.float32)


@dataclass(frozen=True)
class FloatGrid:
    """The numbers of a small float, such as "float8_e4m3fn". Ties go to the even mantissa.

    Between one power of two and the next lie 2^(mantissa bits) even steps. Below the smallest
    exponent the steps stop shrinking, and those levels are called subnormal. ml_dtypes only stores
    the codes.
    """

    type_name: str

    def __post_init__(self) -> None:
        check_choice("small float", self.type_name, SMALL_FLOATS)

    @property
    def _facts(self) -> Any:
        import ml_dtypes

        return ml_dtypes.finfo(self.type_name)  # type: ignore[no-untyped-call]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest finite level."""
        return -float(self._facts.max), float(self._facts.max)

    @property
    def bits(self) -> int:
        """The width of a code."""
        return int(self._facts.bits)

    @cached_property
    def _all_values(self) -> Array:
        patterns = np.arange(1 << self.bits, dtype=np.uint16 if self.bits > 8 else np.uint8)
        with np.errstate(invalid="ignore"):
            return self.decode(patterns.view(parse_type(self.type_name)[0]))

    @property
    def levels(self) -> Array:
        """All finite levels, from the lowest to the highest."""
        finite = self._all_values[np.isfinite(self._all_values)]
        return np.unique(finite + 0)  # -0 becomes 0

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.levels)

    @cached_property
    def overflow(self) -> float:
        """What too large a value becomes without saturation: infinity, NaN, or the top level."""
        if np.isinf(self._all_values).any():
            return math.inf
        return math.nan if np.isnan(self._all_values).any() else self.bounds[1]

    def unclamped(self, steps: Array) -> Array:
        """Round to the type's mantissa, as if its exponent could grow without end."""
        exponent = np.frexp(steps)[1] - 1  # floor(log2 |steps|)
        last_place = np.maximum(exponent, self._facts.minexp) - self._facts.nmant
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.ldexp(np.rint(np.ldexp(steps, -last_place)), last_place))

    def nearest(self, steps: Array) -> Array:
        """Return the nearest finite levels."""
        return np.asarray(np.clip(self.unclamped(steps), *self.bounds))

    def clips(self, steps: Array) -> Array:
        """Tell which steps would round to a level past the ends, if the grid went on."""
        return np.asarray(np.abs(self.unclamped(steps)) > self.bounds[1])

    def encode(self, steps: Array, *, saturate: bool = True) -> Array:
        """Return the codes of the nearest levels. Without `saturate`, clipped ones `overflow`."""
        if math.isfinite(self.overflow) and np.isnan(steps).any():
            raise Error(f"{self.type_name} has no code for NaN. Remove or replace it.")
        levels = self.nearest(steps)
        if not saturate:
            levels = np.where(self.clips(steps), np.copysign(self.overflow, steps), levels)
        with np.errstate(invalid="ignore"):
            return levels.astype(parse_type(self.type_name)[0])  # exact: each is a level already

    def decode(self, codes: Array) -> Array:
        """Return the levels that codes stand for."""
        return codes.astype(np.float32)


@dataclass(frozen=True)
class TableGrid:
    """A look-up table: the code i stands for `table[i]`. Ties go to the lower level."""

    table: tuple[float, ...]

    def __post_init__(self) -> None:
        table = tuple(array_of_numbers(self.table, "table").astype(np.float32).ravel().tolist())
        rises = all(low < high for low, high in pairwise(table)) and np.isfinite(table).all()
        if not (2 <= len(table) <= 256 and rises):
            raise Error(f"A table needs 2 to 256 finite levels in rising order, not {table}.")
        object.__setattr__(self, "table", table)

    @property
    def type_name(self) -> str:
        """The type that holds the codes."""
        return f"uint{max(self.bits, 2)}"

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest level."""
        return self.table[0], self.table[-1]

    @property
    def bits(self) -> int:
        """The width of a code."""
        return (self.size - 1).bit_length()

    @property
    def size(self) -> int:
        """The number of levels."""
        return len(self.table)

    @property
    def levels(self) -> Array:
        """All levels, from the lowest to the highest."""
        return np.array(self.table, np.float32)

    def nearest(self, steps: Array) -> Array:
        """Return the nearest levels."""
        return self.decode(self.encode(steps))

    def clips(self, steps: Array) -> Array:
        """Tell which steps lie past an end by more than half of the last gap."""
        first, second, before_last, last = *self.table[:2], *self.table[-2:]
        low, high = first - (second - first) / 2, last + (last - before_last) / 2
        return np.asarray((steps < low) | (steps > high))

    def encode(self, steps: Array) -> Array:
        """Return the codes of the nearest levels: how many midpoints lie below each step."""
        codes = np.zeros(np.shape(steps), np.uint8)
        for below, above in pairwise(self.table):  # several times faster than a binary search
            codes += (steps > (below + above) / 2).view(np.uint8)
        return codes

    def decode(self, codes: Array) -> Array:
        """Return the levels that codes stand for."""
        if codes.max(initial=0) >= len(self.table):
            raise Error(f"The code {codes.max()} is past a table of {len(self.table)} levels.")
        return self.levels.take(codes)


Grid: TypeAlias = IntegerGrid | FloatGrid | TableGrid


def grid_of(dtype: DTypeLike) -> IntegerGrid | FloatGrid:
    """Return the grid of an integer type or a small float.

    >>> grid_of("float4_e2m1fn").levels[7:]
    array([0. , 0.5, 1. , 1.5, 2. , 3. , 4. , 6. ], dtype=float32)
    """
    name = dtype if isinstance(dtype, str) else parse_type(dtype)[0].name
    return FloatGrid(name) if is_small_float(dtype) else IntegerGrid(name)
