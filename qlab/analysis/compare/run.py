"""`qlab.compare`: measuring a quantized model against its float model, layer by layer.

It cuts both models into layers (layers.py), pairs those up (matching.py), and measures each pair's
error (layer_pairs.py) and that error's effect on the output (sums.py). In a deep model, most of
those effects are only estimated (screening.py).
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Executor
from functools import cache, partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from qlab.analysis.compare import sums
from qlab.analysis.compare.common_form import in_common_form
from qlab.analysis.compare.language.run import compare_language_models
from qlab.analysis.compare.result import CAUSES, Comparison, LayerError, decibels
from qlab.analysis.compare.screening import MOST_LAYERS_UNSCREENED, measure_likely_layers
from qlab.analysis.compare.sums import AnyShapeComparer, Comparer, Effect, Survey
from qlab.graph import Graph, check_graph
from qlab.records import blaming
from qlab.runtime import Planner
from qlab.runtime.batches import Batch, for_one_sample
from qlab.runtime.blas import one_blas_thread
from qlab.runtime.executors import map_batches
from qlab.runtime.step import merge_samples
from qlab.support.errors import Error, check_function
from qlab.support.replay import replayable
from qlab.support.text import quoted

Sums = TypeVar("Sums")


def compare(
    float_graph: Graph,
    graph: Graph,
    data: Any,
    executor: Executor | None = None,
    *,
    metric: Callable[..., float] | None = None,
    screen: bool | None = None,
    harm_tokens: int | None = None,
) -> Comparison:
    """Measure each layer's error against the float model, and rank the layers by their effect.

    A layer's effect is measured by adding its own error, and no other, to the float model.
    `metric(*outputs)` scores the real outputs of all samples, higher being better. With one, the
    layers are ranked by how far they lower it. `data` is real values, or the model's own codes.

    With `screen`, the effects are estimated in one pass, and only the likely layers' are measured.
    By default that is so for over 100 layers, unless there is a metric, whose scores cannot be
    estimated. `screen=False` measures them all.

    Two language models give a `LanguageComparison`, and both may be quantized. `data` is text or
    token ids. Each tensor that differs is tried alone on `harm_tokens` tokens: by default as many
    as take about two minutes, and with 0 on none.
    """
    for each in (float_graph, graph):
        check_graph(each)
        if any(map(Planner(each).is_stateful, each.nodes)):
            raise Error(f"{each.name} keeps state between samples, so no layer of it runs alone.")
    if not isinstance(screen, bool | np.bool_ | None):
        raise Error(f"screen must be True, False or None, not {quoted(screen)}.")
    if float_graph.language or graph.language:
        if screen:
            raise Error("A language model's tensors are not screened. Use harm_tokens.")
        if metric is not None:
            raise Error("A metric needs all outputs, and a language model's are too many to keep.")
        return compare_language_models(float_graph, graph, data, executor, harm_tokens)
    if harm_tokens is not None:
        raise Error("harm_tokens is for language models. Leave it out.")
    if metric is not None:
        check_function("metric", metric, "lambda scores: np.mean(scores.argmax(1) == labels)")
        screen = bool(screen)
    twin, alike = in_common_form(float_graph, graph)
    # Each layer is an input, or starts at the output of a node.
    most_layers = len(twin.inputs) + sum(len(node.outputs) for node in twin.nodes)
    if screen or (screen is None and most_layers > MOST_LAYERS_UNSCREENED):
        data = replayable(data)
    comparers: Callable[[], AnyShapeComparer]
    comparers = partial(AnyShapeComparer, twin, alike, keeps_outputs=metric is not None)
    comparers = comparers if executor is not None else cache(comparers)  # one for all passes

    def over_the_data(title: str, job: Callable[[Comparer, Batch], Sums]) -> Iterator[Sums]:
        worker = partial(_worker, comparers, job)
        return map_batches(worker, for_one_sample(graph), data, executor, title)

    survey = reduce(add, over_the_data("Comparing", partial(Comparer.survey, screen=screen)))
    effects = dict(survey.effects)

    def measure(layers: Collection[str]) -> dict[str, float]:
        job = partial(Comparer.effects, layers=layers)
        effects.update(reduce(sums.added, over_the_data("Measuring", job)))
        return {name: _sqnr(effects[name]) for name in layers}

    estimates = {}
    if not effects:  # they were screened
        effects.update(dict.fromkeys(_without_error(survey), survey.float_model))
        estimates = measure_likely_layers(*_estimates_and_own_sqnrs(survey), measure)
    return _comparison(graph, alike, survey, effects, estimates, metric)


def _worker(
    comparers: Callable[[], AnyShapeComparer], job: Callable[[Comparer, Batch], Sums]
) -> Callable[[Batch], Sums]:
    """Give the function with which one thread or process does a job on each of its batches."""
    own = comparers()

    def work(batch: Batch) -> Sums:
        with one_blas_thread():  # or else each run of each layer would set that limit
            return job(own.for_batch(batch), batch)

    return work


def _without_error(survey: Survey) -> list[str]:
    """Give the layers that add no error. Their effect is known without a run."""
    rows = zip(survey.names, survey.layers, strict=True)
    return [names.tensor for names, row in rows if row[sums.OWN_ERROR] == 0]


def _estimates_and_own_sqnrs(survey: Survey) -> tuple[dict[str, float], dict[str, float]]:
    """Give two SQNRs of each layer that adds an error: at the model's output, and at its own."""
    estimates, own_sqnrs = {}, {}
    for names, row in zip(survey.names, survey.layers, strict=True):
        if row[sums.OWN_ERROR] != 0:
            estimates[names.tensor] = decibels(survey.model.signal, row[sums.ESTIMATED_EFFECT])
            own_sqnrs[names.tensor] = decibels(row[sums.SIGNAL], row[sums.OWN_ERROR])
    return estimates, own_sqnrs


def _comparison(
    graph: Graph,
    alike: Graph,
    survey: Survey,
    effects: Mapping[str, Effect],
    estimates: Mapping[str, float],
    metric: Callable[..., float] | None,
) -> Comparison:
    """Turn sums into figures. A layer with no measured effect gets its estimate.

    `alike` is the graph in the form that it shares with the float model.
    """
    nodes = {node.name: node for node in (*alike.nodes, *graph.nodes)}
    layers = []
    for names, row in zip(survey.names, survey.layers, strict=True):
        effect = effects.get(names.tensor)
        shares = row[sums.FIRST_CAUSE :] / (row[sums.SIGNAL] or 1)
        error = LayerError(
            node=None if names.node is None else nodes[names.node],
            tensor=names.tensor,
            twin_tensor=names.twin_tensor,
            own_sqnr=decibels(row[sums.SIGNAL], row[sums.OWN_ERROR]),
            accumulated_sqnr=decibels(row[sums.SIGNAL], row[sums.ACCUMULATED_ERROR]),
            output_sqnr=_sqnr(effect) if effect else estimates[names.tensor],
            errors=dict(zip(CAUSES, shares.tolist(), strict=True)),
            score=_score(metric, effect) if effect else None,
            is_estimate=effect is None,
        )
        layers.append(error)
    scores = _score(metric, survey.float_model), _score(metric, survey.model)
    return Comparison(graph, survey.samples, tuple(layers), _sqnr(survey.model), *scores)


def _sqnr(effect: Effect) -> float:
    return decibels(effect.signal, effect.noise)


def _score(metric: Callable[..., float] | None, effect: Effect) -> float | None:
    """Give the metric of a run, whose outputs come batch by batch."""
    if metric is None:
        return None
    outputs = [merge_samples(np.concatenate(each)) for each in zip(*effect.outputs, strict=True)]
    with blaming("The metric"):
        return float(metric(*outputs))
