"""The numbers behind `qlab.widgets.what_if`: changing single layers, and scoring the result."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qlab.analysis.compare.labels import class_numbers
from qlab.analysis.compare.layer_runner import real_inputs
from qlab.analysis.compare.layers import Layer, Layers
from qlab.analysis.compare.layouts import Permutations, align, differ_in_layout, fed_name, reordered
from qlab.analysis.compare.matching import float_model_layers, match_layers, weights_of
from qlab.analysis.compare.result import decibels
from qlab.analysis.info.node_ranges import NodeRange, node_ranges
from qlab.analysis.load_time_rewrites import as_its_runtime_runs_it
from qlab.analysis.profile.result import Profile
from qlab.analysis.profile.run import profile
from qlab.graph import Graph, Node, NodeRef, Tensor, check_graph
from qlab.quant import Distribution, code_range
from qlab.registry import current_registry
from qlab.rewrite import transform
from qlab.runtime import inputs_by_role, run
from qlab.runtime.batches import batches_of, for_one_sample
from qlab.runtime.inputs import takes_batches
from qlab.runtime.step import merge_samples
from qlab.support.errors import Error, check_choice
from qlab.support.frozen import Array
from qlab.support.text import percent

Change: TypeAlias = Mapping[str, Any]
"""What to change in a layer: its range's "low" and "high" ends, or its weights' "bits"."""

_RANGE_PASS, _BITS_PASS = "change-range", "change-weight-bits"
ENDS = ("low", "high")

_QUICK_SECONDS = 0.15
_MOST_CODES = 1 << 16  # wider integers hold sums or indexes


@dataclass(frozen=True)
class Score:
    """The SQNR of a model's outputs against the `reference` model's, and its top-1 accuracy.

    `accuracy` is None if there are no labels.
    """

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
    """Tell whether a node's output range can be chosen freely.

    A max pool's cannot, since it is its input's, nor can a softmax's, which the op fixes.
    """
    op = current_registry().ops.get(row.node.op)
    if not (op and row.clamp and row.output and row.output.quant):
        return False
    if row.clamp.codes > _MOST_CODES or row.output.quant.per_channel or op.fixed_range:
        return False
    return not op.ties_quantization


class Experiment:
    """A quantized model and its data, on which changes are tried and scored.

    `layers` has the nodes whose range can be changed, by name. Scores are against `float_model`, or
    against the unchanged model if that is None.
    """

    def __init__(
        self, graph: Graph, data: Any, labels: ArrayLike | None, float_model: Graph | None
    ) -> None:
        check_graph(graph)
        if float_model is not None:
            check_graph(float_model)
        self._given_graph = graph
        self.graph = graph = as_its_runtime_runs_it(graph)
        self._ops = current_registry().ops
        rows = filter(_has_a_range_of_its_own, node_ranges(graph))
        self.layers = {r.node.name: r for r in rows if r.output and not r.output.has_format}
        if not self.layers:
            raise Error(
                f"{graph.name} has no quantized layer on integers. qlab.quantize makes some."
            )
        single = for_one_sample(graph)
        batches = [real_inputs(single, batch) for batch in batches_of(single, data)]
        if any(len({batch[n].shape[1:] for batch in batches}) > 1 for n in graph.inputs):
            raise Error("All samples must have the same shape here.")
        self._x = {n: np.concatenate([batch[n] for batch in batches]) for n in graph.inputs}
        self._model = Layers(graph, {name: stack.shape[1:] for name, stack in self._x.items()})

        self._float_model = float_model_layers(float_model, self._model) if float_model else None
        self._names = match_layers(self._float_model, self._model) if self._float_model else {}
        self._permutations: Permutations = {}
        if self._float_model and differ_in_layout(self._float_model, self._model):
            self._permutations = align(self._float_model, self._model, self._names)
        self._ties: dict[str, list[str]] = {}
        self._profile = profile(graph, self._x)
        started = time.perf_counter()
        own = self._outputs(graph)
        self.is_slow = time.perf_counter() - started > _QUICK_SECONDS
        self._labels = None
        if labels is not None:
            scores = np.atleast_1d(own[0])
            self._labels = class_numbers(labels, len(scores), scores[0].size)
        self._expected = own
        self._float_profile: Profile | None = None
        if self._float_model:
            self._expected, self._float_profile = self._run_float_model(self._float_model)
        self.first_score = self._scored(own)

    def layer(self, ref: NodeRef) -> Node:
        """Find a node by index or name, and raise unless it is one of the `layers`."""
        if isinstance(ref, str):
            with suppress(Error):  # folding a QDQ model drops tensors that name a node in its file
                names = (node.name for node in reversed(self._given_graph.nodes_named(ref)))
                ref = next((name for name in names if name in self.layers), ref)
        check_choice("layer with a range of its own", self.graph.node(ref).name, self.layers)
        return self.graph.node(ref)

    def original(self, layer: str) -> dict[str, Any]:
        """Give a layer's "low" and "high" before any change, and its "bits" if it has weights."""
        low, high = self.layers[layer].representable or (0, 0)
        original: dict[str, Any] = {"low": float(f"{low:.6g}"), "high": float(f"{high:.6g}")}
        for weights in inputs_by_role(self.graph.node(layer), self.graph.tensors).weights[:1]:
            if weights.data is not None and weights.quant and weights.is_quantized:
                steps = np.abs(weights.data - weights.quant.zero_points(weights.data.ndim)).max()
                fitting = (bits for bits in range(2, 8) if steps <= code_range(f"int{bits}")[1])
                original["bits"] = next(fitting, 8)
        return original

    def tied_to(self, layer: str) -> list[str]:
        """Give the other layers whose range changes with this one's, as before a concatenation."""
        if layer not in self._ties:
            self._ties[layer] = self._find_ties(layer)
        return self._ties[layer]

    def range_holder(self, layer: str, changes: Mapping[str, Change]) -> str:
        """Give the layer whose change sets this one's range: one tied to it, or else itself."""
        changing = (name for name in self.tied_to(layer) if {*changes.get(name, ())} & {*ENDS})
        return next(changing, layer)

    def with_shared_ranges(self, changes: Mapping[str, Change]) -> dict[str, dict[str, Any]]:
        """Give the same changes, with a range that several layers share under only one of them.

        It raises if they ask for two different ranges.
        """
        merged: dict[str, dict[str, Any]] = {}
        for layer, change in changes.items():
            for name, value in change.items():
                holder = self.range_holder(layer, merged) if name in ENDS else layer
                if (first := merged.setdefault(holder, {}).setdefault(name, value)) != value:
                    raise Error(
                        f"{holder} and {layer} share one range, so its {name} end cannot be both "
                        f"{first} and {value}. Change only one of the two layers."
                    )
        return merged

    def _find_ties(self, layer: str) -> list[str]:
        own = self.original(layer)
        wider = {"output_range": (2 * own["low"], 2 * own["high"])}
        changed = transform(self.graph, _RANGE_PASS, overrides={layer: wider}).graph.tensors
        return [
            name
            for name, row in self.layers.items()
            if name != layer and row.output and changed[row.output.name].quant != row.output.quant
        ]

    def activation(self, layer: str) -> tuple[float, float]:
        """Give the real bounds of a layer's activation."""
        return self._profile[self.graph.node(layer).outputs[0]].activation_bounds

    def values(self, layer: str) -> Distribution:
        """Give a layer's values: the float model's, or else this model's before the clamp."""
        output = self.graph.node(layer).outputs[0]
        if self._float_profile and output in self._names:
            return self._float_profile[self._names[output]].distribution
        return self._profile[output].distribution

    def changed(self, changes: Mapping[str, Change]) -> Graph:
        """Give the model with some layers changed."""
        overrides: dict[NodeRef, dict[str, Any]] = {}
        for layer, change in self.with_shared_ranges(changes).items():
            own = self.original(layer)
            options = overrides[layer] = {}
            for name in change:
                check_choice(f"setting of {layer}", name, own)
            if "low" in change or "high" in change:
                now = {**own, **change}
                options["output_range"] = (now["low"], now["high"])
            if "bits" in change:
                options |= {
                    "weight_bits": change["bits"],
                    "real_weights": self._float_weights(layer),
                }
        trace = transform(self.graph, _BITS_PASS, _RANGE_PASS, overrides=overrides)
        if refusals := [decision for decision in trace.decisions if not decision.applied]:
            raise Error(str(refusals[0]))
        return trace.graph

    def score(self, graph: Graph) -> Score:
        """Run a changed model on the data."""
        return self._scored(self._outputs(graph))

    def _outputs(self, graph: Graph) -> list[Array]:
        single, ends = for_one_sample(graph), self._model.output_names()
        x = {name: _as_data(single.tensors[name], stack) for name, stack in self._x.items()}
        result = run(single, x, outputs=ends)
        return [result.real(name) for name in ends]

    def _run_float_model(self, float_model: Layers) -> tuple[list[Array], Profile]:
        """Give the float model's outputs on the data, and its profile."""
        starts = {layer.chain[0].name: name for name, layer in self._model.by_output.items()}
        x = {}
        for name, stack in self._x.items():
            fed = float_model.by_output[self._names[starts[name]]].chain[0]
            order = self._permutations.get(fed_name(fed.name))
            shape = [size or 1 for size in fed.shape or ()]
            back = None if order is None else np.argsort(order.ravel()).reshape(shape)
            x[fed.name] = _as_data(fed, reordered(stack, back))
        ends = [self._names[name] for name in self._model.output_names()]
        outputs = list(run(float_model.graph, x, outputs=ends).outputs)
        if self._permutations:
            orders = (self._permutations[name] for name in ends)
            outputs = [
                reordered(values.reshape(-1, order.size), order)
                for values, order in zip(outputs, orders, strict=True)
            ]
        return outputs, profile(float_model.graph, x)

    def _scored(self, outputs: list[Array]) -> Score:
        pairs = [(a.ravel(), b.ravel()) for a, b in zip(outputs, self._expected, strict=True)]
        noise = sum(np.square(found - wanted, dtype=np.float64).sum() for found, wanted in pairs)
        signal = sum(np.square(wanted, dtype=np.float64).sum() for _, wanted in pairs)
        accuracy = None
        if self._labels is not None:
            best = outputs[0].reshape(len(self._labels), -1).argmax(axis=1)
            accuracy = float(np.mean(best == self._labels))
        reference = "its float model" if self._float_model else "the unchanged model"
        return Score(decibels(signal, noise), reference, accuracy)

    def _float_weights(self, layer: str) -> Array | None:
        """Give a layer's weights in the float model, from which to quantize them afresh.

        It gives None if there is no float model, or if a converter has folded more into the weights
        or laid them out in a way that moving their axes does not undo.
        """
        own = next((each for each in self._model.by_output.values() if each.name == layer), None)
        if self._float_model is None or own is None:
            return None
        float_layer = self._float_model.by_output[self._names[own.output.name]]
        if not (
            self._float_model.has_nothing_to_fold(float_layer)
            and self._model.has_nothing_to_fold(own)
        ):
            return None
        if self._permutations:  # even equal shapes may then hold the weights in another order
            return _turned_to_fit(
                weights_of(self._float_model, float_layer), weights_of(self._model, own), own
            )
        # Equal shapes are not enough, since a square matrix may be transposed.
        is_alike = self._float_model.weight_layout(float_layer) == self._model.weight_layout(own)
        return weights_of(self._float_model, float_layer) if is_alike else None


def _turned_to_fit(reals: Array | None, rounded: Array | None, layer: Layer) -> Array | None:
    """Move the axes of float weights until they lie within a step of the layer's `rounded` ones.

    It gives None if no order does.
    """
    if reals is None or rounded is None or not (layer.weights and layer.weights.quant):
        return None
    step = np.max(layer.weights.quant.scale)
    forms = (reals.transpose(order) for order in permutations(range(reals.ndim)))
    fitting = (f for f in forms if f.shape == rounded.shape and np.abs(f - rounded).max() <= step)
    return next(fitting, None)


def _as_data(tensor: Tensor, stack: Array) -> Array:
    """Give an input's samples as `run` takes them: joined, if its first axis is the batch."""
    return merge_samples(stack) if takes_batches(tensor) else stack
