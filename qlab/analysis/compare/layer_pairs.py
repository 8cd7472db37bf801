"""One layer in three forms: the twin's, the model's own, and the model's on real values."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qlab.analysis.compare.dynamic_layers import InputRounding
from qlab.analysis.compare.layer_runner import Part, Stacks
from qlab.analysis.compare.layers import Layer, Layers, holds_reals
from qlab.analysis.compare.layouts import AlignedPart, Orders, as_fed
from qlab.graph import Graph, Node, Tensor
from qlab.quant import bias_params, dequantize, representable_range
from qlab.registry import current_registry
from qlab.runtime import inputs_by_role, run
from qlab.support.errors import Error
from qlab.support.frozen import Array


@dataclass(frozen=True)
class LayerPair:
    """A layer of the model beside the twin's. `names` maps the model's tensors to the twin's."""

    twin: AlignedPart
    own: Part
    over_reals: Part | None  # the model's constants, with float arithmetic
    span: tuple[float, float]  # of the real values that its output can have
    names: Mapping[str, str]
    is_input: bool  # an input of the model, perhaps with conversions behind it
    is_lookup: bool  # it reads no real values but its own constants, as an embedding does
    input_rounding: InputRounding | None  # if it quantizes its input dynamically

    @classmethod
    def of(
        cls, twin: Layers, model: Layers, layer: Layer, names: Mapping[str, str], orders: Orders
    ) -> "LayerPair":
        """Cut a layer out of both models."""
        theirs = twin.by_output[names[layer.output.name]]
        graph = model.cut_out(layer)
        constants = [graph.tensors[name] for name in graph.tensors if name in model.constants]
        over_reals = None
        if any(map(holds_reals, constants)) and not layer.quantizer:
            with suppress(Error):  # with no float kernel, the weights' part counts as rounding
                over_reals = Part(_over_the_reals(graph, model.constants))
        is_input = layer.main is None
        if is_input:  # it reads the model's input, which is no layer's output
            names = {**names, layer.chain[0].name: as_fed(theirs.chain[0].name)}
        is_lookup = layer.main is not None and not model.sources(layer)
        rounding = InputRounding(graph, layer.quantizer) if layer.quantizer else None
        parts = (AlignedPart(twin, theirs, orders), Part(graph), over_reals)
        return cls(*parts, _span(graph, layer), names, is_input, is_lookup, rounding)

    def errors(self, clean: Stacks) -> tuple[Array, Array, Array]:
        """Give the layer's own errors: from its weights, from rounding, and from clipping.

        All forms get the twin's `clean` values, as the model's codes can hold them. So no error of
        an earlier layer is blamed on this one. Only an input's own layer answers for its codes.
        """
        seen = {name: clean[self.names[name]] for name in self.own.inputs}
        if not self.is_input:
            seen = {name: self.own.as_seen(name, reals) for name, reals in seen.items()}
        exact = self._twin_on(seen, clean)
        result = self.own(seen).reshape(exact.shape)
        if self.is_lookup:
            return result - exact, np.zeros_like(exact), np.zeros_like(exact)
        if self.input_rounding:  # its output is float, so what it rounds is its input
            rounded = {name: self.input_rounding(reals) for name, reals in seen.items()}
            with_its_input = self._twin_on(rounded, clean)
            return result - with_its_input, with_its_input - exact, np.zeros_like(exact)
        clipped = with_its_weights = np.clip(exact, *self.span)
        if self.over_reals:
            with_its_weights = np.clip(self.over_reals(seen), *self.span).reshape(exact.shape)
        return with_its_weights - clipped, result - with_its_weights, clipped - exact

    def _twin_on(self, seen: Stacks, clean: Stacks) -> Array:
        return self.twin({**clean, **{self.names[name]: reals for name, reals in seen.items()}})


def _span(graph: Graph, layer: Layer) -> tuple[float, float]:
    """Intersect the ranges that the output's values pass through at the end of the layer."""
    ops = current_registry().ops
    low, high = -np.inf, np.inf
    for tensor in reversed(layer.chain):
        writer = graph.producer(tensor.name)
        # A softmax's 1 lies a code above its range, which no other range could cure.
        if tensor.quant and tensor.is_quantized and not (writer and ops[writer.op].fixed_range):
            own = representable_range(tensor.quant, tensor.type_name)
            low, high = max(low, own[0]), min(high, own[1])
        if not (writer and (ops[writer.op].converts or ops[writer.op].keeps_quantization)):
            break
    return float(low), float(high)


def _over_the_reals(graph: Graph, constants: set[str]) -> Graph:
    """Give a layer with floats for all codes, and without its conversions."""
    ops = current_registry().ops
    fixed = [name for name in graph.tensors if name in constants]
    values = run(graph, outputs=fixed)
    tensors = dict(graph.tensors)
    tensors |= {name: replace(tensors[name], data=values[name]) for name in fixed}
    nodes: list[Node] = []
    same: dict[str, str] = {}  # a conversion's output stands for its input
    for node in graph.order:
        inputs = tuple(same.get(name, name) for name in node.inputs)
        if constants.issuperset(node.outputs):
            continue
        if ops[node.op].converts:
            same[node.outputs[0]] = inputs[0]
        else:
            tensors |= _biases_as_used(node, tensors)
            nodes.append(replace(node, inputs=inputs))
    floats = {name: _as_float(tensor) for name, tensor in tensors.items()}
    outputs = tuple(same.get(name, name) for name in graph.outputs)
    return replace(graph, nodes=tuple(nodes), tensors=floats, outputs=outputs)


def _biases_as_used(node: Node, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A kernel counts a bias in steps of its accumulator, whatever scale the file declares."""
    data, weights, biases = inputs_by_role(node, tensors)
    if not (data and weights and data[0].is_quantized and data[0].quant and weights[0].quant):
        return {}
    params = bias_params(data[0].quant, weights[0].quant)
    return {bias.name: replace(bias, quant=params) for bias in biases}


def _as_float(tensor: Tensor) -> Tensor:
    if not (tensor.quant and tensor.is_quantized):
        return tensor
    data = None if tensor.data is None else dequantize(tensor.data, tensor.quant)
    return Tensor(tensor.name, np.dtype(np.float32), tensor.shape, data=data)
