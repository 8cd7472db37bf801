"""Trying another range or fewer weight bits on one layer, and scoring the model with it."""

import math
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from qlab.analysis.compare.what_if import ENDS, Change, Experiment, Score
from qlab.graph import Graph, Node, NodeRef
from qlab.plot.figures.what_if import RangeChoice, draw_range_choice, what_if_figure
from qlab.quant import code_range, representable_range
from qlab.support.errors import Error
from qlab.support.text import join_words, percent
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene
from qlab.widgets.kit.search import names_in, or_its_reader, search_box
from qlab.widgets.kit.view import Settings, View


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

    With `labels`, which are class numbers or one-hot rows, the score has the top-1 accuracy. `twin`
    is the float model. It supplies the real weights and the histograms, and the SQNR is measured
    against it; without it, against the unchanged model. `changes` gives layers their "low", "high"
    and "bits" from the start. Layers that must share a range, as before a concatenation, change
    together. The view's `.graph` is the model with all changes, and `.score` is its score, or None
    if the work was interrupted or the setting is impossible.
    """
    experiment = Experiment(graph, data, labels, twin)
    changes = {} if changes is None else changes
    if not (isinstance(changes, Mapping) and all(isinstance(c, Mapping) for c in changes.values())):
        raise Error("changes must map layers to settings: {'conv2d_0': {'high': 4.0, 'bits': 4}}.")
    made = {_layer(experiment, ref).name: dict(change) for ref, change in changes.items()}
    start = (
        next(iter(made or experiment.layers)) if layer is None else _layer(experiment, layer).name
    )
    given = {"graph": graph, "data": data, "labels": labels, "twin": twin}
    optional = {"labels": labels, "twin=twin": twin}
    subject = ", ".join(["graph, data", *(n for n in optional if optional[n] is not None)])
    return WhatIf(
        experiment, start, made, subject, {n: v for n, v in given.items() if v is not None}
    )


def _layer(experiment: Experiment, ref: NodeRef) -> Node:
    return experiment.layer(or_its_reader(experiment.graph, ref))


class _Tried(NamedTuple):
    """Some changes, the model that has them, and its score."""

    changes: Mapping[str, Change]
    graph: Graph
    score: Score


class WhatIf(View):
    """The view that `what_if` gives. Each layer keeps its `changes` while another is chosen."""

    def __init__(
        self,
        experiment: Experiment,
        start: str,
        changes: dict[str, Any],
        subject: str,
        given: Mapping[str, Any],
    ) -> None:
        self._experiment, self.changes = experiment, experiment.with_shared_ranges(changes)
        self.score: Score | None = None
        self._latest = _Tried({}, experiment.graph, experiment.first_score)
        experiment.changed(changes)  # a faulty change is an error now, and not just a message later
        panel = {
            "layer": controls.node_menu(
                "layer",
                start,
                experiment.layers,
                partial(_layer, experiment),
                help="The layer to change. The others keep their changes.",
            ),
            "bits": controls.integer_slider(
                "weight bits", 8, 2, 8, help="Quantize this layer's weights again, to so many bits."
            ),
            "low": controls.real_slider(
                "min", 0, -1, 0, 0.01, help="The lowest value that the layer's output can hold."
            ),
            "high": controls.real_slider(
                "max", 0, 0, 1, 0.01, help="The highest value that the layer's output can hold."
            ),
        }
        self._set_controls_for(start, panel)
        # This observer comes before the view's own, so no scene mixes up two layers' settings.
        panel["layer"].observe(self._follow_layer, "value")
        names = [*names_in(experiment.graph), *names_in(given["graph"])]
        search = search_box(names, lambda name: self.set(layer=name))
        super().__init__(
            f"what_if {subject}",
            panel,
            self._scene,
            what_if_figure(),
            spell=lambda now: {"layer": now["layer"], "changes": self._changes_for(now)},
            rows=[panel["layer"], search, panel["bits"], panel["low"], panel["high"]],
            given=given,
        )
        undo = controls.button(
            "undo this layer", self._undo, help="Go back to the layer's own range and bits."
        )
        self._buttons.children = [undo]
        if experiment.is_slow:  # a drag would queue up more runs than can be shown
            for control in (panel["bits"], panel["low"].slider, panel["high"].slider):
                control.continuous_update = False

    @property
    def graph(self) -> Graph:
        """The model with all changes, ready for `qlab.save`."""
        return self._experiment.changed(self.changes)

    def _follow_layer(self, change: Any) -> None:
        with self.holding():
            self._set_controls_for(change.new, self.controls)

    def _undo(self) -> None:
        layer = self.controls["layer"].value
        self.changes = self._changes_for({"layer": layer, **self._experiment.original(layer)})
        with self.holding():
            self._set_controls_for(layer, self.controls)

    def _set_controls_for(self, layer: str, panel: Mapping[str, Any]) -> None:
        """Move the sliders to a layer's present range and bits."""
        shared = self.changes.get(self._experiment.range_holder(layer, self.changes), {})
        now = {**self._experiment.original(layer), **self.changes.get(layer, {})}
        now |= {end: shared[end] for end in ENDS if end in shared}
        low, high = self._limits(layer)
        step = 10.0 ** math.floor(math.log10((high - low) / 200))
        panel["low"].retarget(now["low"], low, 0, step)
        panel["high"].retarget(now["high"], 0, high, step)
        panel["bits"].value = now.get("bits", 8)
        controls.show(panel["bits"], "bits" in now)

    def _limits(self, layer: str) -> tuple[float, float]:
        """Give the ends of the picture: the layer's values and its range, with a margin."""
        values, original = self._experiment.values(layer), self._experiment.original(layer)
        low, high = min(values.lowest, original["low"]), max(values.highest, original["high"])
        return low - 0.15 * (high - low), high + 0.15 * (high - low)

    def _changes_for(self, settings: Settings) -> dict[str, Any]:
        """Give all changes, with those of the chosen layer as its controls have them."""
        layer, changes = settings["layer"], {name: dict(c) for name, c in self.changes.items()}
        holder = self._experiment.range_holder(layer, changes)
        for name, original in self._experiment.original(layer).items():
            change = changes.setdefault(holder if name in ENDS else layer, {})
            change[name] = settings[name]
            if change[name] == original:
                del change[name]
        return {name: change for name, change in changes.items() if change}

    def _scene(self, **settings: Any) -> Scene:
        self.score = None
        experiment, layer = self._experiment, settings["layer"]
        changes = self._changes_for(settings)
        if changes != self._latest.changes:  # choosing another layer needs no run
            graph, self.changes = experiment.changed(changes), changes
            self._latest = _Tried(deepcopy(changes), graph, experiment.score(graph))
        self.changes, (_, graph, score) = changes, self._latest

        output = graph.tensors[graph.node(layer).outputs[0]]
        if output.quant is None:
            raise Error(f"{layer} has lost its parameters.")
        span, values = representable_range(output.quant, output.type_name), experiment.values(layer)
        bounds, (lowest, highest) = experiment.activation(layer), code_range(output.type_name)
        passed = values.clamped(*bounds)
        rounding, clipping = map(math.sqrt, passed.errors(*span, highest - lowest + 1))
        overshoot = np.abs(passed.centres - np.clip(passed.centres, *span))
        is_outside = overshoot > output.quant.scale / 2
        clipped = passed.counts[is_outside].sum() / max(passed.counts.sum() + passed.zeros, 1)

        facts = [
            ("parameters", f"{output.type_name} {output.quant}"),
            ("rounding", f"error {rounding:.3g}"),
            ("clipping", f"error {clipping:.3g}, from {percent(clipped)} of the values"),
            ("with no change", str(experiment.first_score)),
        ]
        if tied := experiment.tied_to(layer):
            facts.insert(3, ("beware", f"{join_words(tied)} must share this range, and may clip"))
        choice = RangeChoice(
            (values.counts, values.edges), self._limits(layer), span, bounds, rounding, clipping
        )
        self.score = score
        return Scene(
            f"The model is {score}.", facts, draw=partial(draw_range_choice, choice=choice)
        )
