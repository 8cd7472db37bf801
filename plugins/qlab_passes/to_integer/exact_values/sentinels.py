"""Values that stand for minus infinity, as the -10000 in an attention mask does.

In a range they would take all the codes, and leave the real scores with one.
"""

import numpy as np

from qlab import Graph, Node, Tensor, current_registry, inputs_by_role

# exp(-100) is 0 for any purpose. A positive value gets its sign from a `sub` on the way.
_HIGHEST_NEGATIVE, _LOWEST_POSITIVE = -100, 1e4
_AS_GOOD_AS_INFINITE = 1e30  # no measurement is this large, whatever is done with it
_ARITHMETIC = ("add", "sub", "mul", "div", "neg")
_PASS_IT_ON = (*_ARITHMETIC, "select", "cast", "maximum", "minimum", "clip", "log_softmax")
_EXPONENTIALS = ("softmax", "log_softmax", "exp")
_FORGET_IT = ("softmax", "exp", "logistic", "reduce_max", "max_pool2d", "arg_max", "top_k")


def sentinel_carriers(graph: Graph) -> set[str]:
    """Return the tensors that hold such values, and the outputs of the nodes that take them in."""
    found: set[str] = set()
    for tensor in graph.tensors.values():
        if size := _size_of_sentinel(tensor):
            carriers, readers = _followed(graph, tensor.name)
            is_mask = any(reader.op in _EXPONENTIALS for reader in readers)
            if size >= _AS_GOOD_AS_INFINITE or is_mask:
                found |= carriers
    return found


def _size_of_sentinel(tensor: Tensor) -> float:
    """Return how large a float constant's largest value is, or 0 if none could be a sentinel."""
    if tensor.data is None or tensor.data.dtype.kind != "f" or not tensor.data.size:
        return 0
    low, high = float(np.fmin.reduce(tensor.data, None)), float(np.fmax.reduce(tensor.data, None))
    return max(-low, high) if low <= _HIGHEST_NEGATIVE or high >= _LOWEST_POSITIVE else 0


def _followed(graph: Graph, constant: str) -> tuple[set[str], list[Node]]:
    """Return the tensors that a constant gets into, and the nodes that read those.

    Both are empty if it reaches an op that makes use of its size. Then it is an ordinary value.
    """
    ops = current_registry().ops
    carriers, readers, pending = set[str](), [], [constant]
    while pending:
        name = pending.pop()
        for reader in graph.readers(name):
            data, _, biases = inputs_by_role(reader, graph.tensors)
            is_bias = name in [tensor.name for tensor in biases]  # a mask that has been folded
            is_data = name in [tensor.name for tensor in data]
            if not (is_data or is_bias) or _is_a_far_bound(graph, reader, name):
                return set(), []
            goes_on = is_bias or reader.op in _PASS_IT_ON or ops[reader.op].only_moves
            if not (goes_on or reader.op in _FORGET_IT or ops[reader.op].reads_only_shapes):
                return set(), []
            readers.append(reader)
            pending += [each for each in reader.outputs if goes_on and each not in carriers]
            carriers.update(reader.outputs)
    return carriers, readers


def _is_a_far_bound(graph: Graph, reader: Node, name: str) -> bool:
    """A huge constant that bounds a clip means "no bound", and never gets into the result."""
    return reader.op in ("clip", "maximum", "minimum") and graph.tensors[name].data is not None
