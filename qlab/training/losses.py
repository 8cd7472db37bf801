"""What training aims at: the float model's outputs, or the labels.

A loss gives a number for a stack of samples, summed over them, and its gradient by some tensors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qlab.analysis.compare.labels import class_numbers
from qlab.graph import Graph
from qlab.runtime import constant_tensors
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.training.float_nodes import is_real
from qlab.training.forward import Forward
from qlab.training.samples import Sample, stacked

_GUIDANCE = 9  # the weight of all skip connections together, against 1 for an output
_AS_GOOD_AS_INFINITE = 1e30
_MEASURED = 16  # samples, for each tensor's power
_RANKINGS = ("softmax", "log_softmax", "arg_max")  # adding one number to all scores changes nothing
_AFTER_SCORES = (*_RANKINGS, "quantize", "dequantize", "cast", "identity", "reshape", "squeeze")


def scores_behind(graph: Graph, output: str) -> tuple[str, bool]:
    """Return the tensor that an output is judged by, and whether it is the input of a ranking.

    A confident softmax passes on almost no gradient, and an arg max none. So the scores before
    them are judged. Any other output stands for itself.
    """
    name, found = output, (output, False)
    while (node := graph.producer(name)) and node.op in _AFTER_SCORES:
        name = node.inputs[0]
        if node.op in _RANKINGS:
            found = (name, True)
    return found


class Distillation:
    """The squared error against the float model, as a share of each tensor's own power.

    The outputs are few numbers, and so give a noisy gradient. The sums at skip connections have
    thousands, and are compared as well: they only guide, and do not count in the loss.
    """

    def __init__(self, float_graph: Graph, graph: Graph, samples: Sequence[Sample]) -> None:
        self._pairs: dict[str, tuple[str, bool]] = {}
        for theirs, ours in zip(float_graph.outputs, graph.outputs, strict=True):
            scores, _ = scores_behind(graph, ours)
            if is_real(graph.tensors[scores]):
                self._pairs[scores] = scores_behind(float_graph, theirs)
        self._judged = list(self._pairs)
        guides = [name for name in _skip_sums(float_graph, graph) if name not in self._pairs]
        self._pairs |= {name: (name, False) for name in guides}
        self.ends = list(self._pairs)
        self._teacher = Forward(float_graph, [target for target, _ in self._pairs.values()])
        some = [self._errors(stack, None) for stack in stacked(samples[:_MEASURED], 1)]
        self._weights = {}
        for name in self.ends:
            power = np.mean([np.square(each[name], dtype=float).sum() for each in some]) or 1
            self._weights[name] = float((_GUIDANCE / len(guides) if name in guides else 1) / power)

    def __call__(
        self, stack: Sample, values: Mapping[str, Array]
    ) -> tuple[float, dict[str, Array]]:
        """Return the loss of the real `values` that a stack has led to, and its gradients."""
        errors, weights = self._errors(stack, values), self._weights
        loss = sum(weights[n] * np.square(errors[n], dtype=float).sum() for n in self._judged)
        return float(loss), {name: 2 * weights[name] * error for name, error in errors.items()}

    def _errors(self, stack: Sample, values: Mapping[str, Array] | None) -> dict[str, Array]:
        """Return how far `values` are off. With None, it is how far zeros would be."""
        targets, errors = self._teacher(stack.inputs), {}
        for name, (target, is_ranked) in self._pairs.items():
            wanted = targets[target]
            counts = np.abs(wanted) < _AS_GOOD_AS_INFINITE  # a mask's value, or NaN, does not
            found = 0 if values is None else values[name].reshape(wanted.shape)
            error = np.where(counts, found - np.where(counts, wanted, 0), 0).astype(np.float32)
            if is_ranked:
                error -= error.mean(-1, keepdims=True)
            errors[name] = error if values is None else error.reshape(values[name].shape)
        return errors


def _skip_sums(float_graph: Graph, graph: Graph) -> list[str]:
    """List the sums of two computed tensors that both models have. Passes do not change those."""
    constants = constant_tensors(graph)
    sums = (n.outputs[0] for n in graph.order if n.op == "add" and constants.isdisjoint(n.inputs))
    return [
        name
        for name in sums
        if float_graph.producer(name)
        and is_real(tensor := graph.tensors[name])
        and not tensor.float_because  # it may hold a mask
        and tensor.shape == float_graph.tensors[name].shape
    ]


class CrossEntropy:
    """Minus the logarithm of the share that a softmax of the first output gives the right class."""

    def __init__(self, graph: Graph) -> None:
        self.ends = [scores_behind(graph, graph.outputs[0])[0]]

    def __call__(
        self, stack: Sample, values: Mapping[str, Array]
    ) -> tuple[float, dict[str, Array]]:
        """Return the loss of the real `values` that a stack has led to, and its gradient."""
        scores = values[self.ends[0]]
        rows = scores.reshape(-1, class_count(scores[0]))
        log_shares = rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)
        is_right = np.arange(rows.shape[1]) == np.reshape(np.asarray(stack.classes), (-1, 1))
        gradient = (np.exp(log_shares) - is_right).reshape(scores.shape)
        return -float(log_shares[is_right].sum()), {self.ends[0]: gradient}


Loss = Distillation | CrossEntropy


def loss_for(float_graph: Graph, graph: Graph, samples: Sequence[Sample]) -> Loss:
    """Return the loss of a quantized model: by the labels, if the samples have some."""
    has_labels = samples[0].classes is not None
    return CrossEntropy(graph) if has_labels else Distillation(float_graph, graph, samples)


def class_count(scores: Array) -> int:
    """Return the length of the last axis of one sample's scores, past any axes of length 1."""
    return next((size for size in scores.shape[::-1] if size > 1), 1)


def with_classes(float_graph: Graph, samples: Sequence[Sample], labels: Any) -> list[Sample]:
    """Give each sample its labels: one for each row of scores in the model's first output."""
    name, _ = scores_behind(float_graph, float_graph.outputs[0])
    run, rows, classes = Forward(float_graph, [name]), {}, 0
    for sample in samples:
        if (shapes := tuple(x.shape for x in sample.inputs)) not in rows:
            scores = run([x[np.newaxis] for x in sample.inputs])[name][0]
            classes = class_count(scores)
            rows[shapes] = scores.size // classes
    if classes < 2:
        raise Error("Labels need an output with a score for each class. Leave the labels out.")
    ends = np.cumsum([rows[tuple(x.shape for x in sample.inputs)] for sample in samples])
    parts = np.split(class_numbers(labels, int(ends[-1]), classes), ends[:-1])
    return [replace(each, classes=part) for each, part in zip(samples, parts, strict=True)]
