"""Adam, the optimizer: each number moves by its mean gradient over that gradient's usual size."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab.training.parameters import State

_MEMORY_OF_MEAN, _MEMORY_OF_SQUARE = 0.9, 0.99  # the share of a running mean that a step keeps


class Adam:
    """Moves each entry of a state by about `rate` times its `pace`, however large its gradient is.

    That lets one learning rate serve weights, biases and scales, whose gradients are far apart.
    """

    def __init__(self, pace: Mapping[tuple[str, str], Any]) -> None:
        self._pace, self._steps = pace, 0
        self._means: State = {}
        self._squares: State = {}

    def step(self, state: State, gradients: State, rate: float) -> State:
        """Return the state after one step downhill. Entries with no gradient stay."""
        self._steps += 1
        moved = dict(state)
        for key, gradient in gradients.items():
            mean = self._running(self._means, key, gradient, _MEMORY_OF_MEAN)
            square = self._running(
                self._squares, key, np.square(gradient, dtype=float), _MEMORY_OF_SQUARE
            )
            direction = mean / np.where(square > 0, np.sqrt(square), 1)
            moved[key] = np.asarray(
                state[key] - rate * self._pace[key] * direction, state[key].dtype
            )
        return moved

    def _running(self, means: State, key: tuple[str, str], value: Any, memory: float) -> Any:
        means[key] = memory * means.get(key, 0) + (1 - memory) * value
        # It started at 0, and so is too small at first.
        return means[key] / (1 - memory**self._steps)
