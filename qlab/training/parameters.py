"""What training changes in a quantized model: its weights, its biases and its scales.

Nodes, types and zero points stay as they are.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from qlab.graph import Graph, Tensor
from qlab.registry import current_registry
from qlab.runtime import inputs_by_role
from qlab.support.frozen import Array
from qlab.training.biases import biases_of
from qlab.training.float_nodes import FloatNode
from qlab.training.weights import Weights, params_of, stretched

State: TypeAlias = dict[tuple[str, str], Array]
"""The numbers that are learned, by kind and tensor. A "scale" is the logarithm of its growth."""

# At a learning rate of 1, an update moves a weight by one step of its grid. It moves
_CLAMP_PACE = 0.2  # the weights' top level by so many steps, through their scale,
_BIAS_PACE = 3  # a bias as far as a step in so many weights would move the sum,
_ACTIVATION_PACE = 0.05  # and an activation's scale by this share.


class Parameters:
    """Turns a `State` into a quantized model, and that model's gradients into those of the state.

    `start` is the state that rounds to `graph` itself. `pace` says how far each of its entries
    moves at a learning rate of 1. `typical` has the real values of a run on some samples.
    """

    def __init__(
        self,
        graph: Graph,
        float_graph: Graph,
        nodes: Sequence[FloatNode],
        typical: Mapping[str, Array],
        pinned: Collection[str],
    ) -> None:
        self.graph = graph
        self.weights = {name: w for name, w in weights_of(graph).items() if name in typical}
        self.biases = biases_of(graph, nodes, typical)
        self.activations = _activations_of(graph, pinned, self.biases)
        self.start: State = {}
        self.pace: dict[tuple[str, str], Array | float] = {}
        for name, weights in self.weights.items():
            self.start["weights", name] = _first_latent(weights, float_graph.tensors.get(name))
            self.pace["weights", name] = weights.gaps
            if weights.learns_scale:
                self.start["scale", name] = np.zeros(np.shape(weights.params.scale))
                self.pace["scale", name] = _CLAMP_PACE / weights.levels[-1]
        for name, bias in self.biases.items():
            self.start["bias", name] = bias.start(graph.tensors)
            step = self.weights[bias.weights].typical_step
            self.pace["bias", name] = _BIAS_PACE * step * bias.input_size
        for first, *_ in self.activations:
            self.start["scale", first], self.pace["scale", first] = np.zeros(()), _ACTIVATION_PACE

    def graph_at(self, state: State) -> Graph:
        """Round a state to the model that would be saved."""
        tensors = dict(self.graph.tensors)
        for name, weights in self.weights.items():
            tensors[name] = weights.rounded(state["weights", name], state.get(("scale", name)))
        for group in self.activations:
            params = stretched(params_of(tensors[group[0]]), state["scale", group[0]])
            tensors |= {name: replace(tensors[name], quant=params) for name in group}
        for name, bias in self.biases.items():  # last, since they follow from the others
            tensors[name] = bias.rounded(state["bias", name], tensors)
        return replace(self.graph, tensors=tensors)

    def pulled(self, state: State, graph: Graph, share: float) -> State:
        """Move each latent weight a `share` of the way to the level that it has in `graph`.

        A weight whose best value lies between two levels is pushed back from either one. So it
        hovers at the border and flips for ever, however small the steps. A pull that grows over
        the training lets it settle on the side from which it is pushed less.
        """
        moved = dict(state)
        for name, weights in self.weights.items():
            latent, levels = state["weights", name], weights.levels_of(graph.tensors[name])
            moved["weights", name] = latent + share * (levels - latent)
        return moved

    def gradients(
        self,
        state: State,
        graph: Graph,
        of_tensors: Mapping[str, Array],
        of_scales: Mapping[str, float],
    ) -> State:
        """Take what `backward` found in the `graph` of a state on to the state's own numbers."""
        found: State = {}
        of_weights = {name: of_tensors[name][0] for name in self.weights if name in of_tensors}
        for name, bias in self.biases.items():
            found["bias", name] = of_tensors[name][0].ravel()
            of_weights[bias.weights] = of_weights[bias.weights] + bias.passed_on(
                found["bias", name]
            )
        for name, dy in of_weights.items():
            latent, rounded = state["weights", name], graph.tensors[name]
            found["weights", name], of_scale = self.weights[name].gradients(dy, latent, rounded)
            if of_scale is not None:
                found["scale", name] = of_scale
        for group in self.activations:
            found["scale", group[0]] = np.asarray(sum(of_scales.get(name, 0) for name in group))
        return found


def _first_latent(weights: Weights, namesake: Tensor | None) -> Array:
    """Codes have the name of the floats that they replace, unless a pass has made new ones."""
    values = None if namesake is None or namesake.is_quantized else namesake.data
    if values is None or values.shape != weights.start.shape or not np.isfinite(values).all():
        return weights.start
    return weights.leaning_to(values)


def weights_of(graph: Graph) -> dict[str, Weights]:
    """Find the constants of codes, in the order of a run: weights, tables and other operands.

    A single number, such as the value of some padding, is a setting and does not learn.
    """
    ops, found = current_registry().ops, {}
    for node in graph.order:
        data, weights, _ = inputs_by_role(node, graph.tensors)
        for tensor in (*weights, *data):
            if (
                tensor.is_quantized
                and tensor.data is not None
                and tensor.data.size > (tensor in data)
            ):
                # Where an op passes the codes on, as a gather does, the scale is not theirs alone.
                is_passed_on = any(ops[n.op].keeps_quantization for n in graph.readers(tensor.name))
                is_weights = tensor in weights or ops[node.op].converts
                found[tensor.name] = Weights.of(tensor, is_weights and not is_passed_on)
    return found


def _activations_of(
    graph: Graph, pinned: Collection[str], biases: Collection[str]
) -> list[list[str]]:
    """Find the computed tensors whose scale may change, in groups that must go on sharing one.

    A reshape or a pool needs the same scale on both sides. The scale stays at the model's inputs
    and outputs, where an op such as softmax dictates it, at the `pinned` nodes, and where a
    constant has it too.
    """
    ops, tensors = current_registry().ops, graph.tensors
    groups = {name: [name] for name, tensor in tensors.items() if tensor.is_quantized}
    fixed = {*graph.inputs, *graph.outputs}
    fixed |= {n for n in groups if tensors[n].data is not None or params_of(tensors[n]).per_channel}
    for node in graph.order:
        inputs = inputs_by_role(node, tensors)
        if ops[node.op].fixed_range or node.name in pinned:
            fixed.update(node.outputs)
        if any(bias.is_quantized and bias.name not in biases for bias in inputs.bias):
            fixed.update(node.inputs)  # a bias that does not learn could not follow their scales
        if ops[node.op].keeps_quantization:
            sides = [*(tensor.name for tensor in inputs.data), *node.outputs]
            tied = [
                n for n in sides if n in groups and tensors[n].quant == tensors[sides[-1]].quant
            ]
            joined = list(dict.fromkeys(member for name in tied for member in groups[name]))
            groups |= dict.fromkeys(joined, joined)
    return [group for name, group in groups.items() if name == group[0] and fixed.isdisjoint(group)]
