"""Setting a quantized model beside its float twin, to see which layer does the harm."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from qlab.analysis.compare.fixed_sizes import open_inputs
from qlab.analysis.compare.layer_pairs import LayerPair
from qlab.analysis.compare.layer_runner import Stacks, real_inputs
from qlab.analysis.compare.layers import Layer, Layers
from qlab.analysis.compare.layouts import align, differ_in_layout
from qlab.analysis.compare.matching import match_layers, twin_layers
from qlab.analysis.compare.result import CAUSES, Comparison, LayerError, decibels
from qlab.graph import Graph, Shape, check_graph
from qlab.records import blaming
from qlab.runtime import Planner
from qlab.runtime.batches import Batch, for_one_sample
from qlab.runtime.executors import map_batches
from qlab.runtime.step import merge_samples
from qlab.support.errors import Error, check_function
from qlab.support.frozen import Array

# What is summed for each layer. The three causes follow.
_SIGNAL, _ACCUMULATED, _OWN, _EFFECT, _FIRST_CAUSE = range(5)
_SHAPES_REMEMBERED = 4


def compare(
    float_graph: Graph,
    graph: Graph,
    data: Any,
    executor: Executor | None = None,
    *,
    metric: Callable[..., float] | None = None,
) -> Comparison:
    """Measure each layer's error against the float twin, and rank the layers by their effect.

    A layer's effect is measured by adding its own error, and no other, to the float model.
    `metric(*outputs)` scores the real outputs of all samples, higher being better. With one, the
    layers are ranked by how far they lower it. `data` is real values, or the model's own codes.
    """
    for each in (float_graph, graph):
        check_graph(each)
        if any(map(Planner(each).is_stateful, each.nodes)):
            raise Error(f"{each.name} keeps state between samples, so no layer of it runs alone.")
    if metric is not None:
        check_function("metric", metric, "lambda scores: np.mean(scores.argmax(1) == labels)")
    worker = partial(_Worker, float_graph, graph, keeps_outputs=metric is not None)
    total = None
    for sums in map_batches(worker, for_one_sample(graph), data, executor, "Comparing"):
        total = sums if total is None else total.merged(sums)
    assert total is not None  # empty data has raised

    *scores, float_score, score = _scores(metric, total.outputs, len(total.names) + 2)
    layers = []
    for names, row, own_score in zip(total.names, total.layers, scores, strict=True):
        shares = row[_FIRST_CAUSE:] / (row[_SIGNAL] or 1)
        error = LayerError(
            node=None if names.node is None else graph.node(names.node),
            tensor=names.tensor,
            twin_tensor=names.twin_tensor,
            own_sqnr=decibels(row[_SIGNAL], row[_OWN]),
            accumulated_sqnr=decibels(row[_SIGNAL], row[_ACCUMULATED]),
            output_sqnr=decibels(total.signal, row[_EFFECT]),
            errors=dict(zip(CAUSES, shares.tolist(), strict=True)),
            score=own_score,
        )
        layers.append(error)
    sqnr = decibels(total.signal, total.noise)
    return Comparison(graph, total.samples, tuple(layers), sqnr, float_score, score)


class _Names(NamedTuple):
    """What tells a layer in the model and in the twin."""

    node: str | None
    tensor: str
    twin_tensor: str


@dataclass(frozen=True)
class _Sums:
    """Sums of squares over some samples."""

    names: tuple[_Names, ...]
    samples: int
    signal: float  # of the model's outputs
    noise: float
    layers: Array  # a row for each
    outputs: list[list[list[Array]]]  # by batch; by layer, then twin and model; by output

    def merged(self, other: "_Sums") -> "_Sums":
        if other.names != self.names:
            raise Error("The model has other layers for samples of another shape. Use one shape.")
        return _Sums(
            self.names,
            self.samples + other.samples,
            self.signal + other.signal,
            self.noise + other.noise,
            self.layers + other.layers,
            self.outputs + other.outputs,
        )


class _Worker:
    """Turns batches into sums. Where a model leaves sizes open, it is cut up for each shape."""

    def __init__(self, float_graph: Graph, graph: Graph, keeps_outputs: bool) -> None:
        self._open = open_inputs(graph)

        @lru_cache(_SHAPES_REMEMBERED)
        def comparer(*shapes: Shape) -> _Comparer:
            model = Layers(graph, dict(zip(self._open, shapes, strict=True)))
            return _Comparer(twin_layers(float_graph, model), model, keeps_outputs)

        self._comparer = comparer
        if not self._open:
            comparer()  # so models that are no twins are refused before their data is

    def __call__(self, batch: Batch) -> _Sums:
        return self._comparer(*(batch.stacks[name].shape[1:] for name in self._open))(batch)


class _Comparer:
    """Turns batches of one shape into sums."""

    def __init__(self, twin: Layers, model: Layers, keeps_outputs: bool) -> None:
        names = match_layers(twin, model)
        orders = align(twin, model, names) if differ_in_layout(twin, model) else {}
        self._model = model
        self._names = names
        self._keeps_outputs = keeps_outputs
        self._pairs = {
            name: LayerPair.of(twin, model, layer, names, orders)
            for name, layer in model.by_output.items()
        }
        self._ends = model.ends()
        self._layer_names = tuple(
            _Names(_blamed(model.graph, layer), name, names[name])
            for name, layer in model.by_output.items()
        )

    def __call__(self, batch: Batch) -> _Sums:
        # `actual` holds the model's real values, and `clean` the twin's, each by its own names.
        actual = real_inputs(self._model.graph, batch)
        clean = {
            pair.names[name]: actual[name]
            for pair in self._pairs.values()
            if pair.is_input
            for name in pair.own.inputs
        }
        for name, pair in self._pairs.items():
            actual[name] = pair.own(actual)
            clean[self._names[name]] = pair.twin(clean)
        expected = [clean[self._names[name]] for name in self._ends]
        found = [actual[n].reshape(e.shape) for n, e in zip(self._ends, expected, strict=True)]

        rows, outputs = [], []
        for name, pair in self._pairs.items():
            exact = clean[self._names[name]]
            causes = pair.errors(clean)
            own = causes[0] + causes[1] + causes[2]
            outputs.append(self._outputs_after(name, exact + own, clean))
            inherited = actual[name].reshape(exact.shape) - exact
            effect = _gap(outputs[-1], expected)
            rows.append([*map(_power, (exact, inherited, own)), effect, *map(_power, causes)])
        kept = [[*outputs, expected, found]] if self._keeps_outputs else []
        signal = sum(map(_power, expected))
        return _Sums(
            self._layer_names, batch.count, signal, _gap(found, expected), np.array(rows), kept
        )

    def _outputs_after(self, changed: str, values: Array, clean: Stacks) -> list[Array]:
        """Run the rest of the twin, with other values for one layer's output."""
        new = {self._names[changed]: values}
        for name, pair in self._pairs.items():
            if name != changed and not new.keys().isdisjoint(pair.twin.inputs):
                new[self._names[name]] = pair.twin({**clean, **new})
        return [{**clean, **new}[self._names[name]] for name in self._ends]


def _power(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _gap(found: list[Array], expected: list[Array]) -> float:
    return sum(_power(first - second) for first, second in zip(found, expected, strict=True))


def _scores(
    metric: Callable[..., float] | None, batches: list[list[list[Array]]], count: int
) -> list[float | None]:
    """Give the metric for each of `count` runs, whose outputs come batch by batch."""
    if metric is None:
        return [None] * count
    scores: list[float | None] = []
    for one_run in zip(*batches, strict=True):
        outputs = [merge_samples(np.concatenate(parts)) for parts in zip(*one_run, strict=True)]
        with blaming("The metric"):
            scores.append(float(metric(*outputs)))
    return scores


def _blamed(graph: Graph, layer: Layer) -> str | None:
    """Give the name of a layer's main node, or of the node that quantizes an input."""
    writers = (graph.producer(tensor.name) for tensor in layer.chain if tensor.is_quantized)
    node = layer.main or next(writers, None)
    return node.name if node else None
