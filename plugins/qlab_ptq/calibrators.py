"""Four ways to choose a tensor's range. A narrower range has finer steps, and clips more values.

Each calibrator takes the histogram of the values seen and the number of codes (256 for int8),
and returns (low, high).
"""

import numpy as np

from qlab import Array, Calibrator
from qlab.quant import Distribution

Span = tuple[float, float]

_TAIL = 1e-4  # the share of the values that `percentile` clips at each end
_SHARES_TRIED = np.geomspace(1, 1 / 64, 150)  # `mse` tries these fractions of each extreme
_ENTROPY_BINS = 2048


def minmax(values: Distribution, codes: int) -> Span:
    """Cover every value. One outlier then makes the steps coarser for all."""
    return values.lowest, values.highest


def percentile(values: Distribution, codes: int) -> Span:
    """Clip the outermost 0.01% of the values at each end."""
    to_clip = _TAIL * (values.counts.sum() + values.zeros)
    from_below = int(np.searchsorted(np.cumsum(values.counts), to_clip, side="right"))
    from_above = int(np.searchsorted(np.cumsum(values.counts[::-1]), to_clip, side="right"))
    if max(from_below, from_above) == len(values.counts):  # it would clip all nonzero values
        return minmax(values, codes)
    low, high = values.edges[from_below], values.edges[-1 - from_above]
    return max(low, values.lowest), min(high, values.highest)


def mse(values: Distribution, codes: int) -> Span:
    """Find the range with the least squared error, from rounding and clipping together."""
    lows, highs = (end * _SHARES_TRIED for end in (min(values.lowest, 0), max(values.highest, 0)))
    low, high = lows[0], highs[0]
    for _ in range(2):  # each end's best place depends a little on the other's
        high = highs[np.argmin(np.add(*values.errors(low, highs, codes)))]
        low = lows[np.argmin(np.add(*values.errors(lows, high, codes)))]
    return low, high


def entropy(values: Distribution, codes: int) -> Span:
    """Find the bound on |value| at which quantizing changes the histogram's shape least.

    The measure is the Kullback-Leibler divergence. It cares how many values are moved, not how far.
    """
    largest = max(-values.lowest, values.highest)
    counts, _ = np.histogram(
        np.abs(values.centres), _ENTROPY_BINS, (0, largest), weights=values.counts
    )
    levels = codes // 2 if values.lowest < 0 < values.highest else codes
    bounds = range(_ENTROPY_BINS, levels - 1, -8)
    best = min(bounds, key=lambda bound: _divergence(counts, bound, levels), default=_ENTROPY_BINS)
    limit = largest * best / _ENTROPY_BINS
    return max(values.lowest, -limit), min(values.highest, limit)


def _divergence(counts: Array, bound: int, levels: int) -> float:
    """Return the Kullback-Leibler divergence sum(p log(p / q)) for clipping at the bin `bound`.

    `counts` is the histogram of |value|. p is that histogram with the clipped values moved into
    its last bin. q is the bins below `bound`, merged into `levels` codes and spread out again.
    """
    inside = counts[:bound].astype(np.float64)
    clipped = np.append(inside[:-1], counts[bound - 1 :].sum())
    code = np.arange(bound) * levels // bound  # of each bin
    is_filled = clipped > 0
    # A code cannot tell its bins apart, so it spreads its count evenly over those in use.
    spread = (np.bincount(code, inside) / np.maximum(np.bincount(code, is_filled), 1))[code]
    if not spread[is_filled].all():
        return np.inf
    p, q = clipped[is_filled] / clipped.sum(), spread[is_filled] / counts.sum()
    return float(np.sum(p * np.log(p / q)))


CALIBRATORS = [Calibrator(each.__name__, each) for each in (minmax, percentile, mse, entropy)]
