"""A layer's bias while it learns.

After a ReLU no input is negative, so a weight that flips also shifts its channel's mean, and that
shift would drown the rest of the gradient. Batch normalization guards against it in training, but
a shipped model has none left. So the bias takes the shift back at once, as bias correction does:

    bias = what is learned - sum((w - w at the start) * the mean input that w multiplies)
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qlab.graph import Graph, Tensor
from qlab.quant import bias_params, bias_scale, code_range
from qlab.registry import current_registry
from qlab.runtime import InputsByRole, inputs_by_role
from qlab.support.frozen import Array
from qlab.training.float_nodes import FloatNode
from qlab.training.weights import params_of, real_values_of


@dataclass(frozen=True, eq=False)
class Bias:
    """The names of a layer's bias, input and weights. As codes, a bias has the scale s_x * s_w."""

    name: str
    x: str
    weights: str
    channel_axis: int  # of the weights
    mean_inputs: Array  # one for each weight
    input_size: float  # their root mean square

    def start(self, tensors: Mapping[str, Tensor]) -> Array:
        """Return the number to learn for each channel: the mean of its sums, bias and all."""
        tensor = tensors[self.name]
        values = np.asarray(tensor.data, np.float64).ravel()
        return values * (self._scale(tensors) if tensor.is_quantized else 1) + self._means(tensors)

    def rounded(self, learned: Array, tensors: Mapping[str, Tensor]) -> Tensor:
        """Return the constant that goes with the layer's present weights and scales."""
        tensor, values = tensors[self.name], learned - self._means(tensors)
        shape = np.shape(np.asarray(tensor.data))
        if not tensor.is_quantized:
            return replace(tensor, data=values.reshape(shape))
        largest = code_range(tensor.type_name)[1] // 2  # the rest of the accumulator is for the sum
        codes = np.clip(np.rint(values / self._scale(tensors)), -largest, largest)
        params = bias_params(params_of(tensors[self.x]), params_of(tensors[self.weights]))
        return replace(tensor, quant=params, data=codes.reshape(shape))

    def passed_on(self, gradient: Array) -> Array:
        """Return what the weights get of the bias's gradient, since it follows them."""
        return np.asarray(-self.mean_inputs * np.expand_dims(gradient, self._other_axes))

    @property
    def _other_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.mean_inputs.ndim) if axis != self.channel_axis)

    def _means(self, tensors: Mapping[str, Tensor]) -> Array:
        products = real_values_of(tensors[self.weights]) * self.mean_inputs
        return np.asarray(products.sum(self._other_axes, dtype=np.float64))

    def _scale(self, tensors: Mapping[str, Tensor]) -> Array:
        return bias_scale(params_of(tensors[self.x]), params_of(tensors[self.weights]), np.float64)


def layers_with_a_bias(graph: Graph) -> dict[str, tuple[InputsByRole, str]]:
    """Find the layers with a constant bias and weights of codes, which a `dequantize` may decode.

    Return each one's inputs, and the name of those codes.
    """
    found = {}
    for node in graph.order:
        inputs = inputs_by_role(node, graph.tensors)
        if len(inputs.weights) == len(inputs.bias) == 1 and inputs.bias[0].data is not None:
            codes = inputs.weights[0]
            if (decoder := graph.producer(codes.name)) and decoder.op == "dequantize":
                codes = graph.tensors[decoder.inputs[0]]
            # A float bias may serve several layers, and cannot follow the weights of each.
            is_own = len(graph.readers(inputs.bias[0].name)) == 1
            if codes.is_quantized and codes.data is not None and codes.data.size and is_own:
                found[node.name] = (inputs, codes.name)
    return found


def biases_of(
    graph: Graph, nodes: Sequence[FloatNode], typical: Mapping[str, Array]
) -> dict[str, Bias]:
    """Return the biases among `nodes` that learn, with the means of some `typical` real values."""
    layers, found = layers_with_a_bias(graph), {}
    for node in (each for each in nodes if each.name in layers):
        ((x, *_), (weights,), (bias,)), codes = layers[node.name]
        inputs = [typical.get(name) for name in node.inputs]
        outputs = node.forward(inputs)
        # With dy = 1, a weight's gradient is the sum of its inputs, and the bias's is their number.
        sums = dict(node.backward([np.ones_like(y) for y in outputs], inputs, outputs))
        means = sums[weights.name][0] / (sums[bias.name].max() or 1)
        layer = graph.node(node.name)
        axis = current_registry().ops[layer.op].channel_axis(layer) % means.ndim
        size = float(np.sqrt(np.square(typical[x.name], dtype=float).mean()))
        found[bias.name] = Bias(bias.name, x.name, codes, axis, means, size)
    return found
