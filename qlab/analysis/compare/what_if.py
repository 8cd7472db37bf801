"""Changing single layers of a quantized model, and scoring the result."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qlab.analysis.compare.labels import class_numbers
from qlab.analysis.compare.layer_runner import real_inputs
from qlab.analysis.compare.layers import Layers
from qlab.analysis.compare.layouts import differ_in_layout
from qlab.analysis.compare.matching import match_layers, twin_layers, weights_of
from qlab.analysis.compare.result import decibels
from qlab.analysis.info.node_ranges import NodeRange, node_ranges
from qlab.analysis.load_time_rewrites import as_its_runtime_runs_it
from qlab.analysis.profile.result import Profile
from qlab.analysis.profile.run import profile
from qlab.graph import Graph, Node, NodeRef, check_graph
from qlab.quant import Distribution, code_range
from qlab.registry import current_registry
from qlab.rewrite import transform
from qlab.runtime import inputs_by_role, run
from qlab.runtime.batches import batches_of, for_one_sample
from qlab.runtime.step import merge_samples
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import Array
from qlab.support.text import percent

Change: TypeAlias = Mapping[str, Any]
"""Any of "low", "high" and "bits"."""

_QUICK_SECONDS = 0.15
_MOST_CODES = 1 << 16  # wider integers hold sums or indexes


@dataclass(frozen=True)
class Score:
    """How near a model's outputs are to the reference's, and its top-1 accuracy, if known."""

    sqnr: float
    reference: str
    accuracy: float | None

    def __str__(self) -> str:
        parts = []
        if self.accuracy is not None:
            parts.append(f"{percent(self.accuracy)} right")
        if self.sqnr != np.inf:
            parts.append(f"at an SQNR of {self.sqnr:.1f} dB against {self.reference}")
        return ", ".join(parts) or f"equal to {self.reference}"


def _has_a_range_of_its_own(row: NodeRange) -> bool:
    """Tell whether a node gives codes whose one range is neither its input's nor its op's."""
    op = current_registry().ops.get(row.node.op)
    if not (op and row.clamp and row.output and row.output.quant):
        return False
    if row.clamp.codes > _MOST_CODES or row.output.quant.per_channel or op.fixed_range:
        return False
    return not op.ties_quantization


class Workbench:
    """A quantized model with its data. `layers` are the nodes whose range can be changed."""

    def __init__(
        self, graph: Graph, data: Any, labels: ArrayLike | None, twin: Graph | None
    ) -> None:
        check_graph(graph)
        if twin is not None:
            check_graph(twin)
        self._given = graph
        self.graph = graph = as_its_runtime_runs_it(graph)
        self._ops = current_registry().ops
        rows = filter(_has_a_range_of_its_own, node_ranges(graph))
        self.layers = {row.node.name: row for row in rows}
        if not self.layers:
            raise Error(f"{graph.name} has no quantized layer. qlab.quantize makes some.")
        single = for_one_sample(graph)
        batches = [real_inputs(single, batch) for batch in batches_of(single, data)]
        if any(len({batch[n].shape[1:] for batch in batches}) > 1 for n in graph.inputs):
            raise Error("All samples must have the same shape here.")
        self._x = {n: np.concatenate([batch[n] for batch in batches]) for n in graph.inputs}
        self._model = Layers(graph, {name: stack.shape[1:] for name, stack in self._x.items()})

        self._twin = twin_layers(twin, self._model) if twin else None
        if self._twin and differ_in_layout(self._twin, self._model):
            raise Error("The twin holds its images in another layout. Take one in the same format.")
        self._names = match_layers(self._twin, self._model) if self._twin else {}
        self._profile = profile(graph, self._x)
        started = time.perf_counter()
        own = self._outputs(graph)
        self.is_slow = time.perf_counter() - started > _QUICK_SECONDS
        self._labels = None
        if labels is not None:
            scores = np.atleast_1d(own[0])
            self._labels = class_numbers(labels, len(scores), scores[0].size)
        self._expected = own
        self._twin_profile: Profile | None = None
        if self._twin:
            self._expected, self._twin_profile = self._run_twin(self._twin)
        self.first_score = self._scored(own)

    def layer(self, ref: NodeRef) -> Node:
        """Find one of the `layers`."""
        if isinstance(ref, str):
            with suppress(Error):  # folding a QDQ model drops tensors that name a node in its file
                names = (node.name for node in reversed(self._given.nodes_named(ref)))
                ref = next((name for name in names if name in self.layers), ref)
        check_choice("layer with a range of its own", self.graph.node(ref).name, self.layers)
        return self.graph.node(ref)

    def settings(self, layer: str) -> dict[str, Any]:
        """Give a layer's "low" and "high" before any change, and its "bits" if it has weights."""
        low, high = self.layers[layer].representable or (0, 0)
        settings: dict[str, Any] = {"low": float(f"{low:.6g}"), "high": float(f"{high:.6g}")}
        for weights in inputs_by_role(self.graph.node(layer), self.graph.tensors).weights[:1]:
            if weights.data is not None and weights.quant and weights.is_quantized:
                steps = np.abs(weights.data - weights.quant.zero_points(weights.data.ndim)).max()
                fitting = (bits for bits in range(2, 8) if steps <= code_range(f"int{bits}")[1])
                settings["bits"] = next(fitting, 8)
        return settings

    def tied_to(self, layer: str) -> list[str]:
        """Give the other layers whose range changes with this one's, as before a concatenation."""
        own = self.settings(layer)
        wider = {"output_range": (2 * own["low"], 2 * own["high"])}
        changed = transform(self.graph, "change-range", overrides={layer: wider}).graph.tensors
        return [
            name
            for name, row in self.layers.items()
            if name != layer and row.output and changed[row.output.name].quant != row.output.quant
        ]

    def activation(self, layer: str) -> tuple[float, float]:
        """Give the real bounds of a layer's activation."""
        return self._profile[self.graph.node(layer).outputs[0]].activation_bounds

    def values(self, layer: str) -> Distribution:
        """Give a layer's values: the twin's, or else the model's own before the clamp."""
        output = self.graph.node(layer).outputs[0]
        if self._twin_profile and output in self._names:
            return self._twin_profile[self._names[output]].distribution
        return self._profile[output].distribution

    def changed(self, changes: Mapping[str, Change]) -> Graph:
        """Give the model with some layers changed."""
        overrides: dict[NodeRef, dict[str, Any]] = {}
        for layer, change in changes.items():
            own = self.settings(layer)
            options = overrides[layer] = {}
            for name in change:
                check_choice(f"setting of {layer}", name, own)
            if "low" in change or "high" in change:
                now = {**own, **change}
                options["output_range"] = (now["low"], now["high"])
            if "bits" in change:
                options |= {"weight_bits": change["bits"], "real_weights": self._weights(layer)}
        trace = transform(self.graph, "change-weight-bits", "change-range", overrides=overrides)
        if refusals := [decision for decision in trace.decisions if not decision.applied]:
            raise Error(str(refusals[0]))
        return trace.graph

    def score(self, graph: Graph) -> Score:
        """Run a changed model on the data."""
        return self._scored(self._outputs(graph))

    def _outputs(self, graph: Graph) -> list[Array]:
        x = {name: merge_samples(stack) for name, stack in self._x.items()}
        ends = self._model.ends()
        result = run(for_one_sample(graph), x, outputs=ends)
        return [result.real(name) for name in ends]

    def _run_twin(self, twin: Layers) -> tuple[list[Array], Profile]:
        starts = {layer.chain[0].name: name for name, layer in self._model.by_output.items()}
        x = {
            twin.by_output[self._names[starts[name]]].chain[0].name: merge_samples(stack)
            for name, stack in self._x.items()
        }
        ends = [self._names[name] for name in self._model.ends()]
        return list(run(twin.graph, x, outputs=ends).outputs), profile(twin.graph, x)

    def _scored(self, outputs: list[Array]) -> Score:
        pairs = [(a.ravel(), b.ravel()) for a, b in zip(outputs, self._expected, strict=True)]
        noise = sum(np.square(found - wanted, dtype=np.float64).sum() for found, wanted in pairs)
        signal = sum(np.square(wanted, dtype=np.float64).sum() for _, wanted in pairs)
        accuracy = None
        if self._labels is not None:
            best = outputs[0].reshape(len(self._labels), -1).argmax(axis=1)
            accuracy = float(np.mean(best == self._labels))
        reference = "its float twin" if self._twin else "the unchanged model"
        return Score(decibels(signal, noise), reference, accuracy)

    def _weights(self, layer: str) -> Array | None:
        """Give the twin's weights for a layer, unless a converter has folded more into them."""
        own = next((each for each in self._model.by_output.values() if each.name == layer), None)
        if self._twin is None or own is None:
            return None
        theirs = self._twin.by_output[self._names[own.output.name]]
        if not (self._twin.is_plain(theirs) and self._model.is_plain(own)):
            return None
        # Equal shapes are not enough, since a square matrix may be transposed.
        is_alike = self._twin.weight_layout(theirs) == self._model.weight_layout(own)
        return weights_of(self._twin, theirs) if is_alike else None
