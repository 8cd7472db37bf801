"""How a tensor's real values are spread, and what a range would do to them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from qlab.support.frozen import Array


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """A histogram of the values other than 0, the number of `zeros`, and the two extremes.

    Zeros are counted apart because a ReLU makes so many, and every range holds them exactly.
    """

    counts: Array
    edges: Array
    zeros: int
    lowest: float
    highest: float

    @property
    def centres(self) -> Array:
        """The middle of each bin, kept between `lowest` and `highest`."""
        return np.asarray(
            np.clip((self.edges[1:] + self.edges[:-1]) / 2, self.lowest, self.highest)
        )

    def clamped(self, low: float, high: float) -> "Distribution":
        """Give the distribution after clipping each value to [low, high], as an activation does."""
        edges = np.clip(self.edges, low, high)
        is_zero = (edges[:-1] == 0) & (edges[1:] == 0)
        zeros = self.zeros + int(self.counts[is_zero].sum())
        lowest, highest = np.clip([self.lowest, self.highest], low, high).tolist()
        return Distribution(self.counts * ~is_zero, edges, zeros, lowest, highest)

    def errors(self, low: ArrayLike, high: ArrayLike, codes: int) -> tuple[Array, Array]:
        """Estimate the mean squared errors of quantizing to [low, high] with this many codes.

        It gives (rounding error, clipping error). A value outside the range is clipped to its end.
        One inside is off by up to half a step, whose square is step^2 / 12 on average. `low` and
        `high` may be arrays, to try many ranges at once.

        >>> values = Distribution(np.array([1, 1]), np.array([0, 4, 8]), 0, 0, 8)  # 2 and 6
        >>> [float(error) for error in values.errors(0, 3, codes=2)]
        [0.375, 4.5]
        """
        lows, highs = (np.asarray(end, np.float64)[..., np.newaxis] for end in (low, high))
        values, shares = self.centres, self.counts / max(self.counts.sum() + self.zeros, 1)
        excess = values - np.clip(values, lows, highs)
        step = (highs - lows) / (codes - 1)
        # A value within half a step of 0 is only off by its own size.
        rounding = np.minimum(step**2 / 12, values**2) * (excess == 0)
        return np.asarray(rounding @ shares), np.asarray(excess**2 @ shares)

    def __repr__(self) -> str:
        count = self.counts.sum() + self.zeros
        return f"<Distribution of {count:,} values from {self.lowest:.4g} to {self.highest:.4g}>"
