"""How much of a graph's arithmetic is done on integers."""

import math

from qlab.graph import Graph, Node, Tensor
from qlab.quant import is_integer
from qlab.registry import current_registry
from qlab.runtime import constant_tensors, inputs_by_role


def _size(tensor: Tensor) -> int:
    return math.prod(size or 1 for size in tensor.shape or ())


def _operations(graph: Graph, node: Node) -> int:
    """Count a node's output values, and for a layer the multiply-adds behind each of them."""
    values = _size(graph.tensors[node.outputs[0]])
    weights = inputs_by_role(node, graph.tensors).weights
    if not (weights and weights[0].shape):
        return values
    channels = weights[0].shape[current_registry().ops[node.op].channel_axis(node)]
    return values * (_size(weights[0]) // (channels or 1))


def integer_share(graph: Graph) -> tuple[float, float]:
    """Give the share of operations, and of nodes, that go from integers to integers.

    A layer counts one operation per multiply-add, and any other node one per output value. Nodes
    that follow from constants alone do not count, since they run only once.
    """
    constants = constant_tensors(graph)
    counted: list[tuple[int, bool]] = []
    for node in graph.order:
        if not constants.issuperset(node.outputs):
            ends = (name for name in (*node.present_inputs, *node.outputs) if name not in constants)
            on_integers = all(is_integer(graph.tensors[name].dtype) for name in ends)
            counted.append((_operations(graph, node), on_integers))
    total = sum(work for work, _ in counted)
    integer = [work for work, on_integers in counted if on_integers]
    return sum(integer) / max(total, 1), len(integer) / max(len(counted), 1)
