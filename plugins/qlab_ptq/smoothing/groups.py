"""Find the dense layers that share an input, as attention's query, key and value do."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from qlab import Array, Graph, GraphView, Node, Tensor

LAYERS = ("fully_connected", "matmul")


@dataclass(frozen=True)
class Group:
    """The `layers` that read the tensor `source`, whose last axis has the channels.

    Some may read it through one of the `reshapes`, with which an exporter merges the other axes.
    """

    source: str
    layers: tuple[Node, ...]
    reshapes: tuple[Node, ...]


def group_of(
    graph: Graph | GraphView, node: Node, is_output: Callable[[str], bool], skip: Collection[str]
) -> Group | None:
    """Return the group that a node is in, or None if it is no float layer with constant weights."""

    def is_layer(each: Node) -> bool:
        return each.name not in skip and _reads_channels(graph.tensors, each)

    def only_feeds_layers(each: Node) -> bool:
        if each.op != "reshape" or each.name in skip or is_output(each.outputs[0]):
            return False
        before, after = (graph.tensors[name] for name in (each.inputs[0], each.outputs[0]))
        readers = graph.readers(after.name)
        return channel_count(before) == channel_count(after) and all(map(is_layer, readers))

    if not is_layer(node):
        return None
    above = graph.producer(node.inputs[0])
    source = above.inputs[0] if above and only_feeds_layers(above) else node.inputs[0]
    if graph.tensors[source].data is not None:
        return None
    reshapes = tuple(filter(only_feeds_layers, graph.readers(source)))
    inputs = (source, *(reshape.outputs[0] for reshape in reshapes))
    layers = tuple(each for name in inputs for each in graph.readers(name) if is_layer(each))
    return Group(source, layers, reshapes)


def weight_matrix(tensors: Mapping[str, Tensor], layer: Node) -> Array | None:
    """Return a dense layer's weights as (output, channel), if they are a plain float constant."""
    if layer.op not in LAYERS or layer.attrs.get("transpose_a"):
        return None
    weights = tensors[layer.inputs[1]]
    if not is_float_constant(weights) or len(weights.shape or ()) != 2:
        return None
    return as_stored(layer, np.asarray(weights.data))  # transposing undoes itself


def as_stored(layer: Node, matrix: Array) -> Array:
    """Return weights that are given as (output, channel) in the layer's own order."""
    if layer.op == "matmul":
        return matrix if layer.attrs.get("transpose_b") else matrix.T
    return matrix.T if layer.attrs.get("transposed") else matrix


def is_float_constant(tensor: Tensor) -> bool:
    """Tell whether a tensor is a float constant for which no scale has been chosen yet."""
    return tensor.data is not None and _is_plain_float(tensor) and not tensor.is_state


def channel_count(tensor: Tensor) -> int | None:
    """Return the size of the last axis, if it is known."""
    return tensor.shape[-1] if tensor.shape else None


def _is_plain_float(tensor: Tensor) -> bool:
    return tensor.type_name.startswith("float") and tensor.quant is None


def _reads_channels(tensors: Mapping[str, Tensor], node: Node) -> bool:
    """Tell whether a node is a dense layer whose rows are the last axis of a float input."""
    if (matrix := weight_matrix(tensors, node)) is None or not matrix.size:
        return False
    x = tensors[node.inputs[0]]
    # A layer that is not told to keep the axes cuts any tensor into rows, such as a whole image.
    keeps_axes = node.op == "matmul" or node.attrs.get("keep_dims")
    return _is_plain_float(x) and bool(keeps_axes or channel_count(x) == matrix.shape[1])
