"""Pairing up the weights of two models, by the names of the nodes that read them."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from qlab.graph import Graph, Node, Tensor
from qlab.runtime import constant_tensors, run
from qlab.support.frozen import Array

Place: TypeAlias = tuple[str, int]
"""Where a weight is read: a node's name, and a position among its inputs."""


@dataclass(frozen=True)
class WeightPair:
    """A weight's name in the second model and in the first, and all places where both read it."""

    name: str
    twin_name: str
    places: tuple[Place, ...]


def running_nodes(graph: Graph) -> list[Node]:
    """Give the nodes that work on the data, and so not those that only decode weights."""
    constants = constant_tensors(graph)
    return [node for node in graph.order if not constants.issuperset(node.outputs)]


def weights_by_place(graph: Graph) -> dict[Place, Tensor]:
    """Give the constants, stored or decoded, that the running nodes read."""
    constants = constant_tensors(graph)
    return {
        (node.name, position): graph.tensors[name]
        for node in running_nodes(graph)
        for position, name in enumerate(node.inputs)
        if name in constants
    }


def pair_weights(float_graph: Graph, graph: Graph) -> list[WeightPair]:
    """Give the pairs in the order in which they are read. There are none if any shapes differ."""
    twins, places = weights_by_place(float_graph), defaultdict(list)
    for place, tensor in weights_by_place(graph).items():
        if (twin := twins.get(place)) and twin.dtype == np.float32:
            if twin.shape != tensor.shape:
                return []
            places[tensor.name, twin.name].append(place)
    return [WeightPair(*names, tuple(found)) for names, found in places.items()]


def differ_only_in_weights(float_graph: Graph, graph: Graph) -> bool:
    """Tell whether both models run the same nodes, with weights in the same places."""
    first, second = (
        (
            {node.name: (node.op, node.attrs) for node in running_nodes(each)},
            {*weights_by_place(each)},
        )
        for each in (float_graph, graph)
    )
    return first == second


def real_weights(graph: Graph, name: str) -> Array:
    """Give the real values of a constant, decoding it if need be."""
    tensor = graph.tensors[name]
    if tensor.data is not None and not tensor.is_quantized:
        return tensor.data
    return run(graph, outputs=[name]).real(name)


def stored_form(graph: Graph, name: str) -> Tensor:
    """Give the constant from which a weight is decoded, or the weight itself if it is stored."""
    while (decoder := graph.producer(name)) and len(decoder.present_inputs) == 1:
        name = decoder.inputs[0]
    return graph.tensors[name]
