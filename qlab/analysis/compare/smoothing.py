"""Finding the factors that SmoothQuant has moved from a layer's input into its weights.

The tensor between the two layers then holds other values than in the float model, and that is no
error. The factors are read off the constants of the layer that has taken the division over.
"""

from collections.abc import Mapping

import numpy as np

from qlab.analysis.compare.layers import Layer, Layers
from qlab.analysis.compare.layouts import Factors
from qlab.analysis.compare.matching import weights_of
from qlab.analysis.real_values import real_values
from qlab.support.frozen import Array

_NORMS = ("layer_norm", "rms_norm")
_PASS_THEM_ON = ("add", "sub", "mul")
_UNEVEN = 1.2  # factors that are closer together than this may come from rounding


def smoothing_factors(float_model: Layers, model: Layers, names: Mapping[str, str]) -> Factors:
    """Give the factor of each channel, for the layer outputs that have been divided.

    `names` maps the quantized model's layer outputs to the float model's. Only a model with a
    normalization or a dynamic layer is searched, so that elsewhere a wrong scale shows as a fault.
    """
    if not any(map(_hints_at_smoothing, model.by_output.values())):
        return {}
    factors: dict[str, Array] = {}
    divisible = _only_for_dense_layers(model)
    for name, layer in model.by_output.items():
        if name not in divisible or layer.main is None:
            continue
        twin = float_model.by_output[names[name]]
        given = [factors[names[each]] for each in model.sources(layer) if names[each] in factors]
        inherited = np.prod(given, axis=0) if given else np.ones(1)
        with np.errstate(all="ignore"):
            found = _own_factors(float_model, twin, model, layer, inherited)
        found = np.where(np.isfinite(found) & (found > 0), found, 1)
        if max(found.max(), 1 / found.min()) > _UNEVEN:
            factors[names[name]] = found.astype(np.float32)
    return factors


def _hints_at_smoothing(layer: Layer) -> bool:
    if _is_dense(layer) and layer.weights:
        return layer.weights.is_quantized and not layer.chain[0].is_quantized
    return layer.main is not None and layer.main.op in (*_NORMS, "sqrt", "rsqrt")


def _is_dense(layer: Layer) -> bool:
    return layer.main is not None and layer.main.op == "fully_connected"


def _only_for_dense_layers(model: Layers) -> set[str]:
    """Give the layer outputs that only dense layers use, directly or through sums and products."""
    found, needed_as_they_are = set[str](), set(model.output_names())
    for name, layer in reversed(list(model.by_output.items())):
        if name not in needed_as_they_are:
            found.add(name)
        sources = model.sources(layer)
        op = layer.main.op if layer.main else ""
        passes_on = name in found and op in _PASS_THEM_ON and (op == "mul" or len(sources) == 1)
        if not (_is_dense(layer) or passes_on):
            needed_as_they_are.update(sources)
    return found


def _own_factors(
    float_model: Layers, twin: Layer, model: Layers, layer: Layer, inherited: Array
) -> Array:
    """Give the factors of a layer's output, if its input has the `inherited` ones."""
    assert layer.main is not None
    if _is_dense(layer) and _is_dense(twin) and float_model.has_nothing_to_fold(twin):
        before, after = _rows(float_model, twin), _rows(model, layer)
        if before is None or after is None or before.shape != after.shape:
            return np.ones(1)
        after = after * inherited
        return np.asarray((before * after).sum(axis=1) / np.square(before).sum(axis=1))
    if layer.main.op not in (*_NORMS, *_PASS_THEM_ON):
        return np.ones(1)
    before, after = _gain(float_model, twin), _gain(model, layer)
    if layer.main.op in ("add", "sub") or before is None or after is None:
        return inherited
    return np.asarray(after / before * inherited) if after.size > 1 else inherited


def _rows(layers: Layers, layer: Layer) -> Array | None:
    """Give what a dense layer multiplies its input by, with a row for each output channel."""
    assert layer.main is not None
    if (weights := weights_of(layers, layer)) is None:
        return None
    rows, scaling = (
        weights.T if layer.main.attrs.get("transposed") else weights,
        layers.scaling_of(layer),
    )
    return (
        rows
        if scaling is None or scaling.data is None
        else rows * real_values(scaling.data, scaling)
    )


def _gain(layers: Layers, layer: Layer) -> Array | None:
    """Give the first float constant of a norm or a product, if it runs along the last axis."""
    assert layer.main is not None
    stored = (layers.graph.tensors[name].data for name in layer.main.present_inputs)
    gain = next((each for each in stored if each is not None and each.dtype.kind == "f"), None)
    return gain.ravel() if gain is not None and gain.size in (1, *gain.shape[-1:]) else None
