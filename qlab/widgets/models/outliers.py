"""The outliers in a dense layer's input, and how SmoothQuant moves them into the weights."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from qlab.analysis.profile.outliers import Outliers, dense_layers_by_input, input_axis
from qlab.analysis.profile.run import profile
from qlab.graph import Graph, Node, NodeRef, check_graph
from qlab.plot.figures.outliers import draw_smoothing, smoothing_figure
from qlab.quant import layer_rounding_error, smoothing_factors
from qlab.runtime import prepare, samples_of
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.replay import replayable
from qlab.support.text import join_words
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View

# The error is measured again at each tick, so it is measured on a part of the layer's work.
_MOST_SAMPLES, _MOST_ROWS, _MOST_OUTPUTS = 32, 256, 256


def outliers(
    float_graph: Graph, data: Any, *, layer: NodeRef | None = None, alpha: float = 0.5
) -> View:
    """Show each channel of a dense layer's input against its clamp, and slide SmoothQuant's alpha.

    It starts at the `layer` with the widest outlier. Layers that share an input are shown as one.
    """
    check_graph(float_graph)
    groups = {
        name: layers
        for name, layers in dense_layers_by_input(float_graph).items()
        if all(_has_float_weights(float_graph, each) for each in layers)
    }
    replayed = replayable(data)
    seen = profile(float_graph, replayed) if groups else {}
    spreads = {
        layers[0].name: spread
        for name, layers in groups.items()
        if name in seen and (spread := seen[name].spread(layers))
    }
    if not spreads:
        raise Error(
            f"{float_graph.name} has no dense layer with float weights and a finite input. Give "
            "the float model, or plot a quantized one with qlab.plot.outliers(profile[name])."
        )

    def first_of_its_group(ref: NodeRef) -> Node:
        node = float_graph.node(ref)
        sharers = (groups.get(name, []) for name in (*node.inputs[:1], *node.outputs))
        return next((each[0] for each in sharers if each), node)

    @cache
    def case_of(name: str) -> _Case:
        return _Case.of(float_graph, replayed, spreads[name])

    widest = max(spreads, key=lambda name: spreads[name].ratio)
    start = widest if layer is None else first_of_its_group(layer).name
    menu = controls.node_menu(
        "layer", start, spreads, first_of_its_group, help="The layer whose input is shown."
    )
    controls.check_number("alpha", alpha)
    if not 0 <= alpha <= 1:
        raise Error(f"The alpha must be from 0 to 1, not {alpha}.")
    slider = controls.real_slider(
        "alpha", alpha, 0, 1, 0.05, help="0 evens the weights out, and 1 the input's channels."
    )
    return View(
        "outliers float_graph, data",
        {"layer": menu, "alpha": slider},
        lambda layer, alpha: case_of(layer).scene(alpha),
        smoothing_figure(),
        given={"float_graph": float_graph, "data": data},
        rows=[controls.with_arrows(menu), slider],
    )


def _has_float_weights(graph: Graph, layer: Node) -> bool:
    weights = graph.tensors[layer.inputs[1]]
    return weights.data is not None and weights.data.dtype.kind == "f" and weights.quant is None


@dataclass(frozen=True)
class _Case:
    """One input, some of its `rows`, and some outputs' weights for each layer that reads it."""

    spread: Outliers
    rows: Array
    layers: list[Array]
    weight_ranges: Array

    @classmethod
    def of(cls, graph: Graph, data: Any, spread: Outliers) -> "_Case":
        runner = prepare(graph, outputs=[spread.tensor])
        samples = islice(samples_of(graph, data, singly=True), _MOST_SAMPLES)
        width = len(spread.channel_ranges)
        rows = np.concatenate([runner(each).outputs[0].reshape(-1, width) for each in samples])
        matrices = [
            np.moveaxis(np.asarray(graph.tensors[node.inputs[1]].data), input_axis(node), 1)
            for node in map(graph.node, spread.layers)
        ]
        lows = np.min([matrix.min(axis=0) for matrix in matrices], axis=0)
        highs = np.max([matrix.max(axis=0) for matrix in matrices], axis=0)
        some_rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS].astype(np.float32)
        some = [np.array(m[:: math.ceil(len(m) / _MOST_OUTPUTS)], np.float32) for m in matrices]
        return cls(spread, some_rows, some, np.column_stack([lows, highs]))

    def factors(self, alpha: float) -> Array:
        """Give the pass's factors. Only their ratios matter, so the median one is made 1."""
        ranges = (self.spread.channel_ranges, self.weight_ranges)
        inputs, weights = (np.abs(each).max(axis=1) for each in ranges)
        factors = smoothing_factors(inputs, weights, alpha)
        return np.asarray(factors / np.median(factors), np.float32)

    def divided(self, factors: Array) -> Outliers:
        ranges = self.spread.channel_ranges / factors[:, np.newaxis]
        clamp = float(ranges.min(initial=0)), float(ranges.max(initial=0))
        return replace(self.spread, channel_ranges=ranges, token_ranges=None, clamp=clamp)

    def error(self, factors: Array) -> float:
        """Give the error of the layers' outputs at 8 bits, in percent."""
        weights = [matrix * factors for matrix in self.layers]
        return 100 * layer_rounding_error(self.rows / factors, self.divided(factors).clamp, weights)

    @cached_property
    def plain_error(self) -> float:
        return self.error(np.ones(len(self.weight_ranges), np.float32))

    @cached_property
    def curve(self) -> Array:
        return np.array([(a, self.error(self.factors(a))) for a in np.linspace(0, 1, 21)])

    def scene(self, alpha: float) -> Scene:
        factors = self.factors(alpha)
        before, after, error = self.spread, self.divided(factors), self.error(factors)
        verdict = (
            f"With alpha {alpha:g}, the median channel spans {after.typical_codes} codes and not "
            f"{before.typical_codes}. Rounding costs the outputs {error:.1f}%, "
            f"and not {self.plain_error:.1f}%."
        )
        facts = [
            ("as it is", before.message),
            ("read by", join_words(before.layers)),
            (
                "divided by",
                f"{factors.min():,.2f} to {factors.max():,.2f}, and the median channel by 1",
            ),
        ]
        draw = partial(
            draw_smoothing,
            inputs=(before, after),
            weights=(self.weight_ranges, self.weight_ranges * factors[:, np.newaxis]),
            curve=self.curve,
            point=(alpha, error),
            plain_error=self.plain_error,
        )
        return Scene(verdict, facts, draw=draw)
