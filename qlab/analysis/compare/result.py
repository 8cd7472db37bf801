"""What `qlab.compare` found: each layer's error, its cause, and its effect on the output."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.graph import Graph, Node, NodeRef, plain
from qlab.registry import current_registry
from qlab.runtime import inputs_by_role
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import abridged, counted, html_table, percent, shorten, text_table

CAUSES = ("weight rounding", "activation rounding", "clipping")
_ADVICE = {
    "weight rounding": "Give its weights more bits or a scale per channel, and check its bias.",
    "activation rounding": "Narrow the range of what it rounds, or give it int16 activations.",
    "clipping": "Widen its output's range, or calibrate on data that is more like this.",
}
_MOST_ROWS_SHOWN = 10
_MOST_CANCELLING = 15  # dB by which errors that cancel may lift a model above its worst layer


def sum_of_squares(values: Array) -> float:
    """Give the energy of a signal or of an error, summed in float64."""
    with np.errstate(all="ignore"):
        return float(np.square(values, dtype=np.float64).sum())


def decibels(signal: float, noise: float) -> float:
    """Give the SQNR, 10 * log10(signal / noise), from two sums of squares. A bit is about 6 dB."""
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf


@dataclass(frozen=True, repr=False)
class LayerError:
    """The error of one quantized layer, against the same layer of the float model.

    Each SQNR is a signal-to-noise ratio in decibels, so higher is better.

    - `own_sqnr`: of the layer's output, when it gets the float model's inputs.
    - `accumulated_sqnr`: of the layer's output in the whole quantized model.
    - `output_sqnr` and `score`: the SQNR of the model's output, and the metric, if only this layer
      adds an error.
    - `is_estimate`: whether the layer was only screened. Then `output_sqnr` is an estimate, and
      there is no `score`. Its other figures are measured.
    - `errors`: the squared own error by cause, as a share of the squared signal.
    - `tensor` and `twin_tensor`: the layer's output in the quantized and in the float model.
    - `node`: the layer's main node, or None for an input that arrives as codes.
    """

    node: Node | None
    tensor: str
    twin_tensor: str
    own_sqnr: float
    accumulated_sqnr: float
    output_sqnr: float
    errors: Mapping[str, float]
    score: float | None = None
    is_estimate: bool = False

    @property
    def name(self) -> str:
        """The node's name, or words for an input."""
        return str(self.node) if self.node else f"The input {shorten(self.tensor, 16)}"

    @property
    def cause(self) -> str:
        """The largest part of its error, or "none"."""
        if not any(self.errors.values()):
            return "none"
        return max(self.errors, key=lambda cause: self.errors[cause])

    @property
    def shares(self) -> dict[str, float]:
        """Each cause's share, from 0 to 1."""
        total = sum(self.errors.values()) or 1
        return {cause: error / total for cause, error in self.errors.items()}

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain Python values."""
        names = "tensor twin_tensor own_sqnr accumulated_sqnr output_sqnr is_estimate cause score"
        return {
            "node": self.node and self.node.name,
            **{name: plain(getattr(self, name)) for name in names.split()},
            "errors": {cause: plain(error) for cause, error in self.errors.items()},
        }

    def __repr__(self) -> str:
        if self.cause == "none":
            return f"{self.name} adds no error."
        leaves = "is estimated to leave" if self.is_estimate else "leaves"
        return (
            f"{self.name} alone {leaves} {self.output_sqnr:.1f} dB at the output. "
            f"Its error is mostly {self.cause} ({percent(self.shares[self.cause])})."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The `layers` in the order in which they run, and the `sqnr` of the whole model's output.

    With a metric, `float_score` and `score` are those of the float and the quantized model.
    """

    graph: Graph
    samples: int
    layers: tuple[LayerError, ...]
    sqnr: float
    float_score: float | None = None
    score: float | None = None

    @property
    def worst_first(self) -> tuple[LayerError, ...]:
        """The layers, the most harmful first: by `score` if there is a metric, then by SQNR."""
        return tuple(sorted(self.layers, key=self._rank))

    def _rank(self, layer: LayerError) -> tuple[float, float, bool]:
        """Give a sort key. A layer that was only screened counts as one that keeps the score."""
        score = self.float_score if layer.is_estimate else layer.score
        return score or 0, layer.output_sqnr, layer.is_estimate

    @property
    def ranking(self) -> tuple[Node, ...]:
        """The main node of each layer, the most harmful first.

        A pool takes its range from its input. Where its rounding does the harm, the node that
        chose that range is put before it.
        """
        blamed: list[Node | None] = []
        for layer in self.worst_first:
            if layer.node and layer.cause == "activation rounding":
                blamed.append(_owner_of_range(self.graph, layer.node))
            blamed.append(layer.node)
        main_nodes = {layer.node for layer in self.layers}
        return tuple(dict.fromkeys(node for node in blamed if node and node in main_nodes))

    def __getitem__(self, node: NodeRef) -> LayerError:
        *others, wanted = self.graph.nodes_named(node)
        names = {each.name for each in (*others, wanted)}
        if found := [layer for layer in self.layers if layer.node and layer.node.name in names]:
            return min(found, key=self._rank)
        raise Error(f"{wanted} is no layer of its own. Its error counts towards a node next to it.")

    @property
    def summary(self) -> str:
        """The whole model's figures."""
        scores = ""
        if self.score is not None:
            scores = f", score {self.score:.4g} against {self.float_score:.4g}"
        return (
            f"{shorten(self.graph.name)} beside its float model, on "
            f"{counted(self.samples, 'sample')}: {self.sqnr:.1f} dB at the output{scores}"
        )

    @property
    def verdict(self) -> str:
        """The most harmful layer, the cause, and what to try. It says if layers were screened."""
        estimated = sum(layer.is_estimate for layer in self.layers)
        note = (
            f" The effects of {estimated:,} of the {len(self.layers):,} layers are only estimated, "
            "and marked ~. screen=False, or --no-screen, measures them all."
        )
        return self._finding() + note * bool(estimated)

    def _finding(self) -> str:
        worst = self.worst_first[0]
        if worst.cause == "none":
            return "No layer adds an error."
        if worst.output_sqnr < self.sqnr - _MOST_CANCELLING:
            return (
                f"{worst.name} is far from the float model's layer, but later layers undo that. "
                "Were the channels rescaled before quantizing? Then the ranking needs the "
                "rescaled float model."
            )
        verdict = f"{worst} {_advice(self.graph, worst)}"
        if worst.node and (owner := _owner_of_range(self.graph, worst.node)) != worst.node:
            verdict += f" It only keeps the range of {owner}, so look there."
        return verdict

    def table(self) -> list[tuple[str, ...]]:
        """Give a header and a row for each layer, the most harmful first."""
        header = ["layer", "output dB", "own dB", "accumulated dB", "mostly from"]
        if self.score is not None:
            header.append("score")
        return [tuple(header), *(_row(layer)[: len(header)] for layer in self.worst_first)]

    def to_dict(self) -> dict[str, Any]:
        """Give the figures as plain Python values."""
        return {
            **{n: plain(getattr(self, n)) for n in ("samples", "sqnr", "float_score", "score")},
            "ranking": [node.name for node in self.ranking],
            "layers": [layer.to_dict() for layer in self.layers],
        }

    def _short_table(self) -> list[tuple[str, ...]]:
        """Give the top of the table, and the layer to which the verdict may send the reader."""
        nodes = [layer.node for layer in self.worst_first]
        owner = nodes[0] and _owner_of_range(self.graph, nodes[0])
        header, *rows = self.table()
        named = [nodes.index(owner)] if owner in nodes else []
        return [header, *abridged(rows, _MOST_ROWS_SHOWN, named)]

    def __repr__(self) -> str:
        return "\n".join([self.summary, self.verdict, text_table(self._short_table())])

    def _repr_html_(self) -> str:
        header, *rows = self._short_table()
        return html_table(f"{self.summary}. {self.verdict}", header, rows)


def _advice(graph: Graph, layer: LayerError) -> str:
    """Say what to try. Some layers have no range that could be narrowed."""
    ops = current_registry().ops
    if layer.node and layer.cause == "activation rounding":
        writers = filter(None, map(graph.producer, layer.node.present_inputs))
        if any(each.op in ops and ops[each.op].quantizes_dynamically for each in writers):
            return "Its input has one scale for all its values, so leave it in float."
        if layer.node.op in ops and ops[layer.node.op].fixed_range:
            return "Its range is fixed, so give it int16 activations or leave it in float."
    return _ADVICE[layer.cause]


def _owner_of_range(graph: Graph, node: Node) -> Node:
    """Go back through pools and the like, to the node that chose the range which they keep."""
    ops = current_registry().ops
    while (op := ops.get(node.op)) and op.ties_quantization:
        data = inputs_by_role(node, graph.tensors).data
        writer = graph.producer(data[0].name) if len(data) == 1 else None
        if writer is None or not graph.tensors[writer.outputs[0]].is_quantized:
            break
        node = writer
    return node


def _row(layer: LayerError) -> tuple[str, ...]:
    """Give a layer's cells, with its score last."""
    return (
        layer.name,
        output_figure(layer),
        f"{layer.own_sqnr:.1f}",
        f"{layer.accumulated_sqnr:.1f}",
        layer.cause,
        "not measured" if layer.score is None else f"{layer.score:.4g}",
    )


def output_figure(layer: LayerError) -> str:
    """Write a layer's SQNR at the output. An estimate gets a ~, and no decimal."""
    return f"~{layer.output_sqnr:.0f}" if layer.is_estimate else f"{layer.output_sqnr:.1f}"
