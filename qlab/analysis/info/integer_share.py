"""How much of a graph's arithmetic is done on integers."""

import math
from dataclasses import replace

from qlab.analysis.info.multiply_adds import UncountableError, multiply_adds
from qlab.graph import Graph, Node
from qlab.quant import is_integer
from qlab.runtime import constant_tensors, inputs_by_role


def _operations(graph: Graph, node: Node) -> int:
    """Count a layer's multiply-adds, and any other node's output values. An open size is 1."""
    tensors = {name: graph.tensors[name] for name in (*node.present_inputs, *node.outputs)}
    for name, tensor in tensors.items():
        if tensor.shape and None in tensor.shape:
            tensors[name] = replace(tensor, shape=tuple(size or 1 for size in tensor.shape))
    values = math.prod(size or 0 for size in tensors[node.outputs[0]].shape or ())
    try:
        return multiply_adds(node, tensors) or values
    except UncountableError:
        return values


def integer_share(graph: Graph) -> tuple[float, float]:
    """Give the share of operations, and of nodes, that go from integers to integers.

    A layer counts one operation per multiply-add, and any other node one per output value. Nodes
    that follow from constants alone do not count, since they run only once. A layer that reads
    integer weights multiplies integers, even if it takes or gives floats.
    """
    constants = constant_tensors(graph)
    counted: list[tuple[int, bool]] = []
    for node in graph.order:
        if not constants.issuperset(node.outputs):
            ends = (name for name in (*node.present_inputs, *node.outputs) if name not in constants)
            on_integers = all(is_integer(graph.tensors[name].dtype) for name in ends)
            weights = inputs_by_role(node, graph.tensors).weights
            on_integers |= any(tensor.is_quantized for tensor in weights)
            counted.append((_operations(graph, node), on_integers))
    total = sum(work for work, _ in counted)
    integer = [work for work, on_integers in counted if on_integers]
    return sum(integer) / max(total, 1), len(integer) / max(len(counted), 1)
