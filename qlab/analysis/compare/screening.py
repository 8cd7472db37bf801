"""Estimating every layer's effect in one backward pass, and choosing the layers to measure.

To measure a layer's effect, the rest of the model has to run once more. For all layers, that takes
a time that grows with the square of their number.

But a small error e moves the model's outputs by J·e, where J is their derivative by that layer's
output. For a *probe* u of random normal numbers, (u·J·e)² is |J·e|² on average. And u·J is just the
gradient that one backward pass from u leaves at each layer.
"""

import math
from collections.abc import Callable, Collection, Mapping

import numpy as np

from qlab.analysis.compare.layer_pairs import LayerPair
from qlab.analysis.compare.layer_runner import Stacks
from qlab.runtime.batches import Batch
from qlab.support.errors import Error
from qlab.support.frozen import Array

MOST_LAYERS_UNSCREENED = 100

_PROBES_IN_A_BATCH, _FEWEST_PROBES, _MOST_PROBES = 64, 3, 8  # the last two for each sample
_LIKELY_BY_ESTIMATE, _LIKELY_BY_OWN_ERROR = 16, 4
# More are measured while an estimate comes within so many dB of one of the first places.
_MARGIN, _FIRST_PLACES, _MOST_ROUNDS = 2.0, 3, 3


class BackwardPass:
    """Takes probes back through the float model. Give it each layer, from the last to the first."""

    def __init__(self, batch: Batch, float_values: Stacks, outputs: Collection[str]) -> None:
        probes = min(max(math.ceil(_PROBES_IN_A_BATCH / batch.count), _FEWEST_PROBES), _MOST_PROBES)
        rng = np.random.default_rng(batch.first)  # the same on whichever worker gets the batch
        self._float_values = float_values
        self._gradients: dict[str, Array] = {
            name: rng.standard_normal((probes, batch.count, float_values[name][0].size), np.float32)
            for name in outputs
        }
        self._lacking: set[str] = set()  # the tensors that lead into an op with no gradient

    def squared_effect(self, pair: LayerPair, error: Array) -> float:
        """Estimate the squared error that a layer's `error` causes at the outputs, or give NaN."""
        dy = self._gradients.pop(pair.in_float.output, None)
        if pair.in_float.output in self._lacking:
            self._lacking.update(pair.in_float.inputs)
            return math.nan
        if dy is None:  # no output has a slope by it
            return 0.0
        with np.errstate(all="ignore"):
            self._go_back(pair, dy)
            moves = np.einsum("psv,sv->ps", dy, error.reshape(len(error), -1))
            return float(np.square(moves, dtype=np.float64).sum() / len(dy))

    def _go_back(self, pair: LayerPair, dy: Array) -> None:
        try:
            found = {} if pair.is_input else pair.in_float.backward(self._float_values, dy)
        except Error:
            self._lacking.update(pair.in_float.inputs)
            return
        for name, dx in found.items():
            self._gradients[name] = self._gradients[name] + dx if name in self._gradients else dx


def measure_likely_layers(
    estimates: Mapping[str, float],
    own_sqnrs: Mapping[str, float],
    measure: Callable[[Collection[str]], Mapping[str, float]],
) -> dict[str, float]:
    """Give each layer's SQNR at the output: from `measure` for the likely ones, else its estimate.

    An estimate of minus infinity means that there is none. A slope says little about a large error,
    such as one that wakes a ReLU up, so the layers with the worst own error are measured too.
    """
    waiting = sorted(estimates, key=estimates.__getitem__)
    count = sum(estimates[name] == -math.inf for name in waiting) + _LIKELY_BY_ESTIMATE
    likely = waiting[:count] + sorted(own_sqnrs, key=own_sqnrs.__getitem__)[:_LIKELY_BY_OWN_ERROR]
    measured: dict[str, float] = {}
    bar = math.inf
    for _ in range(_MOST_ROUNDS):
        if not likely:
            break
        measured |= measure(likely)
        bar = max(sorted(measured.values())[:_FIRST_PLACES])
        rivals = [n for n in waiting if n not in measured and estimates[n] < bar + _MARGIN]
        likely = rivals[:_LIKELY_BY_ESTIMATE]
    # Where errors grow until they saturate, a slope promises more harm than can be done.
    return {name: max(estimate, bar) for name, estimate in estimates.items()} | measured
