"""Finding each layer of a quantized model in its float twin. Names are of no help with that."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from qlab.analysis.compare.layers import Layer, Layers, size_of
from qlab.analysis.real_values import real_values
from qlab.graph import Graph
from qlab.runtime import run
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import counted, shorten

_MISMATCH = "The two models are no twins."
_AXIS_MOVES = ((0, -1), (-1, 0), (1, -1), (-1, 1))


def twin_layers(float_graph: Graph, model: Layers) -> Layers:
    """Give the twin's layers. An input that leaves its sizes open gets those of the model's."""
    if len(float_graph.inputs) != len(model.graph.inputs):
        counts = (counted(len(each.inputs), "input") for each in (float_graph, model.graph))
        raise Error("{} The float one has {}, and the other {}.".format(_MISMATCH, *counts))
    shapes = (model.graph.tensors[name].shape or () for name in model.graph.inputs)
    known = [tuple(size or 1 for size in shape) for shape in shapes]
    return Layers(float_graph, dict(zip(float_graph.inputs, known, strict=True)))


def match_layers(twin: Layers, model: Layers) -> dict[str, str]:
    """Map each layer's output in `model` to that in `twin`.

    Two layers match if they read matching layers, and have equally many weights and outputs. Where
    several do, as parallel branches may, the op and then the weights' values decide.
    """
    if coded := [layer for layer in twin.by_output.values() if layer.output.is_quantized]:
        raise Error(
            f"The float twin comes first, but {shorten(twin.graph.name)} holds "
            f"{coded[0].output.type_name} codes. Are the two models swapped?"
        )
    free: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in twin.by_output.values():
        free[_signature(layer, twin.sources(layer))].append(layer)

    matches: dict[str, str] = {}
    for name, layer in model.by_output.items():
        candidates = free[_signature(layer, [matches[source] for source in model.sources(layer)])]
        if not candidates:
            raise Error(f"{_MISMATCH} The float one has nothing like {_described(layer)}.")
        distances = [_distance(twin, each, model, layer) for each in candidates]
        match = candidates.pop(distances.index(min(distances)))
        matches[name] = match.output.name
    if spare := [layer for layers in free.values() for layer in layers]:
        raise Error(f"{_MISMATCH} Only the float one has {_described(spare[0])}.")
    return matches


def _signature(layer: Layer, sources: Iterable[str]) -> Hashable:
    weights = size_of(layer.weights) if layer.weights else 0
    return layer.main is None, size_of(layer.output), weights, tuple(sorted(sources))


def _distance(twin: Layers, first: Layer, model: Layers, second: Layer) -> tuple[bool, float]:
    if not (first.main and second.main):
        return False, 0.0
    return first.main.op != second.main.op, _gap(weights_of(twin, first), weights_of(model, second))


def _gap(first: Array | None, second: Array | None) -> float:
    """Tell how unlike two layers' weights are. A converter may have moved an axis."""
    if first is None or second is None or not first.size:
        return 0.0
    first, second = _standardized(first), _standardized(second)
    forms = [first, *(np.moveaxis(first, *move) for move in _AXIS_MOVES if first.ndim > 1)]
    return min(float(np.abs(form.ravel() - second.ravel()).sum()) for form in forms)


def _standardized(weights: Array) -> Array:
    """Take out the scale and the zero point, which raw codes do not tell."""
    centered = weights - weights.mean(dtype=np.float64)
    return np.asarray(centered / (centered.std() or 1))


def weights_of(layers: Layers, layer: Layer) -> Array | None:
    """Give the real values of a layer's weights, which may be stored behind a conversion."""
    if (weights := layer.weights) is None or weights.quant_fault:
        return None
    if weights.data is not None:
        return real_values(weights.data, weights)
    source = layers.cut_out(replace(layer, chain=(weights,)))
    return real_values(run(source).outputs[0], weights)


def _described(layer: Layer) -> str:
    if layer.main is None:
        return f"the input {shorten(layer.chain[0].name)!r}, {layer.chain[0].describe()}"
    weights = f"has {counted(size_of(layer.weights), 'weight')} and " if layer.weights else ""
    return f"{layer.main}, which {weights}gives {layer.output.describe()}"
