"""Splitting one layer's error into weight rounding, activation rounding and clipping.

The layer is run in three forms, each on the same inputs:

  exact                 the float model's layer
  with_rounded_weights  float arithmetic, on the quantized layer's dequantized weights
  result                the quantized layer

Clipping `exact` to the output's range gives the clipping error. The step from there to the second
form is the weights' error, and the step to the third is that of rounding the output.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qlab.analysis.compare.dynamic_layers import InputRounding
from qlab.analysis.compare.layer_runner import LayerRunner, Stacks
from qlab.analysis.compare.layers import Layer, Layers, holds_reals
from qlab.analysis.compare.layouts import Factors, Permutations, ReorderingRunner, fed_name
from qlab.graph import Graph, Node, Tensor
from qlab.quant import bias_params, dequantize, representable_range
from qlab.registry import current_registry
from qlab.runtime import inputs_by_role, run
from qlab.support.errors import Error
from qlab.support.frozen import Array


@dataclass(frozen=True)
class LayerPair:
    """A layer of the quantized model, beside the same layer of the float model.

    `names` maps the quantized model's tensor names to the float model's.
    """

    in_float: ReorderingRunner
    quantized: LayerRunner
    dequantized: LayerRunner | None  # the quantized layer's constants, with float arithmetic
    output_range: tuple[float, float]  # the real values that its output can hold
    names: Mapping[str, str]
    is_input: bool  # an input of the model, perhaps with conversions behind it
    is_lookup: bool  # it reads no real values but its own constants, as an embedding does
    input_rounding: InputRounding | None  # if it quantizes its input dynamically

    @classmethod
    def of(
        cls,
        float_model: Layers,
        model: Layers,
        layer: Layer,
        names: Mapping[str, str],
        permutations: Permutations,
        factors: Factors,
    ) -> "LayerPair":
        """Cut a layer out of both models."""
        float_layer = float_model.by_output[names[layer.output.name]]
        graph = model.cut_out(layer)
        constants = [graph.tensors[name] for name in graph.tensors if name in model.constants]
        dequantized = None
        if any(map(holds_reals, constants)) and not layer.quantizer:
            with suppress(Error):  # with no float kernel, the weights' part counts as rounding
                dequantized = LayerRunner(_dequantized(graph, model.constants))
        is_input = layer.main is None
        if is_input:  # it reads the model's input, which is no layer's output
            names = {**names, layer.chain[0].name: fed_name(float_layer.chain[0].name)}
        is_lookup = layer.main is not None and not model.sources(layer)
        rounding = InputRounding(graph, layer.quantizer) if layer.quantizer else None
        parts = (
            ReorderingRunner(float_model, float_layer, permutations, factors),
            LayerRunner(graph),
            dequantized,
        )
        return cls(*parts, _output_range(graph, layer), names, is_input, is_lookup, rounding)

    def errors(self, float_values: Stacks) -> tuple[Array, Array, Array]:
        """Give the layer's own errors: from its weights, from rounding, and from clipping.

        Every form gets the float model's values as its inputs, rounded to the input's codes. So no
        error of an earlier layer is blamed on this one. The rounding of the model's input counts
        towards the layer of that input.
        """
        inputs = {name: float_values[self.names[name]] for name in self.quantized.inputs}
        if not self.is_input:
            inputs = {
                name: self.quantized.round_trip(name, reals) for name, reals in inputs.items()
            }
        exact = self._run_float_layer(inputs, float_values)
        result = self.quantized(inputs).reshape(exact.shape)
        if self.is_lookup:
            return result - exact, np.zeros_like(exact), np.zeros_like(exact)
        if self.input_rounding:  # its output is float, so what it rounds is its input
            rounded = {name: self.input_rounding(reals) for name, reals in inputs.items()}
            with_rounded_input = self._run_float_layer(rounded, float_values)
            return result - with_rounded_input, with_rounded_input - exact, np.zeros_like(exact)
        clipped = with_rounded_weights = np.clip(exact, *self.output_range)
        if self.dequantized:
            unclipped = self.dequantized(inputs).reshape(exact.shape)
            with_rounded_weights = np.clip(unclipped, *self.output_range)
        return with_rounded_weights - clipped, result - with_rounded_weights, clipped - exact

    def _run_float_layer(self, inputs: Stacks, float_values: Stacks) -> Array:
        """Run the float model's layer, with `inputs` in place of that model's own values."""
        values = {name: float_values[name] for name in self.in_float.inputs}
        return self.in_float(values | {self.names[name]: x for name, x in inputs.items()})


def _output_range(graph: Graph, layer: Layer) -> tuple[float, float]:
    """Give the real range that the layer's output can hold: what its last tensors all allow."""
    ops = current_registry().ops
    low, high = -np.inf, np.inf
    for tensor in reversed(layer.chain):
        writer = graph.producer(tensor.name)
        # A fixed range is left out: a softmax's 1 is clipped by a code, and no choice avoids it.
        if tensor.quant and tensor.is_quantized and not (writer and ops[writer.op].fixed_range):
            ends = representable_range(tensor.quant, tensor.type_name)
            low, high = max(low, ends[0]), min(high, ends[1])
        if not (writer and (ops[writer.op].converts or ops[writer.op].keeps_quantization)):
            break
    return float(low), float(high)


def _dequantized(graph: Graph, constants: set[str]) -> Graph:
    """Give a layer's graph in float: its constants dequantized, and its conversions removed."""
    ops = current_registry().ops
    fixed = [name for name in graph.tensors if name in constants]
    values = run(graph, outputs=fixed)
    tensors = dict(graph.tensors)
    tensors |= {name: replace(tensors[name], data=values[name]) for name in fixed}
    nodes: list[Node] = []
    source_of: dict[str, str] = {}  # a conversion's output stands for its input
    for node in graph.order:
        inputs = tuple(source_of.get(name, name) for name in node.inputs)
        if constants.issuperset(node.outputs):
            continue
        if ops[node.op].converts:
            source_of[node.outputs[0]] = inputs[0]
        else:
            tensors |= _biases_as_used(node, tensors)
            nodes.append(replace(node, inputs=inputs))
    floats = {name: _as_float(tensor) for name, tensor in tensors.items()}
    outputs = tuple(source_of.get(name, name) for name in graph.outputs)
    return replace(graph, nodes=tuple(nodes), tensors=floats, outputs=outputs)


def _biases_as_used(node: Node, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Give a node's biases with the scale s_x * s_w that kernels use, whatever the file says."""
    data, weights, biases = inputs_by_role(node, tensors)
    if not (data and weights and data[0].is_quantized and data[0].quant and weights[0].quant):
        return {}
    if data[0].needs_decoding or weights[0].needs_decoding:  # such a layer has a float bias
        return {}
    params = bias_params(data[0].quant, weights[0].quant)
    return {bias.name: replace(bias, quant=params) for bias in biases}


def _as_float(tensor: Tensor) -> Tensor:
    if not (tensor.quant and tensor.is_quantized):
        return tensor
    data = None if tensor.data is None else dequantize(tensor.data, tensor.quant)
    return Tensor(tensor.name, np.dtype(np.float32), tensor.shape, data=data)
