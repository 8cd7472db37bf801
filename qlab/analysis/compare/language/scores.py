"""From two models' logits to figures for each token. The logits themselves are not kept."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qlab.support.frozen import Array, read_only_view

_VALUES_AT_ONCE = 1 << 17  # so that the temporaries stay in the processor's cache


class Estimate(NamedTuple):
    """A figure, and its standard error: by how much it would vary on other text of that kind."""

    value: float
    error: float

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec or '.4g'}} ± {self.error:{spec or '.2g'}}"

    def __repr__(self) -> str:
        return format(self)


def mean_of(values: Array) -> Estimate:
    """Give the mean. Its error takes the values to be independent, as llama.cpp's does."""
    with np.errstate(invalid="ignore"):
        spread = float(np.std(values, ddof=1)) if values.size > 1 else math.nan
        return Estimate(float(np.mean(values)), spread / math.sqrt(values.size))


def exp_of_mean(values: Array) -> Estimate:
    """Give e to the mean. A small error in the mean is a relative error of the same size here."""
    mean, error = mean_of(values)
    with np.errstate(over="ignore"):
        value = float(np.exp(mean))
    return Estimate(value, value * error)


@dataclass(frozen=True, eq=False)
class WindowScores:
    """One window of `tokens`. In each other array, entry i is about predicting tokens[i + 1].

    Attributes:
        tokens: The ids.
        kl: KL(first model ‖ second model), in nats.
        float_loss: The first model's -log(probability) of the token that does come.
        loss: The same for the second model.
        float_choice: The id that the first model finds most likely.
        choice: The same for the second model.
    """

    tokens: Array
    kl: Array
    float_loss: Array
    loss: Array
    float_choice: Array
    choice: Array


class Divergence(NamedTuple):
    """How far some logits lie from the expected ones: the KL of each row, and sums of squares."""

    kl: Array
    signal: float
    noise: float


def score_window(tokens: Array, expected: Array, found: Array) -> tuple[WindowScores, Divergence]:
    """Score two models' logits (tokens, vocabulary). The last row predicts nothing that we have."""
    expected, found, places = expected[:-1], found[:-1], np.arange(len(tokens) - 1)
    losses = (_log_totals(each) - each[places, tokens[1:]] for each in (expected, found))
    apart = Reference(expected).divergence(found)
    arrays = (tokens, apart.kl, *losses, expected.argmax(-1), found.argmax(-1))
    return WindowScores(*map(read_only_view, arrays)), apart


class Reference:
    """The logits (rows, vocabulary) that others are measured against, and their probabilities."""

    def __init__(self, logits: Array) -> None:
        self._logits = logits
        self._log_totals = _log_totals(logits)
        self._probabilities = np.empty_like(logits)
        with np.errstate(all="ignore"):
            for rows in _pieces(logits):
                totals = self._log_totals[rows, np.newaxis]
                self._probabilities[rows] = np.exp(logits[rows] - totals)
        # Adding one number to a whole row changes no probability, so each row's mean is left out.
        self._signal = sum(_spread(logits[rows]) for rows in _pieces(logits))

    def divergence(self, found: Array) -> Divergence:
        """KL = sum(p * (log p - log q)), where log p = logits - log(sum(exp(logits))).

        Each row's KL is good to about 1e-7.
        """
        kl, noise = _log_totals(found) - self._log_totals, 0.0
        with np.errstate(all="ignore"):
            for rows in _pieces(found):
                differences = self._logits[rows] - found[rows]
                kl[rows] += (self._probabilities[rows] * differences).sum(-1)
                noise += _spread(differences)
        return Divergence(np.maximum(kl, 0), self._signal, noise)  # rounding may leave less than 0


def _log_totals(logits: Array) -> Array:
    """Give log(sum(exp(row))) in float64. The largest is taken out first, so none overflows."""
    totals = np.empty(len(logits))
    with np.errstate(all="ignore"):
        for rows in _pieces(logits):
            largest = logits[rows].max(-1, keepdims=True)
            powers = np.exp(logits[rows] - largest)
            totals[rows] = largest[:, 0] + np.log(powers.sum(-1, dtype=np.float64))
    return totals


def _spread(rows: Array) -> float:
    """Give the sum of the squared distances from each row's mean."""
    with np.errstate(all="ignore"):
        centred = rows - rows.mean(-1, keepdims=True)
        return float(np.vecdot(centred, centred).sum(dtype=np.float64))


def _pieces(logits: Array) -> Iterator[slice]:
    size = max(_VALUES_AT_ONCE // logits.shape[1], 1)
    return (slice(start, start + size) for start in range(0, len(logits), size))
