"""Running two language models on the same windows, one window at a time."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from qlab.analysis.compare.language.harm import rank_tensors
from qlab.analysis.compare.language.result import LanguageComparison
from qlab.analysis.compare.language.scores import Divergence, WindowScores, score_window
from qlab.analysis.compare.result import decibels
from qlab.graph import Graph
from qlab.runtime import prepare, samples_of
from qlab.runtime.batches import Batch
from qlab.runtime.blas import one_blas_thread
from qlab.runtime.executors import map_batches
from qlab.support.errors import Error, check_numbers, warn_about_data
from qlab.support.frozen import Array


def compare_language_models(
    float_graph: Graph, graph: Graph, data: Any, executor: Executor | None, harm_tokens: int | None
) -> LanguageComparison:
    """Do as `qlab.compare`, for two graphs of which at least one has a `language`."""
    check_numbers(whole=True, harm_tokens=harm_tokens or 0)
    if (harm_tokens or 0) < 0:
        raise Error(f"harm_tokens must be 0 or more, not {harm_tokens}.")
    for each in (float_graph, graph):
        prepare(each)  # which names what qlab lacks to run it, before any text is read
    windows = _windows(float_graph, graph, data)
    batches = [window[np.newaxis] for window in windows]
    worker = partial(_Scorer, float_graph, graph)
    scores, apart = zip(*map_batches(worker, graph, batches, executor, "Comparing"), strict=True)
    with one_blas_thread():
        ranking = rank_tensors(float_graph, graph, windows, harm_tokens)
    return LanguageComparison(
        graph,
        len(windows),
        sqnr=decibels(sum(each.signal for each in apart), sum(each.noise for each in apart)),
        layers=ranking.harms,
        float_graph=float_graph,
        windows=scores,
        harm_tokens=ranking.tokens,
        notes=ranking.notes,
    )


class _Scorer:
    """Turns a batch of one window into its scores."""

    def __init__(self, float_graph: Graph, graph: Graph) -> None:
        self._runners = prepare(float_graph), prepare(graph)

    def __call__(self, batch: Batch) -> tuple[WindowScores, Divergence]:
        tokens = next(iter(batch.stacks.values())).ravel()
        results = (runner(tokens) for runner in self._runners)
        expected, found = (result.real(result.output_names[0])[0] for result in results)
        return score_window(tokens, expected, found)


def _windows(float_graph: Graph, graph: Graph, data: Any) -> list[Array]:
    """Give each window's ids. Raise unless they mean the same to both models."""
    first, second = float_graph.language, graph.language
    if first is None or second is None:
        other = graph if first else float_graph
        raise Error(f"{other.name} is no language model, so it cannot be compared with one.")
    sizes = [
        (each.tensors[each.outputs[0]].shape or (0,))[-1] or 0 for each in (float_graph, graph)
    ]
    if sizes[0] != sizes[1]:
        raise _other_tokenizer(graph, f"has {sizes[1]:,} tokens, and not {sizes[0]:,}")

    reader = float_graph if first.vocabulary else graph
    samples = samples_of(reader, data, singly=True)
    windows = [sample[reader.inputs[0]].ravel() for sample in samples]
    if min(map(len, windows)) < 2:
        raise Error(
            "A window needs at least 2 tokens, as the first is not predicted. Give more text."
        )
    if (longest := max(map(len, windows))) > (context := first.context_length):
        warn_about_data(f"A window has {longest:,} tokens, but the model's context is {context:,}.")
    for index in np.unique(np.concatenate(windows)).tolist():
        if not 0 <= index < sizes[0]:
            raise Error(f"The data has the token id {index}, but the ids are 0 to {sizes[0] - 1}.")
        spelt = [each.vocabulary[index] for each in (first, second) if each.vocabulary]
        if len(set(spelt)) > 1:
            raise _other_tokenizer(graph, f"has {spelt[1]!r} as token {index}, not {spelt[0]!r}")
    return windows


def _other_tokenizer(graph: Graph, difference: str) -> Error:
    return Error(
        f"The tokenizer of {graph.name} {difference}, so the two models' predictions cannot be "
        "compared. Compare two files of one model."
    )
