"""The scales of blocks: rules that choose them, and types that store them.

    real value = scale * (level - zero_point) + offset

Most formats have a scale alone. A zero point is a whole number of steps, so 0 stays exact. An
offset is any real number.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from qlab.quant.grid import Grid
from qlab.support.frozen import Array

_VALUES_AT_ONCE = 1 << 17  # so few that each step of the work finds them in the cache


class Scales(NamedTuple):
    """A scale for each block, and a zero point or an offset where the format has those."""

    scale: Array
    zero_point: Array | None = None
    offset: Array | None = None

    def part(self, which: slice) -> "Scales":
        """Return the entries of some of the blocks."""
        return Scales._make(None if each is None else each[which] for each in self)

    def steps(self, blocks: Array) -> Array:
        """Return where each value lies on the grid. A zero point is added after rounding."""
        shifted = blocks if self.offset is None else blocks - self.offset[:, np.newaxis]
        steps = divided(shifted, self.scale[:, np.newaxis])
        return steps if self.zero_point is None else np.rint(steps) + self.zero_point[:, np.newaxis]

    def real(self, levels: Array) -> Array:
        """Return the real values of each block's levels."""
        steps = levels if self.zero_point is None else levels - self.zero_point[:, np.newaxis]
        values: Array = steps * self.scale[:, np.newaxis]
        return values if self.offset is None else values + self.offset[:, np.newaxis]


StoredScales: TypeAlias = Mapping[str, Array]
"""Scales as a file holds them: arrays by name, such as {"scale": float16 values}."""

ScaleRule: TypeAlias = Callable[[Array, Grid], Array | Scales]
"""(values with a row for each block, the grid) -> a scale for each block, or their `Scales`."""


def absmax(blocks: Array, grid: Grid) -> Array:
    """Put each block's largest magnitude on the grid's top level, so that nothing is clipped."""
    return np.asarray(np.abs(_farthest_from_zero(blocks), dtype=np.float64) / grid.bounds[1])


def extreme_on_lowest(blocks: Array, grid: Grid) -> Array:
    """Put the value farthest from 0 on the lowest level, with a negative scale if it is positive.

    A grid such as -8 to 7 reaches further down than up, and this puts that extra level to use.
    """
    return np.asarray(_farthest_from_zero(blocks) / np.float32(grid.bounds[0]))


def _farthest_from_zero(blocks: Array) -> Array:
    starts = np.arange(0, blocks.size, blocks.shape[1])
    return np.asarray(blocks.take(starts + np.abs(blocks).argmax(axis=1)))


@dataclass(frozen=True)
class ScaleType:
    """How scales are stored. `store` rounds them, and `load` gives what is left of them.

    Attributes:
        name: Such as "float16".
        store: From the `Scales` of all blocks to the arrays that a file holds.
        load: From those arrays back to `Scales`.
        signed: Whether a scale may be negative.
        group: How many neighbouring blocks share a second scale, which scales their scales.
    """

    name: str
    store: Callable[[Scales], StoredScales] = field(repr=False)
    load: Callable[[StoredScales], Scales] = field(repr=False)
    signed: bool = False
    group: int = 1

    @classmethod
    def of(cls, dtype: str, *, signed: bool = False) -> "ScaleType":
        """Store each scale and offset in a float type, and each zero point as it comes."""
        return cls(dtype, partial(_store_as, dtype), _load_floats, signed)

    def rounded(self, scales: Scales) -> Scales:
        """Return what is left of scales once they have been stored."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.load(self.store(scales))


def _store_as(dtype: str, scales: Scales) -> StoredScales:
    present = {name: each for name, each in scales._asdict().items() if each is not None}
    # By way of float32, in which all formats define their scales.
    return {
        name: each if name == "zero_point" else each.astype(np.float32).astype(dtype)
        for name, each in present.items()
    }


def _load_floats(stored: StoredScales) -> Scales:
    return Scales(**{name: each.astype(np.float32) for name, each in stored.items()})


def divided(values: Array, scales: Array) -> Array:
    """Return values / scales, and 0 where the scale is 0, as it is in a block of zeros."""
    with np.errstate(over="ignore"):
        return np.asarray(values / (scales if scales.all() else np.where(scales, scales, np.inf)))


def in_chunks(blocks: Array) -> Iterator[slice]:
    """Cut an array with a row for each block into a few rows at a time."""
    rows = max(_VALUES_AT_ONCE // blocks.shape[1], 1)
    return (slice(start, start + rows) for start in range(0, len(blocks), rows))


def concatenated(parts: list[Scales]) -> Scales:
    """Put together the scales of one chunk of blocks after another."""
    by_field = zip(*parts, strict=True)
    return Scales._make(None if each[0] is None else np.concatenate(each) for each in by_field)
