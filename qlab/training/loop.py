"""The training loop: round, run, go back, update. It keeps the best model that it has seen."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from qlab.graph import Graph
from qlab.runtime.blas import one_blas_thread
from qlab.support.errors import Error, check_numbers
from qlab.support.progress import progress
from qlab.training.adam import Adam
from qlab.training.parameters import State
from qlab.training.samples import Sample, batches, shifted
from qlab.training.student import Student

Watcher = Callable[[int, State, Graph], None]
"""Is shown each state, with the number of steps that led to it and the model that it rounds to."""

_CHECKS = 20  # how often the model is tried on the held-back samples
_LAST_PULL = 0.5  # beside a gradient that always points one way, which counts as 1
_BETTER = 0.9999  # a loss that is lower only by float error is no better
_WARM_UP = 10  # steps. Adam needs to see some gradients before it knows their usual size.


@dataclass(frozen=True)
class Settings:
    """How to train. `qlab.finetune` says what each setting does."""

    steps: int = 1500
    batch_size: int = 8
    learning_rate: float = 0.012
    held_back: float = 0.15
    shift_images: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        check_numbers(steps=self.steps, batch_size=self.batch_size, seed=self.seed, whole=True)
        check_numbers(learning_rate=self.learning_rate, held_back=self.held_back)
        demands = {
            "steps": (self.steps >= 0, "0 or more"),
            "batch_size": (self.batch_size >= 1, "1 or more"),
            "learning_rate": (0 < self.learning_rate < math.inf, "finite and above 0"),
            "held_back": (0 < self.held_back < 1, "a share between 0 and 1"),
            "shift_images": (self.shift_images in (True, False), "True or False"),
            "seed": (self.seed >= 0, "0 or more"),
        }
        for name, (is_met, demand) in demands.items():
            if not is_met:
                raise Error(f"{name} must be {demand}, not {getattr(self, name)}.")

    def rate_at(self, step: int) -> float:
        """Return the learning rate of a step. In the second half it falls to 0."""
        return self.learning_rate * min(step / _WARM_UP, 1, 2 * (1 - (step - 1) / self.steps))

    def pull_at(self, step: int) -> float:
        """Return the share of the way to its level that a step moves each latent weight."""
        return min(self.rate_at(step) * _LAST_PULL * step / self.steps, 1)


@dataclass(frozen=True)
class Outcome:
    """The best `graph`, its `best_step`, and the loss on the held-back samples at each check."""

    graph: Graph
    best_step: int
    losses: Mapping[int, float]
    steps_done: int
    interrupted: bool = False
    breakdown: str = ""  # why training could not go on, if it could not


def train(
    student: Student,
    samples: Sequence[Sample],
    held_back: Sequence[Sample],
    settings: Settings,
    watch: Watcher = lambda *_: None,
) -> Outcome:
    """Train on `samples`, and return the best model on `held_back`, which may be the first.

    Ctrl-C, or a gradient that is no longer finite, ends the training early and loses nothing.
    """
    rng, parameters = np.random.default_rng(settings.seed), student.parameters
    adam, draws = Adam(parameters.pace), batches(samples, settings.batch_size, rng)
    checks = set(np.linspace(0, settings.steps, _CHECKS + 1).round().astype(int).tolist())
    step, state, graph = 0, parameters.start, parameters.graph
    best, losses = (0, graph), {0: student.loss(graph, held_back)}
    interrupted, breakdown = False, ""

    def judge() -> tuple[int, Graph]:
        losses[step] = student.loss(graph, held_back)
        is_better = losses[step] < _BETTER * losses[best[0]] and student.is_allowed(graph)
        return (step, graph) if is_better else best

    with progress("Training", settings.steps, " steps") as advance, one_blas_thread():
        watch(step, state, graph)
        try:
            while step < settings.steps:
                batch = [shifted(x, rng) if settings.shift_images else x for x in next(draws)]
                gradients = student.gradients(state, graph, batch)
                state = adam.step(state, gradients, settings.rate_at(step + 1))
                state = parameters.pulled(state, graph, settings.pull_at(step + 1))
                if not all(np.isfinite(values).all() for values in state.values()):
                    breakdown = "A gradient or a weight is no longer finite."
                    break
                step, graph = step + 1, parameters.graph_at(state)
                watch(step, state, graph)
                best = judge() if step in checks else best
                advance(1)
        except KeyboardInterrupt:
            interrupted = True
        except Error as problem:
            if step == 0:  # nothing has changed yet, so the model or a gradient is at fault
                raise
            breakdown = str(problem)
        if step not in losses:
            # Whoever presses Ctrl-C twice gets the best so far.
            with suppress(KeyboardInterrupt, Error):
                best = judge()
    return Outcome(best[1], best[0], losses, step, interrupted, breakdown)
