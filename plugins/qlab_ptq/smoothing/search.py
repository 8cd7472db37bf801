"""Run the float model on data, and measure each alpha by the error that rounding then causes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab import Array, Graph, prepare, progress
from qlab.quant import rounding_error, smoothing_factors
from qlab_ptq.sampling import spread_evenly

ALPHAS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9)

# The error is a mean, so a part of each layer's work tells it well enough.
_MOST_SAMPLES, _MOST_ROWS, _MOST_OUTPUTS = 128, 256, 256


@dataclass(frozen=True)
class Seen:
    """What one tensor held: the least and the most in each channel, and some of its rows."""

    low: Array
    high: Array
    rows: Array

    @property
    def magnitudes(self) -> Array:
        """The largest |value| in each channel."""
        return np.asarray(np.maximum(-self.low, self.high))


@dataclass(frozen=True)
class Choice:
    """An alpha and its factors, with the layers' error after smoothing and without it."""

    alpha: float
    factors: Array
    error: float
    plain_error: float


def observe(
    graph: Graph, names: Sequence[str], data: Any, most: int = _MOST_SAMPLES
) -> dict[str, Seen]:
    """Run up to `most` evenly spread samples, and return what each of the named tensors held.

    A tensor that held nothing, or NaN or infinity, is left out.
    """
    samples = spread_evenly(graph, data, most)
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
    seen = {}
    for name, each in parts.items():
        if each:
            lows, highs, kept = zip(*each, strict=True)
            seen[name] = Seen(np.min(lows, axis=0), np.max(highs, axis=0), np.concatenate(kept))
    return {name: each for name, each in seen.items() if np.isfinite(each.magnitudes).all()}


def best_choice(
    seen: Seen, layers: Sequence[Array], alphas: Sequence[float], widths: Mapping[str, Any]
) -> Choice:
    """Return the one of `alphas` at which the layers' outputs suffer least from rounding.

    Each of `layers` is weights, as (output, channel). `widths` has options of `rounding_error`.
    """
    weight_ranges = np.max([np.abs(matrix).max(axis=0) for matrix in layers], axis=0)
    some = [some_outputs(matrix) for matrix in layers]
    if not widths["per_channel"]:  # the one scale turns on the largest weight, in whichever row
        some = list(layers)

    def error_with(factors: Array) -> float:
        s = factors.astype(np.float32)
        span = float((seen.low / s).min()), float((seen.high / s).max())
        return rounding_error(seen.rows / s, span, [matrix * s for matrix in some], **widths)

    plain_error = error_with(np.ones(len(weight_ranges)))
    choices = []
    for alpha in alphas:
        factors = smoothing_factors(seen.magnitudes, weight_ranges, alpha)
        choices.append(Choice(alpha, factors, error_with(factors), plain_error))
    return min(choices, key=lambda choice: choice.error)


def some_outputs(matrix: Array) -> Array:
    """Return the weights of up to 256 evenly spread outputs."""
    return np.ascontiguousarray(matrix[:: math.ceil(len(matrix) / _MOST_OUTPUTS)], np.float32)
