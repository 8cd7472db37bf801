"""Histograms that merge, so that the counts do not depend on how the data is cut into batches."""

import math
from dataclasses import dataclass, field

import numpy as np

from qlab.quant import Grid, QuantParams, steps_of
from qlab.support.frozen import Array

_BINS_PER_SIDE = 4096
_FINEST = -100  # the least exponent of a bin's width


@dataclass(eq=False)
class CodeHistogram:
    """`counts[i]` counts the code `first + i`. The two end bins also take all beyond them."""

    first: int
    counts: Array

    def add(self, values: Array) -> None:
        """Count some integers."""
        if values.dtype.itemsize == 1:  # a fast path: every 8-bit value has a bin of its own
            codes = np.arange(256, dtype=np.uint8).view(values.dtype).astype(np.int64)
            self.counts[codes - self.first] += np.bincount(
                values.ravel("K").view(np.uint8), minlength=256
            )
            return
        bins = np.subtract(values.ravel("K"), self.first, dtype=np.int64)
        np.clip(bins, 0, len(self.counts) - 1, out=bins)
        self.counts += np.bincount(bins, minlength=len(self.counts))

    def merge(self, other: "CodeHistogram") -> None:
        """Take in another histogram of the same tensor."""
        self.counts += other.counts


@dataclass(eq=False)
class FloatHistogram:
    """Bins of the width 2**exponent on both sides of 0.

    The width is the least that takes in the largest value so far. When it doubles, two bins become
    one, so no value is ever counted in the wrong bin.
    """

    exponent: int = _FINEST
    counts: Array = field(default_factory=lambda: np.zeros(2 * _BINS_PER_SIDE, np.int64))
    zeros: int = 0
    lowest: float = math.inf
    highest: float = -math.inf
    first_invalid: int | None = None  # the first sample with NaN or infinity, which are left out

    def add(self, stack: Array, first: int) -> None:
        """Count a stack of samples. `first` is the index of its first sample in the data set."""
        if not stack.size:
            return
        values = stack.astype(np.promote_types(stack.dtype, np.float32), copy=False).ravel("K")
        lowest, highest = float(values.min()), float(values.max())
        if not (math.isfinite(lowest) and math.isfinite(highest)):
            is_invalid = ~np.isfinite(stack).reshape(len(stack), -1).all(axis=1)
            self._note_invalid(first + int(is_invalid.argmax()))
            self.add(values[np.isfinite(values)], first)
            return
        self._widen(lowest, highest)
        bins = np.floor(np.ldexp(values, -self.exponent)).astype(np.int64) + _BINS_PER_SIDE
        self.counts += np.bincount(bins, minlength=len(self.counts))
        self.zeros += int(np.count_nonzero(values == 0))

    def merge(self, other: "FloatHistogram") -> None:
        """Take in another histogram of the same tensor."""
        if other.lowest <= other.highest:
            self._widen(other.lowest, other.highest)
            self.counts += _coarser(other.counts, self.exponent - other.exponent)
        self.zeros += other.zeros
        if other.first_invalid is not None:
            self._note_invalid(other.first_invalid)

    @property
    def edges(self) -> Array:
        """The bins' edges."""
        return np.arange(-_BINS_PER_SIDE, _BINS_PER_SIDE + 1) * 2.0**self.exponent

    def _note_invalid(self, sample: int) -> None:
        if self.first_invalid is None or sample < self.first_invalid:
            self.first_invalid = sample

    def _widen(self, lowest: float, highest: float) -> None:
        """Make the bins wide enough for values from `lowest` to `highest`."""
        self.lowest, self.highest = min(self.lowest, lowest), max(self.highest, highest)
        if largest := max(-self.lowest, self.highest):
            exponent = max(math.frexp(largest / _BINS_PER_SIDE)[1], self.exponent)
            self.counts, self.exponent = _coarser(self.counts, exponent - self.exponent), exponent


@dataclass(eq=False)
class EncodedHistogram(FloatHistogram):
    """The real values that go into a number format, with counts of those that its clamp cuts.

    `levels` has those of the grid that were seen.
    """

    below: int = 0
    above: int = 0
    levels: set[float] = field(default_factory=set)

    def add_encoded(self, values: Array, codes: Array, params: QuantParams, grid: Grid) -> None:
        """Count some values, and the codes that they got."""
        self.add(values[np.isfinite(values)], 0)
        steps = steps_of(values, params, keep_nan=True)
        steps = steps + params.spread(params.zero_points(), values.shape)
        is_clipped = grid.clips(steps)
        self.below += int(np.count_nonzero(is_clipped & (values < 0)))
        self.above += int(np.count_nonzero(is_clipped & (values >= 0)))
        self.levels.update(level for level in np.unique(grid.decode(codes)) if np.isfinite(level))

    def merge(self, other: FloatHistogram) -> None:
        """Take in another histogram of the same tensor."""
        super().merge(other)
        if isinstance(other, EncodedHistogram):
            self.below, self.above = self.below + other.below, self.above + other.above
            self.levels |= other.levels


def _coarser(counts: Array, doublings: int) -> Array:
    """Give the counts for bins that are 2**doublings times as wide."""
    if not doublings:
        return counts
    merged, bins = np.zeros_like(counts), np.flatnonzero(counts)
    wider = ((bins - _BINS_PER_SIDE) >> min(doublings, 63)) + _BINS_PER_SIDE
    np.add.at(merged, wider, counts[bins])
    return merged
