"""Run the float model on data, and measure each alpha by the error that rounding then causes.

A high alpha stretches each channel to the clamp, which is best on the samples that set the ranges
and may clip badly on others. So each half of the samples is judged with the other half's ranges.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab import Array, Graph, prepare, progress
from qlab.quant import layer_rounding_error, smoothing_factors
from qlab_ptq.digits import in_three_digits
from qlab_ptq.sampling import spread_evenly

ALPHAS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9)

# The error is a mean, so a part of each layer's work tells it well enough.
_MOST_SAMPLES, _MOST_ROWS, _MOST_OUTPUTS = 128, 256, 256


@dataclass(frozen=True)
class Seen:
    """What one tensor held: the least and the most in each channel, and some of its rows.

    `halves` has the same for the even samples and for the odd ones. A single sample is both.
    """

    low: Array
    high: Array
    rows: Array
    halves: tuple["Seen", ...] = ()

    @property
    def magnitudes(self) -> Array:
        """The largest |value| in each channel."""
        return np.asarray(np.maximum(-self.low, self.high))


@dataclass(frozen=True)
class Smoothing:
    """An alpha and its factors, with the layers' error after smoothing and without it."""

    alpha: float
    factors: Array
    error: float
    plain_error: float

    @property
    def percents(self) -> tuple[float, float]:
        """The two errors in percent, as a `Check` shows them."""
        return in_three_digits(100 * self.error), in_three_digits(100 * self.plain_error)


def observe(
    graph: Graph, names: Sequence[str], data: Any, most: int = _MOST_SAMPLES
) -> dict[str, Seen]:
    """Run up to `most` evenly spread samples, and return what each of the named tensors held.

    A tensor that held nothing, or NaN or infinity, is left out.
    """
    # A node is planned again whenever its input's shape changes, so equal shapes go together.
    samples = sorted(spread_evenly(graph, data, most), key=lambda s: [x.shape for x in s.values()])
    runner, rng = prepare(graph, outputs=names), np.random.default_rng(0)
    rows_per_sample = math.ceil(_MOST_ROWS / len(samples))
    parts: dict[str, list[tuple[Array, Array, Array]]] = {name: [] for name in names}
    with progress("Looking for outliers", len(samples), " samples") as advance:
        for sample in samples:
            for name, values in zip(names, runner(sample).outputs, strict=True):
                if values.size:
                    rows = values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)
                    some = rows[rng.permutation(len(rows))[:rows_per_sample]]
                    parts[name].append((rows.min(axis=0), rows.max(axis=0), some))
            advance(1)
    seen = {
        name: _joined(each, _joined(each[::2]), _joined(each[1::2] or each))
        for name, each in parts.items()
        if each
    }
    return {name: each for name, each in seen.items() if np.isfinite(each.magnitudes).all()}


def _joined(parts: Sequence[tuple[Array, Array, Array]], *halves: Seen) -> Seen:
    lows, highs, rows = zip(*parts, strict=True)
    return Seen(np.min(lows, axis=0), np.max(highs, axis=0), np.concatenate(rows), halves)


def best_smoothing(
    seen: Seen,
    layers: Sequence[Array],
    alphas: Sequence[float],
    widths: Mapping[str, Any],
    *,
    is_dynamic: bool = False,
) -> Smoothing:
    """Return the one of `alphas` at which the layers' outputs suffer least on unseen samples.

    Each of `layers` is weights, as (output, channel). `widths` has the types and bits to try.
    A layer that `is_dynamic` takes its range from the samples that it gets, and never clips.
    """
    weight_ranges = np.max([np.abs(matrix).max(axis=0) for matrix in layers], axis=0)
    some = [some_outputs(matrix) for matrix in layers]
    if not widths["per_channel"]:  # the one scale turns on the largest weight, in whichever row
        some = list(layers)

    def error_on(unseen: Seen, known: Seen, alpha: float | None) -> float:
        s = np.ones(len(weight_ranges), np.float32)
        if alpha is not None:
            s = smoothing_factors(known.magnitudes, weight_ranges, alpha).astype(np.float32)
        ranged = unseen if is_dynamic else known
        span = float((ranged.low / s).min()), float((ranged.high / s).max())
        return layer_rounding_error(
            unseen.rows / s, span, [matrix * s for matrix in some], **widths
        )

    def error_with(alpha: float | None) -> float:
        even, odd = seen.halves
        return math.hypot(error_on(even, odd, alpha), error_on(odd, even, alpha)) / math.sqrt(2)

    errors = {alpha: error_with(alpha) for alpha in alphas}
    best = min(errors, key=errors.__getitem__)
    factors = smoothing_factors(seen.magnitudes, weight_ranges, best)
    return Smoothing(best, factors, errors[best], error_with(None))


def some_outputs(matrix: Array) -> Array:
    """Return the weights of up to 256 evenly spread outputs."""
    return np.ascontiguousarray(matrix[:: math.ceil(len(matrix) / _MOST_OUTPUTS)], np.float32)
