"""`qlab.compare`: measuring a quantized model against its float model, layer by layer.

It cuts both models into layers (layers.py), pairs those up (matching.py), and measures each pair's
error (layer_pairs.py). Each batch gives sums of squares, which add up over the data.
"""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from qlab.analysis.compare.common_form import in_common_form
from qlab.analysis.compare.language.run import compare_language_models
from qlab.analysis.compare.layer_pairs import LayerPair
from qlab.analysis.compare.layer_runner import Stacks, real_inputs
from qlab.analysis.compare.layers import Layer, Layers
from qlab.analysis.compare.layouts import align, differ_in_layout
from qlab.analysis.compare.matching import float_model_layers, match_layers
from qlab.analysis.compare.result import CAUSES, Comparison, LayerError, decibels
from qlab.analysis.compare.smoothing import smoothing_factors
from qlab.analysis.fixed_sizes import open_inputs
from qlab.graph import Graph, Shape, check_graph
from qlab.records import blaming
from qlab.runtime import Planner
from qlab.runtime.batches import Batch, for_one_sample
from qlab.runtime.executors import map_batches
from qlab.runtime.step import merge_samples
from qlab.support.errors import Error, check_function
from qlab.support.frozen import Array

# The columns of `_Sums.layers`. The last three are the causes of the layer's own error.
_SIGNAL, _ACCUMULATED_ERROR, _OWN_ERROR, _OUTPUT_ERROR, _FIRST_CAUSE = range(5)
_SHAPES_REMEMBERED = 4


def compare(
    float_graph: Graph,
    graph: Graph,
    data: Any,
    executor: Executor | None = None,
    *,
    metric: Callable[..., float] | None = None,
    harm_tokens: int | None = None,
) -> Comparison:
    """Measure each layer's error against the float model, and rank the layers by their effect.

    A layer's effect is measured by adding its own error, and no other, to the float model.
    `metric(*outputs)` scores the real outputs of all samples, higher being better. With one, the
    layers are ranked by how far they lower it. `data` is real values, or the model's own codes.

    Two language models give a `LanguageComparison`, and both may be quantized. `data` is text or
    token ids. Each tensor that differs is tried alone on `harm_tokens` tokens: by default as many
    as take about two minutes, and with 0 on none.
    """
    for each in (float_graph, graph):
        check_graph(each)
        if any(map(Planner(each).is_stateful, each.nodes)):
            raise Error(f"{each.name} keeps state between samples, so no layer of it runs alone.")
    if float_graph.language or graph.language:
        if metric is not None:
            raise Error("A metric needs all outputs, and a language model's are too many to keep.")
        return compare_language_models(float_graph, graph, data, executor, harm_tokens)
    if harm_tokens is not None:
        raise Error("harm_tokens is for language models. Leave it out.")
    if metric is not None:
        check_function("metric", metric, "lambda scores: np.mean(scores.argmax(1) == labels)")
    twin, alike = in_common_form(float_graph, graph)
    nodes = {node.name: node for node in (*alike.nodes, *graph.nodes)}
    worker = partial(_AnyShapeComparer, twin, alike, keeps_outputs=metric is not None)
    total = None
    for sums in map_batches(worker, for_one_sample(graph), data, executor, "Comparing"):
        total = sums if total is None else total.merged(sums)
    assert total is not None  # empty data has raised

    *scores, float_score, score = _scores(metric, total.outputs, len(total.names) + 2)
    layers = []
    for names, row, own_score in zip(total.names, total.layers, scores, strict=True):
        shares = row[_FIRST_CAUSE:] / (row[_SIGNAL] or 1)
        error = LayerError(
            node=None if names.node is None else nodes[names.node],
            tensor=names.tensor,
            twin_tensor=names.twin_tensor,
            own_sqnr=decibels(row[_SIGNAL], row[_OWN_ERROR]),
            accumulated_sqnr=decibels(row[_SIGNAL], row[_ACCUMULATED_ERROR]),
            output_sqnr=decibels(total.signal, row[_OUTPUT_ERROR]),
            errors=dict(zip(CAUSES, shares.tolist(), strict=True)),
            score=own_score,
        )
        layers.append(error)
    sqnr = decibels(total.signal, total.noise)
    return Comparison(graph, total.samples, tuple(layers), sqnr, float_score, score)


class _LayerNames(NamedTuple):
    """A layer's main node, and its output's name in the quantized and in the float model."""

    node: str | None
    tensor: str
    twin_tensor: str


@dataclass(frozen=True)
class _Sums:
    """Sums of squares over some samples."""

    names: tuple[_LayerNames, ...]
    samples: int
    signal: float  # of the model's outputs
    noise: float
    layers: Array  # a row for each layer, with the columns above
    # For the metric: outputs[batch][run][output]. There is one run with each layer's error, then
    # the float model's run, and then the quantized model's.
    outputs: list[list[list[Array]]]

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


class _AnyShapeComparer:
    """Turns batches into sums, with one `_Comparer` for each input shape that it meets."""

    def __init__(self, float_graph: Graph, graph: Graph, keeps_outputs: bool) -> None:
        self._open = open_inputs(graph)

        @lru_cache(_SHAPES_REMEMBERED)
        def comparer(*shapes: Shape) -> _Comparer:
            model = Layers(graph, dict(zip(self._open, shapes, strict=True)))
            return _Comparer(float_model_layers(float_graph, model), model, keeps_outputs)

        self._comparer = comparer
        if not self._open:
            comparer()  # refuse models that do not match before any data is read

    def __call__(self, batch: Batch) -> _Sums:
        return self._comparer(*(batch.stacks[name].shape[1:] for name in self._open))(batch)


class _Comparer:
    """Turns batches of one shape into sums."""

    def __init__(self, float_model: Layers, model: Layers, keeps_outputs: bool) -> None:
        names = match_layers(float_model, model)
        permutations = (
            align(float_model, model, names) if differ_in_layout(float_model, model) else {}
        )
        factors = {} if permutations else smoothing_factors(float_model, model, names)
        self._model = model
        self._names = names
        self._keeps_outputs = keeps_outputs
        self._pairs = {
            name: LayerPair.of(float_model, model, layer, names, permutations, factors)
            for name, layer in model.by_output.items()
        }
        self._output_names = model.output_names()
        self._layer_names = tuple(
            _LayerNames(_node_to_blame(model.graph, layer), name, names[name])
            for name, layer in model.by_output.items()
        )

    def __call__(self, batch: Batch) -> _Sums:
        # Run both models. Each one's real values are kept under its own tensor names.
        model_values = real_inputs(self._model.graph, batch)
        float_values = {
            pair.names[name]: model_values[name]
            for pair in self._pairs.values()
            if pair.is_input
            for name in pair.quantized.inputs
        }
        for name, pair in self._pairs.items():
            model_values[name] = pair.quantized(model_values)
            float_values[self._names[name]] = pair.in_float(float_values)
        expected = [float_values[self._names[name]] for name in self._output_names]
        found = [
            model_values[n].reshape(e.shape)
            for n, e in zip(self._output_names, expected, strict=True)
        ]

        # Add each layer's own error, alone, to the float model, and see how far the outputs move.
        rows, outputs = [], []
        for name, pair in self._pairs.items():
            exact = float_values[self._names[name]]
            causes = pair.errors(float_values)
            own = causes[0] + causes[1] + causes[2]
            outputs.append(self._outputs_after(name, exact + own, float_values))
            inherited = model_values[name].reshape(exact.shape) - exact
            effect = _squared_error(outputs[-1], expected)
            rows.append(
                [
                    *map(_sum_of_squares, (exact, inherited, own)),
                    effect,
                    *map(_sum_of_squares, causes),
                ]
            )
        kept = [[*outputs, expected, found]] if self._keeps_outputs else []
        signal = sum(map(_sum_of_squares, expected))
        return _Sums(
            self._layer_names,
            batch.count,
            signal,
            _squared_error(found, expected),
            np.array(rows),
            kept,
        )

    def _outputs_after(self, changed: str, values: Array, float_values: Stacks) -> list[Array]:
        """Give the float model's outputs when the layer output `changed` has these `values`."""
        new = {self._names[changed]: values}
        for name, pair in self._pairs.items():
            if name != changed and not new.keys().isdisjoint(pair.in_float.inputs):
                new[self._names[name]] = pair.in_float({**float_values, **new})
        return [{**float_values, **new}[self._names[name]] for name in self._output_names]


def _sum_of_squares(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _squared_error(found: list[Array], expected: list[Array]) -> float:
    return sum(
        _sum_of_squares(first - second) for first, second in zip(found, expected, strict=True)
    )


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


def _node_to_blame(graph: Graph, layer: Layer) -> str | None:
    """Give the name of a layer's main node, or of the node that quantizes an input."""
    writers = (graph.producer(tensor.name) for tensor in layer.chain if tensor.is_quantized)
    node = layer.main or next(writers, None)
    return node.name if node else None
