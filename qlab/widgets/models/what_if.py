"""Trying another range or other weights on one layer, and seeing what the model makes of it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qlab.analysis.compare.what_if import Change, Workbench
from qlab.graph import Graph, NodeRef
from qlab.plot.figures.what_if import Trial, draw_trial, what_if_figure
from qlab.quant import code_range, representable_range
from qlab.support.errors import Error
from qlab.support.text import join_words, percent
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.view import View


def what_if(
    graph: Graph,
    data: Any,
    labels: ArrayLike | None = None,
    *,
    twin: Graph | None = None,
    layer: NodeRef | None = None,
    changes: Mapping[NodeRef, Change] | None = None,
) -> "WhatIf":
    """Drag a layer's range over its histogram, or change its weights' bits, and rescore `data`.

    The score is top-1 accuracy with `labels`, which are class numbers or one-hot rows. A float
    `twin` lends its weights and histograms, and is what the outputs are held against; without one,
    that is the model as it was. `changes` gives layers their "low", "high" and "bits" from the
    start. The view's `.graph` has all changes.
    """
    bench = Workbench(graph, data, labels, twin)
    changes = {} if changes is None else changes
    if not (isinstance(changes, Mapping) and all(isinstance(c, Mapping) for c in changes.values())):
        raise Error("changes must map layers to settings: {'conv2d_0': {'high': 4.0, 'bits': 4}}.")
    made = {bench.layer(ref).name: dict(change) for ref, change in changes.items()}
    start = bench.layer(layer).name if layer is not None else next(iter(made or bench.layers))
    optional = {"labels": labels, "twin=twin": twin}
    subject = ", ".join(["graph, data", *(n for n in optional if optional[n] is not None)])
    return WhatIf(bench, start, made, subject)


class WhatIf(View):
    """The view that `what_if` gives. Each layer keeps its `changes` while another is chosen."""

    def __init__(self, bench: Workbench, start: str, changes: dict[str, Any], subject: str) -> None:
        self._bench, self.changes = bench, changes
        bench.changed(changes)  # a faulty change is an error now, and not just a message later
        panel = {
            "layer": controls.node_menu("layer", start, bench.layers, bench.layer),
            "bits": controls.integer_slider("weight bits", 8, 2, 8),
            "low": controls.real_slider("min", 0, -1, 0, 0.01),
            "high": controls.real_slider("max", 0, 0, 1, 0.01),
        }
        self._point_at(start, panel)
        # This observer comes before the view's own, so no scene mixes up two layers' settings.
        panel["layer"].observe(self._follow_layer, "value")
        super().__init__(
            f"what_if {subject}",
            panel,
            self._scene,
            what_if_figure(),
            spell=lambda settings: {"layer": settings["layer"], "changes": self.changes},
        )
        self._buttons.children = [controls.button("undo this layer", self._undo)]
        if bench.is_slow:  # a drag would queue up more runs than can be shown
            for control in (panel["bits"], panel["low"].slider, panel["high"].slider):
                control.continuous_update = False

    @property
    def graph(self) -> Graph:
        """The model with all changes, ready for `qlab.save`."""
        return self._bench.changed(self.changes)

    def _follow_layer(self, change: Any) -> None:
        with self.holding():
            self._point_at(change.new, self.controls)

    def _undo(self) -> None:
        layer = self.controls["layer"].value
        self.changes.pop(layer, None)
        with self.holding():
            self._point_at(layer, self.controls)

    def _point_at(self, layer: str, panel: Mapping[str, Any]) -> None:
        now = {**self._bench.settings(layer), **self.changes.get(layer, {})}
        low, high = self._limits(layer)
        step = 10.0 ** math.floor(math.log10((high - low) / 200))
        panel["low"].retarget(now["low"], low, 0, step)
        panel["high"].retarget(now["high"], 0, high, step)
        panel["bits"].value = now.get("bits", 8)
        controls.show(panel["bits"], "bits" in now)

    def _limits(self, layer: str) -> tuple[float, float]:
        values, own = self._bench.values(layer), self._bench.settings(layer)
        low, high = min(values.lowest, own["low"]), max(values.highest, own["high"])
        return low - 0.15 * (high - low), high + 0.15 * (high - low)

    def _scene(self, layer: str, **now: Any) -> Scene:
        bench, own = self._bench, self._bench.settings(layer)
        change = {name: value for name, value in now.items() if value != own[name]}
        changes = {name: each for name, each in {**self.changes, layer: change}.items() if each}
        graph, self.changes = bench.changed(changes), changes

        output = graph.tensors[graph.node(layer).outputs[0]]
        if output.quant is None:
            raise Error(f"{layer} has lost its parameters.")
        span, values = representable_range(output.quant, output.type_name), bench.values(layer)
        bounds, (lowest, highest) = bench.activation(layer), code_range(output.type_name)
        passed = values.clamped(*bounds)
        rounding, clipping = map(math.sqrt, passed.errors(*span, highest - lowest + 1))
        overshoot = np.abs(passed.centres - np.clip(passed.centres, *span))
        is_outside = overshoot > output.quant.scale / 2
        clipped = passed.counts[is_outside].sum() / max(passed.counts.sum() + passed.zeros, 1)

        score, before = bench.score(graph), bench.first_score
        facts = [
            ("parameters", f"{output.type_name} {output.quant}"),
            ("rounding", f"error {rounding:.3g}"),
            ("clipping", f"error {clipping:.3g}, from {percent(clipped)} of the values"),
            ("with no change", str(before)),
        ]
        if tied := bench.tied_to(layer):
            facts.insert(3, ("beware", f"{join_words(tied)} must share this range, and may clip"))
        trial = Trial(
            (values.counts, values.edges), self._limits(layer), span, bounds, rounding, clipping
        )
        self.score = score
        return Scene(f"The model is {score}.", facts, draw=partial(draw_trial, trial=trial))
