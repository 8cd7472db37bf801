"""Finding each layer of a quantized model in its float model, by structure and not by name."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from qlab.analysis.compare.layers import Layer, Layers, size_of
from qlab.analysis.real_values import real_values
from qlab.graph import Graph
from qlab.runtime import run
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import counted, shorten

_MISMATCH = "The two models do not match."
_AXIS_MOVES = ((0, -1), (-1, 0), (1, -1), (-1, 1))


def float_model_layers(float_graph: Graph, model: Layers) -> Layers:
    """Cut the float model into layers. Its open sizes are taken from the quantized `model`."""
    if len(float_graph.inputs) != len(model.graph.inputs):
        counts = (counted(len(each.inputs), "input") for each in (float_graph, model.graph))
        raise Error("{} The float one has {}, and the other {}.".format(_MISMATCH, *counts))
    shapes = (model.graph.tensors[name].shape or () for name in model.graph.inputs)
    known = [tuple(size or 1 for size in shape) for shape in shapes]
    sizes = dict(zip(float_graph.inputs, known, strict=True))
    return Layers(float_graph, sizes, model.joins_scalings)


def match_layers(float_model: Layers, model: Layers) -> dict[str, str]:
    """Map each layer's output in `model` to that of the same layer in `float_model`.

    Two layers match if they read matching layers, and have equally many weights and outputs. Where
    several do, as parallel branches may, the op and then the weights' values decide.
    """
    if quantized := [
        layer for layer in float_model.by_output.values() if layer.output.is_quantized
    ]:
        raise Error(
            f"The float model comes first, but {shorten(float_model.graph.name)} holds "
            f"{quantized[0].output.type_name} codes. Are the two models swapped?"
        )
    unmatched: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in float_model.by_output.values():
        unmatched[_signature(layer, float_model.sources(layer))].append(layer)

    @cache
    def twin_weights(name: str) -> Array | None:
        return _standardized(weights_of(float_model, float_model.by_output[name]))

    matches: dict[str, str] = {}
    for name, layer in model.by_output.items():
        candidates = unmatched[
            _signature(layer, [matches[source] for source in model.sources(layer)])
        ]
        if not candidates:
            raise Error(f"{_MISMATCH} The float one has nothing like {_described(layer)}.")
        best = 0
        if len(candidates) > 1:
            own = _standardized(weights_of(model, layer))
            distances = [
                _distance(each, twin_weights(each.output.name), layer, own) for each in candidates
            ]
            best = distances.index(min(distances))
        match = candidates.pop(best)
        matches[name] = match.output.name
    if left_over := [layer for layers in unmatched.values() for layer in layers]:
        raise Error(f"{_MISMATCH} Only the float one has {_described(left_over[0])}.")
    return matches


def _signature(layer: Layer, sources: Iterable[str]) -> Hashable:
    """Give what two layers must have in common to match: their sizes and their sources."""
    weights = size_of(layer.weights) if layer.weights else 0
    return layer.main is None, size_of(layer.output), weights, tuple(sorted(sources))


def _distance(
    twin: Layer, twin_weights: Array | None, layer: Layer, weights: Array | None
) -> tuple[bool, float]:
    """Give a sort key for a possible match: whether the ops differ, then how far the weights do."""
    ops_differ = bool(twin.main and layer.main and twin.main.op != layer.main.op)
    if twin_weights is None or weights is None:
        return ops_differ, 0.0
    moves = _AXIS_MOVES if twin_weights.ndim > 1 else ()  # a converter may have moved an axis
    forms = [twin_weights, *(np.moveaxis(twin_weights, *move) for move in moves)]
    return ops_differ, min(float(np.abs(form.ravel() - weights.ravel()).sum()) for form in forms)


def _standardized(weights: Array | None) -> Array | None:
    """Shift and scale weights to mean 0 and deviation 1, so that codes compare with floats."""
    if weights is None or not weights.size:
        return None
    if weights.ndim == 2:  # smoothing changes the size of rows and columns, but no sign
        weights = np.sign(weights - np.median(weights))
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
