"""One layer in three forms: the twin's, the model's own, and the model's on real values."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from qlab.analysis.layers import Layer, Layers, holds_reals
from qlab.errors import Error
from qlab.frozen import Array
from qlab.graph import Graph, Node, Tensor
from qlab.quant import QuantParams, code_range, dequantize, representable_range, unclamped_codes
from qlab.registry import current_registry
from qlab.runtime import Planner, run
from qlab.runtime.batches import Batch
from qlab.runtime.program import Program

Stacks = Mapping[str, Array]


class Part:
    """A layer that has been cut out. It takes stacks of real values, and gives one."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.inputs = graph, graph.inputs
        planner = Planner(graph)
        self._program = Program(planner, graph.outputs, graph.inputs)
        self._rounding = planner.arithmetic.input_rounding

    def stored(self, name: str, reals: Array) -> Array:
        """Give real values as one of the inputs holds them."""
        tensor = self.graph.tensors[name]
        if tensor.shape is not None and None not in tensor.shape[1:]:
            reals = reals.reshape(len(reals), *(size or 1 for size in tensor.shape))
        if tensor.quant and tensor.is_quantized:
            codes = unclamped_codes(reals, _for_stacks(tensor.quant), self._rounding)
            reals = np.clip(codes, *code_range(tensor.type_name))
        return np.ascontiguousarray(reals, tensor.dtype)

    def as_seen(self, name: str, reals: Array) -> Array:
        """Give what is left of real values once an input holds them."""
        return real_stack(self.graph.tensors[name], self.stored(name, reals))

    def __call__(self, reals: Stacks) -> Array:
        """Run on the inputs' values, which may lie among others."""
        (output,) = self.graph.outputs
        stacks = self._program({name: self.stored(name, reals[name]) for name in self.inputs})
        return real_stack(self.graph.tensors[output], stacks[output])


def real_stack(tensor: Tensor, stack: Array) -> Array:
    """Give what a stack of a tensor's values stands for."""
    is_coded = tensor.quant and tensor.is_quantized
    return dequantize(stack, _for_stacks(tensor.quant)) if tensor.quant and is_coded else stack


def real_inputs(graph: Graph, batch: Batch) -> dict[str, Array]:
    """Give a batch as real values. An array of a quantized input's own type is taken as codes."""
    inputs = {}
    for name, stack in batch.stacks.items():
        tensor = graph.tensors[name]
        if not (finite := np.isfinite(stack).reshape(len(stack), -1).all(axis=1)).all():
            sample = batch.first + int(finite.argmin())
            raise Error(f"Sample {sample} holds NaN or infinity in {name!r}. Remove or repair it.")
        if stack.dtype == tensor.dtype:
            inputs[name] = real_stack(tensor, stack)
        else:
            inputs[name] = stack.astype(np.float32 if tensor.is_quantized else tensor.dtype)
    return inputs


def _for_stacks(params: QuantParams) -> QuantParams:
    if params.axis is None or params.axis < 0:
        return params
    return QuantParams(params.scale, params.zero_point, params.axis + 1)


@dataclass(frozen=True)
class LayerPair:
    """A layer of the model beside the twin's. `names` maps the model's tensors to the twin's."""

    twin: Part
    own: Part
    over_reals: Part | None  # the model's constants, with float arithmetic
    span: tuple[float, float]  # of the real values that its output can have
    names: Mapping[str, str]

    @classmethod
    def of(cls, twin: Layers, model: Layers, layer: Layer, names: Mapping[str, str]) -> "LayerPair":
        """Cut a layer out of both models."""
        theirs = twin.by_output[names[layer.output.name]]
        graph, over_reals = model.cut_out(layer), None
        if any(holds_reals(graph.tensors[n]) for n in model.constants.intersection(graph.tensors)):
            with suppress(Error):  # with no float kernel, the weights' part counts as rounding
                over_reals = Part(_over_the_reals(graph, model.constants))
        own_names = (
            {**names, layer.chain[0].name: theirs.chain[0].name} if not layer.main else names
        )
        return cls(
            Part(twin.cut_out(theirs)), Part(graph), over_reals, _span(graph, layer), own_names
        )

    def errors(self, clean: Stacks) -> tuple[Array, Array, Array]:
        """Give the layer's own errors: from its weights, from rounding, and from clipping.

        All forms get the twin's `clean` values, as the model's codes can hold them. So no error of
        an earlier layer is blamed on this one. Only an input's own layer answers for its codes.
        """
        is_input = self.own.graph.outputs == self.own.inputs
        given = {name: clean[self.names[name]] for name in self.own.inputs}
        seen = given if is_input else {n: self.own.as_seen(n, v) for n, v in given.items()}
        exact = self.twin({**clean, **{self.names[name]: v for name, v in seen.items()}})
        clipped = with_its_weights = np.clip(exact, *self.span)
        if self.over_reals:
            with_its_weights = np.clip(self.over_reals(seen), *self.span).reshape(exact.shape)
        result = self.own(seen).reshape(exact.shape)
        return with_its_weights - clipped, result - with_its_weights, clipped - exact


def _span(graph: Graph, layer: Layer) -> tuple[float, float]:
    """Intersect the ranges that the output's values pass through at the end of the layer."""
    low, high, ops = -np.inf, np.inf, current_registry().ops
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
    ops, fixed = current_registry().ops, [name for name in graph.tensors if name in constants]
    values = run(graph, outputs=fixed)
    tensors = {
        n: replace(t, data=values[n]) if n in values else t for n, t in graph.tensors.items()
    }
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
    definition = current_registry().ops[node.op]
    data, weights, biases = (
        [tensors[node.inputs[position]] for position in definition.positions(node, role)]
        for role in ("data", "weights", "bias")
    )
    if not (data and weights and data[0].is_quantized and data[0].quant and weights[0].quant):
        return {}
    params = QuantParams(data[0].quant.scales() * weights[0].quant.scales(), axis=0)
    return {bias.name: replace(bias, quant=params) for bias in biases}


def _as_float(tensor: Tensor) -> Tensor:
    if not (tensor.quant and tensor.is_quantized):
        return tensor
    data = None if tensor.data is None else dequantize(tensor.data, tensor.quant)
    return Tensor(tensor.name, np.dtype(np.float32), tensor.shape, data=data)
