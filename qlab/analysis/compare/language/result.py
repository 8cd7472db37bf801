"""What `qlab.compare` found for two language models."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.analysis.compare.language.scores import Estimate, WindowScores, exp_of_mean, mean_of
from qlab.analysis.compare.result import Comparison, LayerError
from qlab.graph import Graph, NodeRef, plain
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import abridged, counted, percent, shorten, text_table

_MOST_ROWS_SHOWN = 10
_FIGURES = ("float_perplexity", "perplexity", "perplexity_ratio", "kl", "agreement")
_MOST_CANCELLING = 10  # how many times the whole divergence one tensor alone may cause


@dataclass(frozen=True, repr=False, kw_only=True)
class TensorHarm(LayerError):  # noqa: N818  # it is no exception
    """What one tensor of the second model does, if it alone is put into the first.

    `tensor` and `twin_tensor` are its names in the two models, and `node` is its first reader. `kl`
    is the mean divergence that it causes. `format_name` and `stored_bytes` say how it is stored.
    """

    kl: Estimate
    format_name: str
    stored_bytes: int

    @property
    def name(self) -> str:
        """The tensor's name in the first model. A pass may have changed that in the second."""
        return shorten(self.twin_tensor)

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain Python values."""
        stored = {"format": self.format_name, "stored_bytes": self.stored_bytes}
        return {**super().to_dict(), **_plain_figure("kl", self.kl), **stored}

    def __repr__(self) -> str:
        return f"{self.name}, in {self.format_name}, alone causes a KL divergence of {self.kl}."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LanguageComparison(Comparison):
    """Two language models' predictions of the same text. The first need not be float.

    Each figure is an `Estimate` over all tokens but the first of each window. `sqnr` is that of
    the logits, less each token's mean.

    Attributes:
        float_graph: The first model. `graph` is the second.
        layers: A `TensorHarm` for each tensor that differs, in the order in which they are read.
        windows: The figures of each token.
        harm_tokens: On how many tokens each tensor's harm was measured.
        notes: A sentence for each thing to bear in mind about the ranking.
    """

    layers: tuple[TensorHarm, ...]
    float_graph: Graph
    windows: tuple[WindowScores, ...]
    harm_tokens: int
    notes: tuple[str, ...]

    @property
    def float_perplexity(self) -> Estimate:
        """The first model's e^(mean loss): among how many tokens it is in effect guessing."""
        return exp_of_mean(self._all("float_loss"))

    @property
    def perplexity(self) -> Estimate:
        """The second model's perplexity."""
        return exp_of_mean(self._all("loss"))

    @property
    def perplexity_ratio(self) -> Estimate:
        """The second over the first. Both find the same tokens hard, so its error is small."""
        with np.errstate(invalid="ignore"):
            return exp_of_mean(self._all("loss") - self._all("float_loss"))

    @property
    def kl(self) -> Estimate:
        """The mean KL(first ‖ second) of the next token's probabilities, in nats."""
        return mean_of(self._all("kl"))

    @property
    def agreement(self) -> Estimate:
        """The share of places, from 0 to 1, at which both find the same token most likely."""
        return mean_of(self._all("choice") == self._all("float_choice"))

    @property
    def tokens(self) -> int:
        """The number of tokens that were predicted."""
        return sum(len(window.kl) for window in self.windows)

    @property
    def worst_first(self) -> tuple[TensorHarm, ...]:
        """The tensors, the most harmful first. One that gives NaN is the worst."""
        return tuple(sorted(self.layers, key=lambda t: -np.nan_to_num(t.kl.value, nan=math.inf)))

    def __getitem__(self, node: NodeRef) -> TensorHarm:
        """Give the harm of a tensor, by its name in either model, or by a node that reads it."""
        by_name = {name: each for each in self.layers for name in (each.twin_tensor, each.tensor)}
        if isinstance(node, str) and node in by_name:
            return by_name[node]
        wanted = self.graph.node(node)
        decoders = filter(None, map(self.graph.producer, wanted.inputs))
        read = {*wanted.inputs, *(each.inputs[0] for each in decoders if len(each.inputs) == 1)}
        for harm in self.worst_first:
            if harm.tensor in read:
                return harm
        raise Error(f"{wanted} reads no tensor that was ranked. Only those that differ are.")

    @property
    def summary(self) -> str:
        """Which models were compared, and their figures."""
        agreement = Estimate(*(100 * each for each in self.agreement))
        return (
            f"{shorten(self.graph.name)} beside {shorten(self.float_graph.name)}, on "
            f"{counted(self.tokens, 'token')} in {counted(self.samples, 'window')}: "
            f"KL divergence {self.kl}, the same top token {agreement:.1f}% of the time, "
            f"perplexity {self.perplexity:.3f} against {self.float_perplexity:.3f}, "
            f"a ratio of {self.perplexity_ratio:.3f}"
        )

    @property
    def verdict(self) -> str:
        """The most harmful tensor, and the notes."""
        if not self.layers:
            return " ".join(self.notes) or "No tensor differs."
        worst = self.worst_first[0]
        if worst.kl.value > _MOST_CANCELLING * self.kl.value + 0.01:
            found = (
                f"{worst.name} is far from the first model's, but other tensors make up for that. "
                "Were channels rescaled or reordered? Then the ranking says little."
            )
        else:
            tokens = counted(self.harm_tokens, "token")
            found = f"{worst.name} does the most harm. Each tensor was tried alone, on {tokens}."
        return " ".join([found, *self.notes])

    def table(self) -> list[tuple[str, ...]]:
        """Give a header and a row for each tensor, the most harmful first."""
        total = sum(harm.kl.value for harm in self.layers)
        rows = [
            (
                *(harm.name, harm.format_name, f"{harm.stored_bytes:,}", f"{harm.kl:.2g}"),
                percent(harm.kl.value / total) if 0 < total < math.inf else "",
            )
            for harm in self.worst_first
        ]
        return [("tensor", "format", "bytes", "KL alone", "share"), *rows]

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain Python values. Each has its standard error beside it."""
        figures = {"tokens": self.tokens, "harm_tokens": self.harm_tokens, "notes": [*self.notes]}
        for name in _FIGURES:
            figures |= _plain_figure(name, getattr(self, name))
        return figures | super().to_dict()

    def _all(self, name: str) -> Array:
        return np.concatenate([getattr(window, name) for window in self.windows])

    def _short_table(self) -> list[tuple[str, ...]]:
        header, *rows = self.table()
        return [header, *abridged(rows, _MOST_ROWS_SHOWN, [])]

    def __repr__(self) -> str:
        table = [text_table(self._short_table())] if self.layers else []
        return "\n".join([self.summary, self.verdict, *table])


def _plain_figure(name: str, figure: Estimate) -> dict[str, Any]:
    return {name: plain(figure.value), f"{name}_error": plain(figure.error)}
