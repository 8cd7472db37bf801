"""Values that stand for minus infinity, as the -10000 in an attention mask does.

In a range they would take all the codes, and leave the real scores with one.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from qlab import Array, Graph, Node, current_registry, inputs_by_role, samples_of

SENTINEL = "a value stands for minus infinity"

# exp(-100) is 0 for any purpose. A positive value gets its sign from a `sub` on the way.
HIGHEST_SENTINEL, _LOWEST_POSITIVE = -100, 1e4
_AS_GOOD_AS_INFINITE = 1e30  # no measurement is this large, whatever is done with it
_ARITHMETIC = ("add", "sub", "mul", "div", "neg")
_PASS_IT_ON = (*_ARITHMETIC, "select", "cast", "maximum", "minimum", "clip", "log_softmax")
_EXPONENTIALS = ("softmax", "log_softmax", "exp", "attention")
_FORGET_IT = (
    "softmax",
    "exp",
    "attention",
    "logistic",
    "reduce_max",
    "max_pool2d",
    "arg_max",
    "top_k",
)
_MASK_AT = 3  # among an attention's inputs


def sentinel_carriers(graph: Graph, data: Any) -> set[str]:
    """Return the tensors that hold such values, and the outputs of the nodes that take them in."""
    inputs = _mask_inputs(graph, data)
    sources = (*sentinel_constants(graph), *inputs)
    return inputs.union(*(_followed(graph, name)[0] for name in sources))


def sentinel_constants(graph: Graph) -> Iterator[str]:
    """Yield the constants that hold such values."""
    for name, tensor in graph.tensors.items():
        if size := _size_of_sentinel(tensor.data):
            readers = _followed(graph, name)[1]
            if readers and (size >= _AS_GOOD_AS_INFINITE or _has_exponential(readers)):
                yield name


def _mask_inputs(graph: Graph, data: Any) -> set[str]:
    """Return the float inputs that are masks: they go to an exponential, and have sentinels.

    One that is all 0 in the `data` counts too. It is a mask that happened to hide nothing.
    """
    floats = (name for name in graph.inputs if graph.tensors[name].type_name == "float32")
    names = [name for name in floats if _has_exponential(_followed(graph, name)[1])]
    if data is None or not names:
        return set()
    least_sentinel, largest_other = dict[str, float](), dict[str, float]()  # by size
    with_sentinels = set[str]()
    for sample in samples_of(graph, data):
        for name in names:
            sizes, is_low = np.abs(sample[name]), sample[name] <= HIGHEST_SENTINEL
            least_sentinel[name] = sizes[is_low].min(initial=least_sentinel.get(name, np.inf))
            largest_other[name] = sizes[~is_low].max(initial=largest_other.get(name, 0))
            with_sentinels |= {name} if is_low.any() else set()
    # Sentinels lie far below the other values. Scores that are merely wide leave no such gap.
    masks = {name for name in with_sentinels if least_sentinel[name] > 2 * largest_other[name]}
    return masks | {name for name in names if not largest_other[name]}


def _has_exponential(nodes: Iterable[Node]) -> bool:
    return any(node.op in _EXPONENTIALS for node in nodes)


def _size_of_sentinel(values: Array | None) -> float:
    """Return how large a float constant's largest value is, or 0 if none could be a sentinel."""
    if values is None or values.dtype.kind != "f" or not values.size:
        return 0
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    return max(-low, high) if low <= HIGHEST_SENTINEL or high >= _LOWEST_POSITIVE else 0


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
            data = data[_MASK_AT:][:1] if reader.op == "attention" else data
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
