"""Finding where a poor model loses most, in one run beside its float model."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np

from qlab.graph import Graph, Node, Tensor
from qlab.quant import dequantize, quantize, representable_range
from qlab.quantizer.conversion import Conversion
from qlab.quantizer.pipelines import TO_INTEGER
from qlab.quantizer.trial import Trial, error_share, real_values, sqnr_of
from qlab.registry import current_registry
from qlab.runtime import computable_tensors, inputs_by_role
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import shorten

_SAMPLES = 4  # all their tensors are held at once
_MORE = "qlab.compare(float_model, model, data) ranks all layers."


def culprit_and_cure(conversion: Conversion, trial: Trial) -> str:
    """Name the tensor at which the error grows most, the likely cause, and an option against it."""
    graph, samples = conversion.short_named, trial.samples[:_SAMPLES]
    pairs = _float_tensors_by_codes(conversion)
    expected, found = (
        trial.without_padding(list(real_values(model, list(names), samples)))
        for model, names in ((trial.float_graph, pairs.values()), (graph, pairs))
    )
    # Beyond a share of 1, nothing is left to lose.
    errors = {
        ours: min(error_share(sqnr_of(expected, found, theirs, ours)), 1)
        for ours, theirs in pairs.items()
    }
    if not errors:
        return _MORE

    def growth(name: str) -> float:
        return errors[name] - max(
            (errors[each] for each in _sources(graph, name, errors)), default=0
        )

    worst = max(errors, key=growth)
    tensor, writer = graph.tensors[worst], graph.producer(worst)
    if writer and not tensor.is_quantized:
        return f"{_input_cure(graph, writer)} {_MORE}"
    rounding, clipping = _own_errors(tensor, [each[pairs[worst]] for each in expected])
    if writer and rounding + clipping < growth(worst) / 2:  # its own range is not to blame
        if inputs_by_role(writer, graph.tensors).weights and _has_coarse_weights(graph, writer):
            return f"{_weights_cure(graph, writer)} {_MORE}"
        # The op magnifies an error that is small beside its input, as a softmax or a division does.
        worst = max(_sources(graph, worst, errors), key=errors.__getitem__, default=worst)
        tensor, writer = graph.tensors[worst], graph.producer(worst)
        if writer and not tensor.is_quantized:
            return f"{_input_cure(graph, writer)} {_MORE}"
        rounding, clipping = _own_errors(tensor, [each[pairs[worst]] for each in expected])
    return (
        f"{_range_cure(conversion, tensor, pairs[worst], is_clipped=clipping > rounding)} {_MORE}"
    )


def breakdown_and_cure(conversion: Conversion, trial: Trial) -> str:
    """Name the first node of a quantized model that stops or gives NaN, and the nodes to skip."""
    graph, before = conversion.short_named, conversion.trace.original
    float_names = {node.name for node in before.nodes}
    nodes = [node for node in graph.order if node.name in float_names]

    def breaks_by(last: int) -> bool:
        names = [name for node in nodes[: last + 1] for name in node.outputs]
        try:
            found = real_values(graph, names, trial.samples)
            return any(np.isnan(values).any() for each in found for values in each.values())
        except Error:
            return True

    first = nodes[min(bisect_left(range(len(nodes)), True, key=breaks_by), len(nodes) - 1)]
    # Go back to the nearest nodes that compute on codes, since those did the rounding.
    names = [first.name]
    for name in names:
        decision = conversion.by_node.get(name)
        if name == first.name or not (decision and decision.applied):
            writers = filter(None, map(before.producer, before.node(name).present_inputs))
            names += dict.fromkeys(writer.name for writer in writers if writer.name not in names)
    edges = " with float_edges=True" if conversion.pipeline == TO_INTEGER else ""
    return (
        f"It breaks at {first}, probably as rounding has made an input impossible there. "
        f"Try skip={names}{edges}."
    )


def _float_tensors_by_codes(conversion: Conversion) -> dict[str, str]:
    """Pair each computed tensor of codes, or of an integer layer, with the float model's."""
    before, after = conversion.trace.original, conversion.short_named
    pairs = {now: was for was, now in conversion.successors.items()}
    pairs |= {name: name for name in (*after.inputs, *after.outputs)}
    for node in after.order:  # the codes that a float tensor is turned into, as behind an input
        op = current_registry().ops.get(node.op)
        if op and op.converts and node.inputs[0] in before.tensors:
            pairs.setdefault(node.outputs[0], node.inputs[0])
    theirs = set(computable_tensors(before))

    def is_rounded(tensor: Tensor) -> bool:
        if tensor.quant and tensor.is_quantized:
            return not tensor.quant.per_channel
        writer = after.producer(tensor.name)
        weights = inputs_by_role(writer, after.tensors).weights if writer else []
        return any(each.is_quantized for each in weights)

    return {
        name: pairs[name]
        for name in computable_tensors(after)
        if pairs.get(name) in theirs and is_rounded(after.tensors[name])
    }


def _sources(graph: Graph, name: str, known: Mapping[str, float]) -> list[str]:
    """Return the nearest tensors before this one whose error is `known`."""
    sources: list[str] = []
    seen, pending = {name}, [name]
    while pending:
        writer = graph.producer(pending.pop())
        for each in (n for n in (writer.present_inputs if writer else ()) if n not in seen):
            seen.add(each)
            (sources if each in known else pending).append(each)
    return sources


def _own_errors(tensor: Tensor, reals: Sequence[Array]) -> tuple[float, float]:
    """Return what rounding and what clipping alone would cost, as shares of the signal's power."""
    assert tensor.quant
    values = np.concatenate([each[np.isfinite(each)] for each in reals]).astype(np.float64)
    clipped = np.clip(values, *representable_range(tensor.quant, tensor.type_name))
    rounded = dequantize(quantize(clipped, tensor.quant, tensor.type_name), tensor.quant)
    signal = np.square(values).sum() or 1
    return np.square(rounded - clipped).sum() / signal, np.square(clipped - values).sum() / signal


def _has_coarse_weights(graph: Graph, layer: Node) -> bool:
    weights = inputs_by_role(layer, graph.tensors).weights[0]
    return _has_few_codes(weights) or not (weights.quant and weights.quant.per_channel)


def _has_few_codes(weights: Tensor) -> bool:
    return weights.data is not None and np.abs(weights.data.astype(np.int16)).max(initial=0) < 64


def _weights_cure(graph: Graph, layer: Node) -> str:
    if _has_few_codes(inputs_by_role(layer, graph.tensors).weights[0]):
        cause, cure = "have too few bits", {"weight_bits": 8}
    else:
        cause, cure = "share one scale", {"per_channel": True}
    return (
        f"It loses most at {layer}, whose weights {cause}. Try overrides={ ({layer.name: cure}) }."
    )


def _input_cure(graph: Graph, layer: Node) -> str:
    """Speak of a layer that gives floats. It rounds only its weights and its input."""
    if _has_coarse_weights(graph, layer):
        return _weights_cure(graph, layer)
    is_dynamic = not inputs_by_role(layer, graph.tensors).data[0].is_quantized
    wider = "" if is_dynamic else f"overrides={ ({layer.name: {'activations': 'int16'}}) }, or "
    return (
        f"It loses most at {layer}, probably as outliers leave the rest of its input few codes. "
        f"Try alpha='auto' if it was off, or {wider}skip={[layer.name]}."
    )


def _range_cure(conversion: Conversion, codes: Tensor, float_name: str, *, is_clipped: bool) -> str:
    assert codes.quant
    graph = conversion.short_named
    writer = graph.producer(codes.name)
    is_layer = writer is not None and writer.name in conversion.by_node
    place = f"the output of {writer}" if is_layer else repr(shorten(float_name))
    low, high = representable_range(codes.quant, codes.type_name)
    start = f"It loses most at {place}, whose range [{low:.3g}, {high:.3g}]"
    if is_clipped:
        return f"{start} cuts off values that matter. Try calibrator='minmax' and no output_range."
    around = [*([writer] if writer and is_layer else []), *graph.readers(codes.name)]
    names = [node.name for node in around if node.name in conversion.by_node]
    wider = "activations='int16', or " if codes.type_name != "int16" else ""
    return (
        f"{start} is so wide that a step of {float(codes.quant.scale):.3g} hides what matters. "
        f"Look for an outlier in the data, or try {wider}skip={names}."
    )
