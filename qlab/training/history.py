"""A record of what the weights did while they learned, for the view."""

import math
from dataclasses import dataclass

import numpy as np

from qlab.graph import Graph
from qlab.support.frozen import Array
from qlab.training.parameters import Parameters, State

_MOST_SNAPSHOTS = 50


@dataclass(frozen=True)
class Snapshot:
    """One constant after some step. All arrays but `growth` have an entry for each weight."""

    latent: Array  # in steps of the grid
    levels: Array  # what they round to
    flips_back: Array  # how often each code has so far changed against its last change
    growth: Array  # each scale over the one that it started with


class History:
    """Call it after each step of training. It counts every flip, and keeps some `snapshots`."""

    def __init__(self, parameters: Parameters, steps: int) -> None:
        self.stride = max(math.ceil(steps / _MOST_SNAPSHOTS), 1)
        self.snapshots: dict[str, dict[int, Snapshot]] = {name: {} for name in parameters.weights}
        self._parameters, self._last_step = parameters, steps
        self._latest: dict[str, Snapshot] = {}
        self._last_change: dict[str, Array] = {}

    def __call__(self, step: int, state: State, graph: Graph) -> None:
        """Take note of the state after a step, and of the model that it rounds to."""
        for name, weights in self._parameters.weights.items():
            tensor = graph.tensors[name]
            assert tensor.quant is not None
            levels = weights.levels_of(tensor).ravel()
            flips_back = np.zeros(levels.shape, np.int32)
            if before := self._latest.get(name):
                change, last = np.sign(levels - before.levels), self._last_change.get(name, 0)
                flips_back = before.flips_back + (change * last < 0)
                self._last_change[name] = np.where(change != 0, change, last)
            growth = np.ones(1)
            if weights.learns_scale:
                growth = np.ravel(tensor.quant.scales() / weights.params.scales())
            self._latest[name] = Snapshot(
                state["weights", name].ravel(), levels, flips_back, growth
            )
            if step % self.stride == 0 or step == self._last_step:
                self.snapshots[name][step] = self._latest[name]
