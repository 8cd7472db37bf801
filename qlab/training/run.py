"""Quantization-aware training, from a float model's file alone."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from qlab.graph import Graph, check_graph
from qlab.quantizer.run import quantize
from qlab.quantizer.trial import Trial
from qlab.quantizer.verdict import LEAST_SQNR, LEAST_SQNR_BELOW_8_BITS, POOR
from qlab.registry import current_registry
from qlab.rewrite.options import overrides_by_node
from qlab.runtime import prepare
from qlab.support.errors import Error, QualityWarning, check_choice, warn_user
from qlab.support.replay import replayable
from qlab.support.text import counted
from qlab.training.loop import Outcome, Settings, Watcher, train
from qlab.training.losses import with_classes
from qlab.training.samples import Sample, read_samples, split
from qlab.training.student import Student

_LEVELS_OF_8_BITS = 255
_DIVERGED = 2  # a loss has diverged if it ends this many times as high as it began


def finetune(
    float_graph: Graph,
    data: Any,
    *,
    labels: Any = None,
    steps: int = Settings.steps,
    batch_size: int = Settings.batch_size,
    learning_rate: float = Settings.learning_rate,
    held_back: float = Settings.held_back,
    shift_images: bool = Settings.shift_images,
    seed: int = Settings.seed,
    **options: Any,
) -> Graph:
    """Quantize a model, and then train its weights, biases and scales through the rounding.

    Training starts from what `quantize` makes of the samples that are not held back, and keeps its
    nodes and types. The result is the best state on the held-back samples. If none beats the start,
    it is what `quantize` makes of all the data. A `QualityWarning` says if that is so, if the loss
    diverged, or if Ctrl-C ended the training early.

    Args:
        float_graph: The model. Each op between its weights and its outputs needs a `Gradient`.
        data: Typical inputs, in any form that `quantize` takes. All are held in memory.
        labels: A class for each row of scores in the first output, as numbers or one-hot rows.
            Without them, the model learns to give the float model's outputs.
        steps: The number of updates.
        batch_size: The samples in each.
        learning_rate: The most that an update moves a weight, in steps of its grid. It falls to 0.
        held_back: The share of the samples that only judge, and that no update learns from.
        shift_images: Whether an image moves by up to a sixteenth of its side each time it is used.
        seed: Decides which samples are held back, their order and their shifts.
        **options: Those of `quantize`, such as `weight_bits=2`.
    """
    settings = Settings(steps, batch_size, learning_rate, held_back, shift_images, seed)
    return Job.of(float_graph, data, labels, settings, options).run().graph


@dataclass(frozen=True)
class Job:
    """All that is ready before the first step: the quantized model, and the samples.

    `untrained` is what `quantize` makes of all the data. The `student` starts from what it makes of
    the `samples` alone.
    """

    float_graph: Graph
    untrained: Graph
    student: Student
    samples: list[Sample]
    held_back: list[Sample]
    settings: Settings

    @classmethod
    def of(
        cls,
        float_graph: Graph,
        data: Any,
        labels: Any,
        settings: Settings,
        options: Mapping[str, Any],
    ) -> "Job":
        """Check the arguments of `finetune`, and quantize."""
        _check_can_train(float_graph, data, options)
        data = replayable(data)
        samples = read_samples(float_graph, data)
        if labels is not None:
            samples = with_classes(float_graph, samples, labels)
        samples, held_back = split(
            samples, settings.held_back, np.random.default_rng(settings.seed)
        )
        with warnings.catch_warnings():  # it is the trained model that has to be good
            warnings.filterwarnings("ignore", POOR, QualityWarning)
            untrained = quantize(float_graph, data, **options)
        # GPTQ can halve the loss on the samples that it is fitted to. Had the start seen the
        # held-back ones, they would favour whichever state has moved least.
        with warnings.catch_warnings(action="ignore"):
            start = quantize(float_graph, _by_name(float_graph, samples), **options)
        overrides = overrides_by_node(float_graph, options.get("overrides"))
        pinned = [name for name, own in overrides.items() if "output_range" in own]
        student = Student(float_graph, start, samples, pinned, options.get("max_bytes"))
        return cls(float_graph, untrained, student, samples, held_back, settings)

    def train(self, watch: Watcher = lambda *_: None) -> Outcome:
        """Train, and show each state to `watch`. If none beats the start, give `untrained`."""
        outcome = train(self.student, self.samples, self.held_back, self.settings, watch)
        return outcome if outcome.best_step else replace(outcome, graph=self.untrained)

    def run(self) -> Outcome:
        """Train, and warn of anything that went wrong."""
        outcome = self.train()
        with suppress(KeyboardInterrupt):  # the verdict runs the model, and is not worth losing it
            for complaint in self.complaints(outcome):
                warn_user(complaint, QualityWarning)
        return outcome

    def complaints(self, outcome: Outcome) -> Iterator[str]:
        """Say if training ended early, diverged or did not help, and if the model is poor."""
        first, last = outcome.losses[0], outcome.losses[max(outcome.losses)]
        done = f"after {outcome.steps_done} of {counted(self.settings.steps, 'step')}"
        kept = (
            f"The model is the best that was seen, that of step {outcome.best_step}."
            if outcome.best_step
            else "No step beat the start, so the model is that of qlab.quantize."
        )
        lower = f"Try a learning_rate below {self.settings.learning_rate:g}."
        if outcome.interrupted:
            yield f"Training was interrupted {done}. {kept}"
            return
        if outcome.breakdown:
            yield f"The loss diverged {done}. {outcome.breakdown} {kept} {lower}"
        elif not last <= _DIVERGED * first:
            yield (
                f"The loss diverged: on the held-back samples it went from {first:.3g} to "
                f"{last:.3g}. {kept} {lower}"
            )
        elif self.settings.steps and not outcome.best_step:
            yield (
                f"Training did not help: no step beat the start on the "
                f"{counted(len(self.held_back), 'held-back sample')}, so the model is that of "
                "qlab.quantize. There may be little to gain, or it may take more samples or steps."
            )
        has_labels = self.held_back[0].classes is not None
        if not (has_labels and outcome.best_step):  # labels may lead away from the float model
            yield from self._verdict(outcome.graph)

    def _verdict(self, graph: Graph) -> Iterator[str]:
        """Judge the trained model by the measure that `quantize` has for its own."""
        fewest = min(len(each.levels) for each in self.student.parameters.weights.values())
        least = LEAST_SQNR if fewest >= _LEVELS_OF_8_BITS else LEAST_SQNR_BELOW_8_BITS
        named = _by_name(self.float_graph, self.held_back)
        if (sqnr := Trial.of(self.float_graph, named).sqnr(graph)) < least:
            yield (
                f"The trained model is still poor: on the held-back samples its output has an SQNR "
                f"of {sqnr:.1f} dB, where {least} dB or more is expected. "
                "qlab.compare ranks its layers, and overrides= gives single ones more bits."
            )


def _by_name(graph: Graph, samples: list[Sample]) -> list[dict[str, Any]]:
    return [dict(zip(graph.inputs, sample.inputs, strict=True)) for sample in samples]


def _check_can_train(float_graph: Graph, data: Any, options: Mapping[str, Any]) -> None:
    check_graph(float_graph)
    known = [*inspect.signature(quantize).parameters][2:]
    for name in options:
        check_choice("option", name, [*known, "labels", *(each.name for each in fields(Settings))])
    if data is None:
        raise Error("Training needs data: some typical inputs. A few hundred work well.")
    prepare(float_graph)  # which names a node that qlab cannot run
    ops = current_registry().ops
    for node in float_graph.order:
        if node.op in ops and ops[node.op].stateful:
            raise Error(
                f"Node {node} ({node.op}) keeps state from one run to the next, and there is no "
                "gradient back through time. Use qlab.quantize, or a training framework."
            )
