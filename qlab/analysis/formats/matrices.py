"""An array, or a layer's weights, as the matrix along whose rows the blocks run."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from qlab.graph import Graph, Node, NodeRef
from qlab.quant import dequantize
from qlab.registry import current_registry
from qlab.runtime import constant_tensors, inputs_by_role, run
from qlab.support.errors import Error, unknown
from qlab.support.frozen import Array, array_of_numbers


def as_matrix(values: ArrayLike) -> Array:
    """Return values in float32, with their last axis along the rows, as `qlab.encode` sees them."""
    array = np.atleast_1d(array_of_numbers(values, "values"))
    if array.size == 0 or array.dtype.kind == "c":
        raise Error(f"values must be some real numbers, not {array.dtype} of shape {array.shape}.")
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32, copy=False)
    if not (finite := np.isfinite(floats)).all():
        where = tuple(np.argwhere(~finite)[0].tolist())
        raise Error(
            f"The value at {where} is {floats[where]} in float32, so its error cannot be measured. "
            "Remove or replace it."
        )
    return np.ascontiguousarray(floats.reshape(-1, floats.shape[-1]))


@dataclass(frozen=True)
class Weights:
    """The weights in a graph, by the name of their layer.

    A constant matrix that is no layer's first weights, such as a table of embeddings, goes by its
    own name. `tensors` has each one's tensor, and its axis that counts the output channels.
    """

    graph: Graph
    tensors: dict[str, tuple[str, int]]

    @classmethod
    def of(cls, graph: Graph) -> "Weights":
        """Find a graph's weights. Raise if it has none."""
        constants, tensors = constant_tensors(graph), {}
        for node in graph.nodes:
            found = _weights_of(graph, node)
            if found and found[0] in constants:
                tensors[node.name] = found
        taken = {name for name, _ in tensors.values()}
        for node in graph.nodes:
            if constants.issuperset(node.outputs):  # such as a dequantize in front of a layer
                continue
            for name in node.present_inputs:
                tensor = graph.tensors[name]
                is_real = tensor.is_quantized or "float" in tensor.type_name
                is_matrix = sum(size not in (0, 1) for size in tensor.shape or ()) > 1
                if name in constants and name not in taken and is_real and is_matrix:
                    tensors.setdefault(name, (name, 0))
        if not tensors:
            raise Error(f"{graph.name} has no weights. Pass an array in its place.")
        return cls(graph, tensors)

    def find(self, ref: NodeRef) -> str:
        """Return the name of a layer that is given in any way that names a node, or its weights."""
        for layer, (tensor, _) in self.tensors.items():
            stored = decoder.inputs if (decoder := self.graph.producer(tensor)) else ()
            if isinstance(ref, str) and ref in (layer, tensor, *stored):
                return layer
        nodes = self.graph.nodes_named(ref)
        for name in (name for node in nodes for name in (node.name, *node.inputs)):
            if name in self.tensors:
                return name
        raise unknown("layer with weights", nodes[-1].name, self.tensors)

    def quantized_as(self, layer: str) -> str:
        """Return the format in which a layer's weights are stored, or "" for plain floats."""
        tensor = self.graph.tensors[self.tensors[layer][0]]
        while not tensor.is_quantized and (node := self.graph.producer(tensor.name)):
            if not node.present_inputs:
                break
            tensor = self.graph.tensors[node.present_inputs[0]]
        return tensor.format_name if tensor.is_quantized else tensor.packed_as

    def matrix(self, layer: str) -> Array:
        """Return a layer's real weights, with a row for each output channel."""
        name, axis = self.tensors[layer]
        tensor = self.graph.tensors[name]
        values = tensor.data
        if values is None:  # they are computed from constants, as float16 weights are
            constants = constant_tensors(self.graph)
            nodes = tuple(node for node in self.graph.nodes if constants.issuperset(node.outputs))
            (values,) = run(
                replace(self.graph, nodes=nodes, inputs=(), outputs=(name,)), {}
            ).outputs
        if tensor.quant and tensor.is_quantized:
            if tensor.quant_fault:
                raise Error(f"The weights of {layer} cannot be read: {tensor.quant_fault}.")
            values = dequantize(values, tensor.quant)
        if values.ndim < 2 or not values.size:
            return as_matrix(values)
        return as_matrix(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1))


def _weights_of(graph: Graph, node: Node) -> tuple[str, int] | None:
    """Return the tensor that holds a node's weights, and its axis of output channels."""
    if node.op == "matmul":  # it has no roles, but in x @ W each column of W makes one output
        return node.inputs[1], -2 if node.attrs.get("transpose_b") else -1
    if weights := inputs_by_role(node, graph.tensors).weights:
        return weights[0].name, current_registry().ops[node.op].channel_axis(node)
    return None
