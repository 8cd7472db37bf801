"""Each tensor's harm: the divergence that it causes when it alone is put into the first model.

That takes a run for each tensor. To make hundreds of them affordable, a run starts at the tensor's
own layer, and a large model gets only the first tokens of a few windows.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice

import numpy as np

from qlab.analysis.compare.language.reruns import Rerunner
from qlab.analysis.compare.language.rescaling import rescaled_like
from qlab.analysis.compare.language.result import TensorHarm
from qlab.analysis.compare.language.scores import Reference, mean_of
from qlab.analysis.compare.language.weight_pairs import (
    Place,
    WeightPair,
    differ_only_in_weights,
    pair_weights,
    real_weights,
    stored_form,
)
from qlab.analysis.compare.result import CAUSES, decibels, sum_of_squares
from qlab.graph import Graph
from qlab.support.frozen import Array
from qlab.support.progress import progress

# Tokens times tensors times weights. It gives 211 tensors with 135 million weights 128 tokens.
_AFFORDABLE_WORK = 3.65e12
_FEWEST_TOKENS, _MOST_TOKENS = 32, 2048
_SHORTEST_PIECE = 64  # a shorter context would be too unlike the real one
_TOKENS_AT_ONCE = 512
# All factors together may cause this share of the divergence that half of them cause, and of the
# second model's own.
_MOST_LEFT_OVER = 0.25
_NEGLIGIBLE_KL = 1e-5


@dataclass(frozen=True)
class Ranking:
    """Each differing tensor's harm, on how many tokens it is measured, and what to bear in mind."""

    harms: tuple[TensorHarm, ...] = ()
    tokens: int = 0
    notes: tuple[str, ...] = ()


def rank_tensors(
    float_graph: Graph, graph: Graph, windows: Sequence[Array], most_tokens: int | None
) -> Ranking:
    """Measure the tensors on `most_tokens` of the windows, or on as many as are affordable."""
    if most_tokens == 0:
        return Ranking(notes=("The tensors were not ranked.",))
    if not (pairs := pair_weights(float_graph, graph)):
        return Ranking(notes=("The models' tensors do not pair up, so none is ranked.",))
    notes = []
    if not differ_only_in_weights(float_graph, graph):
        notes.append("The models differ in more than their weights, but only weights are ranked.")

    swaps = _Swaps(float_graph, graph, pairs)
    batches = list(_batches(windows, most_tokens or swaps.affordable_tokens()))
    if swaps.adopt_factors(batches[0]):
        notes.append("Its channels were rescaled, so the first model's were too, for the ranking.")
    with progress("Ranking", len(batches) * len(swaps.pairs), " runs") as advance:
        for batch in batches if swaps.pairs else ():
            for _ in swaps.measure(batch):
                advance(1)
    return Ranking(tuple(swaps.harms()), sum(batch[:, 1:].size for batch in batches), tuple(notes))


def tokens_for(work: float, tensors: int, weights: int) -> int:
    """Give the tokens on which to rank some tensors, if tokens * tensors * weights is `work`."""
    return min(max(math.floor(work / (max(tensors, 1) * weights)), _FEWEST_TOKENS), _MOST_TOKENS)


def _batches(windows: Sequence[Array], tokens: int) -> Iterator[Array]:
    """Give the starts of evenly spaced windows, with about this many tokens in all."""
    longest = max(map(len, windows))
    length = max(min(max(tokens // len(windows), _SHORTEST_PIECE), tokens, longest), 2)
    count = min(max(tokens // length, 1), len(windows))
    pieces = (windows[index * len(windows) // count][:length] for index in range(count))
    for size, alike in groupby(pieces, len):
        while batch := list(islice(alike, max(_TOKENS_AT_ONCE // size, 1))):
            yield np.stack(batch)


@dataclass
class _Sums:
    """One tensor's figures so far: the KL of each token, and sums of squares."""

    kl: list[Array] = field(default_factory=list)
    signal: float = 0  # of its layer's output
    own_error: float = 0
    accumulated_error: float = 0
    logit_signal: float = 0
    logit_error: float = 0


class _Swaps:
    """The first model, into which the second one's weights are put. Each is decoded when it is due.

    `pairs` are the weights that differ.
    """

    def __init__(self, float_graph: Graph, graph: Graph, pairs: Sequence[WeightPair]) -> None:
        self._float_graph, self._graph = float_graph, graph
        self._model = Rerunner(float_graph)
        self._pair_at = {place: pair for pair in pairs for place in pair.places}
        self._rescaled: dict[Place, Array] = {}
        self.pairs = []
        for pair in pairs:
            own, other = self._model.weights[pair.places[0]], self._other(pair.places[0])
            if not np.array_equal(own, other):
                self.pairs.append(pair)
                if own.ndim == 2 and (fitted := rescaled_like(own, other)) is not None:
                    self._rescaled |= dict.fromkeys(pair.places, fitted)
        self._sums = {pair: _Sums() for pair in self.pairs}

    def affordable_tokens(self) -> int:
        """Give the number of tokens that keeps the ranking to about two minutes."""
        weights = sum(
            self._model.weights[pair.places[0]].size for pair in {*self._pair_at.values()}
        )
        return tokens_for(_AFFORDABLE_WORK, len(self.pairs), weights)

    def adopt_factors(self, tokens: Array) -> bool:
        """Rescale the first model like the second, but only if it then still computes the same.

        The factors must make up for one another. Any that do not are a part of the harm.
        """
        rescaled, self._rescaled = self._rescaled, {}
        if not rescaled:
            return False
        half = [*rescaled][::2]
        vectors = [pair for pair in self.pairs if self._model.weights[pair.places[0]].ndim == 1]
        rescaled |= {place: self._other(place) for pair in vectors for place in pair.places}
        given = self._input(tokens)
        reference = Reference(self._logits(self._model.run(given)))

        def kl(places: Collection[Place], weights_at: Callable[[Place], Array]) -> float:
            logits = self._logits(self._model.run(given, places, weights_at))
            return float(reference.divergence(logits).kl.mean())

        of_all_factors = kl(rescaled, rescaled.__getitem__)
        of_half, of_everything = kl(half, rescaled.__getitem__), kl(self._pair_at, self._other)
        if not of_all_factors < _MOST_LEFT_OVER * min(of_half, of_everything + _NEGLIGIBLE_KL):
            return False
        self._model.weights |= rescaled
        self.pairs = [pair for pair in self.pairs if pair not in vectors]
        return True

    def measure(self, tokens: Array) -> Iterator[None]:
        """Add a batch of windows to each tensor's sums, and yield after each tensor."""
        known = self._input(tokens)
        known |= dict(self._model.run(known))
        reference = Reference(self._logits(iter(known.items())))
        everything = self._model.run(known, self._pair_at, self._other)
        accumulated = dict(self._errors(everything, known))
        for pair in self.pairs:
            sums, output = self._sums[pair], self._output(pair)
            values = dict.fromkeys(pair.places, self._other(pair.places[0]))
            changed = self._model.run(known, values, values.__getitem__)
            kept = {n: x for n, x in changed if n in (output, *self._float_graph.outputs)}
            apart = reference.divergence(self._logits(iter(kept.items())))
            sums.kl.append(apart.kl)
            sums.signal += sum_of_squares(known[output])
            sums.own_error += sum_of_squares(kept[output] - known[output])
            sums.accumulated_error += accumulated[output]
            sums.logit_signal += apart.signal
            sums.logit_error += apart.noise
            yield

    def harms(self) -> Iterator[TensorHarm]:
        """Give the figures of each tensor that differs."""
        for pair in self.pairs:
            sums, stored = self._sums[pair], stored_form(self._graph, pair.name)
            yield TensorHarm(
                node=self._graph.node(pair.places[0][0]),
                tensor=stored.name,
                twin_tensor=stored_form(self._float_graph, pair.twin_name).name,
                own_sqnr=decibels(sums.signal, sums.own_error),
                accumulated_sqnr=decibels(sums.signal, sums.accumulated_error),
                output_sqnr=decibels(sums.logit_signal, sums.logit_error),
                errors=dict(zip(CAUSES, (sums.own_error / (sums.signal or 1), 0, 0), strict=True)),
                kl=mean_of(np.concatenate(sums.kl)),
                format_name=stored.format_name,
                stored_bytes=stored.stored_bytes,
            )

    def _other(self, place: Place) -> Array:
        return real_weights(self._graph, self._pair_at[place].name).astype(np.float32, copy=False)

    def _output(self, pair: WeightPair) -> str:
        return self._float_graph.node(pair.places[0][0]).outputs[0]

    def _input(self, tokens: Array) -> dict[str, Array]:
        (name,) = self._float_graph.inputs
        return {name: tokens.astype(self._float_graph.tensors[name].dtype)}

    def _logits(self, tensors: Iterator[tuple[str, Array]]) -> Array:
        """Pick the logits from a run, as a row for each token that has a next one."""
        logits = next(values for name, values in tensors if name == self._float_graph.outputs[0])
        return logits[:, :-1].reshape(-1, logits.shape[-1])

    def _errors(
        self, tensors: Iterator[tuple[str, Array]], known: Mapping[str, Array]
    ) -> Iterator[tuple[str, float]]:
        outputs = set(map(self._output, self.pairs))
        return ((n, sum_of_squares(x - known[n])) for n, x in tensors if n in outputs)
