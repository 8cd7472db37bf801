"""Running both models on a batch. Each batch gives sums of squares, which add up over the data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qlab.analysis.compare.layer_pairs import LayerPair
from qlab.analysis.compare.layer_runner import Stacks, real_inputs
from qlab.analysis.compare.layers import Layer, Layers
from qlab.analysis.compare.layouts import align, differ_in_layout
from qlab.analysis.compare.matching import float_model_layers, match_layers
from qlab.analysis.compare.result import sum_of_squares
from qlab.analysis.compare.screening import MOST_LAYERS_UNSCREENED, BackwardPass
from qlab.analysis.compare.smoothing import smoothing_factors
from qlab.analysis.fixed_sizes import open_inputs
from qlab.graph import Graph, Shape
from qlab.runtime.batches import Batch
from qlab.support.errors import Error
from qlab.support.frozen import Array

# The columns of `Survey.layers`. The last three are the causes of the layer's own error.
SIGNAL, ACCUMULATED_ERROR, OWN_ERROR, ESTIMATED_EFFECT, FIRST_CAUSE = range(5)
_SHAPES_REMEMBERED = 4


class LayerNames(NamedTuple):
    """A layer's main node, and its output's name in the quantized and in the float model."""

    node: str | None
    tensor: str
    twin_tensor: str


@dataclass(frozen=True)
class Effect:
    """How far one run's outputs are from the float model's, as sums of squares."""

    signal: float
    noise: float
    outputs: tuple[list[Array], ...]  # of each batch, if there is a metric

    def __add__(self, other: "Effect") -> "Effect":
        return Effect(
            self.signal + other.signal, self.noise + other.noise, self.outputs + other.outputs
        )


def added(first: Mapping[str, Effect], second: Mapping[str, Effect]) -> dict[str, Effect]:
    """Add up the effects of the same layers on two parts of the data."""
    return {name: effect + second[name] for name, effect in first.items()}


@dataclass(frozen=True)
class Survey:
    """What the first pass over some samples has found."""

    names: tuple[LayerNames, ...]
    samples: int
    layers: Array  # a row for each layer, with the columns above
    float_model: Effect
    model: Effect
    effects: Mapping[str, Effect]  # of each layer's error, unless they were screened

    def __add__(self, other: "Survey") -> "Survey":
        if other.names != self.names:
            raise Error("The model has other layers for samples of another shape. Use one shape.")
        return Survey(
            self.names,
            self.samples + other.samples,
            self.layers + other.layers,
            self.float_model + other.float_model,
            self.model + other.model,
            added(self.effects, other.effects),
        )


class AnyShapeComparer:
    """Has one `Comparer` for each input shape that it meets."""

    def __init__(self, float_graph: Graph, graph: Graph, keeps_outputs: bool) -> None:
        self._open = open_inputs(graph)

        @lru_cache(_SHAPES_REMEMBERED)
        def comparer(*shapes: Shape) -> Comparer:
            model = Layers(graph, dict(zip(self._open, shapes, strict=True)))
            return Comparer(float_model_layers(float_graph, model), model, keeps_outputs)

        self._comparer = comparer
        if not self._open:
            comparer()  # refuse models that do not match before any data is read

    def for_batch(self, batch: Batch) -> "Comparer":
        """Give the comparer for the shapes of a batch."""
        return self._comparer(*(batch.stacks[name].shape[1:] for name in self._open))


class Comparer:
    """Turns batches of one shape into sums. A layer goes by its output in the quantized model."""

    def __init__(self, float_model: Layers, model: Layers, keeps_outputs: bool) -> None:
        names = match_layers(float_model, model)
        permutations = (
            align(float_model, model, names) if differ_in_layout(float_model, model) else {}
        )
        factors = {} if permutations else smoothing_factors(float_model, model, names)
        self._graph = model.graph
        self._keeps_outputs = keeps_outputs
        self._pairs = {
            name: LayerPair.of(float_model, model, layer, names, permutations, factors)
            for name, layer in model.by_output.items()
        }
        self._outputs = {name: names[name] for name in model.output_names()}
        self._layer_names = tuple(
            LayerNames(_node_to_blame(model.graph, layer), name, names[name])
            for name, layer in model.by_output.items()
        )

    def survey(self, batch: Batch, screen: bool | None) -> Survey:
        """Measure each layer's error. Its effect is estimated with `screen`, and else measured."""
        if screen is None:
            screen = len(self._pairs) > MOST_LAYERS_UNSCREENED
        # Each model's real values are kept under its own tensor names.
        float_values, model_values = self._run_float_model(batch), real_inputs(self._graph, batch)
        for name, pair in self._pairs.items():
            model_values[name] = pair.quantized(model_values)

        backward = BackwardPass(batch, float_values, self._outputs.values()) if screen else None
        rows, effects = [], {}
        for name, pair in reversed(self._pairs.items()):
            exact, causes = float_values[pair.in_float.output], pair.errors(float_values)
            own = causes[0] + causes[1] + causes[2]
            accumulated = model_values[name].reshape(exact.shape) - exact
            estimate = backward.squared_effect(pair, own) if backward else np.nan
            sums = map(sum_of_squares, (exact, accumulated, own))
            rows.append([*sums, estimate, *map(sum_of_squares, causes)])
            if not screen:
                effects[name] = self._effect_of(pair, own, float_values)
        found = {twin: model_values[name] for name, twin in self._outputs.items()}
        wholes = self._effect({}, float_values), self._effect(found, float_values)
        return Survey(self._layer_names, batch.count, np.array(rows[::-1]), *wholes, effects)

    def effects(self, batch: Batch, layers: Collection[str]) -> dict[str, Effect]:
        """Measure the effects of some layers."""
        float_values, effects = self._run_float_model(batch), {}
        for name in dict.fromkeys(layers):
            causes = self._pairs[name].errors(float_values)
            own = causes[0] + causes[1] + causes[2]
            effects[name] = self._effect_of(self._pairs[name], own, float_values)
        return effects

    def _run_float_model(self, batch: Batch) -> Stacks:
        inputs = real_inputs(self._graph, batch)
        values: dict[str, Array] = {}
        for pair in self._pairs.values():
            if pair.is_input:
                values |= {pair.names[name]: inputs[name] for name in pair.quantized.inputs}
            values[pair.in_float.output] = pair.in_float(values)
        return values

    def _effect_of(self, culprit: LayerPair, error: Array, float_values: Stacks) -> Effect:
        """Add one layer's error, alone, to the float model, and run the layers that it reaches."""
        start = culprit.in_float.output
        values, changed = {**float_values, start: float_values[start] + error}, {start}
        for pair in self._pairs.values():
            if not changed.isdisjoint(pair.in_float.inputs):
                values[pair.in_float.output] = pair.in_float(values)
                changed.add(pair.in_float.output)
        return self._effect(values, float_values)

    def _effect(self, values: Stacks, float_values: Stacks) -> Effect:
        """Compare the outputs among `values`, under the float model's names, with that model's."""
        expected = [float_values[name] for name in self._outputs.values()]
        found = [
            values.get(name, exact).reshape(exact.shape)
            for name, exact in zip(self._outputs.values(), expected, strict=True)
        ]
        noise = sum(sum_of_squares(x - exact) for x, exact in zip(found, expected, strict=True))
        kept = (found,) if self._keeps_outputs else ()
        return Effect(sum(map(sum_of_squares, expected)), noise, kept)


def _node_to_blame(graph: Graph, layer: Layer) -> str | None:
    """Give the name of a layer's main node, or of the node that quantizes an input."""
    writers = (graph.producer(tensor.name) for tensor in layer.chain if tensor.is_quantized)
    node = layer.main or next(writers, None)
    return node.name if node else None
