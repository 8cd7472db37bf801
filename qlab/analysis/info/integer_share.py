"""How much of a graph's arithmetic is done on integers."""

import math

from qlab.graph import Graph, Tensor
from qlab.quant import is_integer
from qlab.registry import current_registry


def _size(tensor: Tensor) -> int:
    return math.prod(size or 1 for size in tensor.shape or ())


def integer_share(graph: Graph) -> tuple[float, float]:
    """Give the share of operations, and of nodes, that go from integers to integers.

    A layer counts one operation per multiply-add, and any other node one per output value. Nodes
    that follow from constants alone do not count, since they run only once.
    """
    ops, fixed = current_registry().ops, {n for n, t in graph.tensors.items() if t.data is not None}
    counted: list[tuple[int, bool]] = []
    for node in graph.order:
        if fixed.issuperset(node.present_inputs):
            fixed.update(node.outputs)
        elif node.outputs:
            output, definition = graph.tensors[node.outputs[0]], ops.get(node.op)
            weights = definition.positions(node, "weights") if definition else []
            work = _size(output)
            if definition and weights and (tensor := graph.tensors[node.inputs[weights[0]]]).shape:
                work *= _size(tensor) // (tensor.shape[definition.channel_axis(node)] or 1)
            ends = [
                graph.tensors[name]
                for name in (*node.present_inputs, *node.outputs)
                if name not in fixed
            ]
            counted.append((work, all(is_integer(each.dtype) for each in ends)))
    total = sum(work for work, _ in counted)
    integer = [work for work, on_integers in counted if on_integers]
    return sum(integer) / max(total, 1), len(integer) / max(len(counted), 1)
