"""What a graph can be run on, and how far."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from qlab.errors import Error
from qlab.frozen import Array
from qlab.graph import Graph
from qlab.records import Arithmetic
from qlab.runtime.inputs import read_inputs
from qlab.runtime.planning import Planner


def computable_tensors(graph: Graph) -> list[str]:
    """Give the inputs, and then each numeric tensor that no opaque node stands in the way of."""
    planner, names, blocked = Planner(graph), list(graph.inputs), set[str]()
    for node in graph.order:
        if planner.knows(node) and blocked.isdisjoint(node.inputs):
            names += [name for name in node.outputs if graph.tensors[name].type_name != "object"]
        else:
            blocked.update(node.outputs)
    return names


def samples_of(
    graph: Graph, data: Any, *, arithmetic: str | Arithmetic | None = None
) -> Iterator[dict[str, Array]]:
    """Give each sample's inputs. `data` is what `run` takes, or an iterable of such batches."""
    rounding, count = Planner(graph, arithmetic).arithmetic.input_rounding, 0
    for batch in data if _is_batches(data) else [data]:
        stacks = read_inputs(graph, batch, graph.inputs, rounding)
        for index in range(max([1, *map(len, stacks.values())])):
            count += 1
            yield {name: stack[index % len(stack), ...] for name, stack in stacks.items()}
    if not count:
        raise Error("The data holds no sample. An iterator may have been used up already.")


def _is_batches(data: Any) -> bool:
    if isinstance(data, list | tuple):  # nested lists of numbers are one array
        return all(
            isinstance(item, Mapping) or (hasattr(item, "__array__") and np.ndim(item))
            for item in data
        )
    return isinstance(data, Iterable) and not (
        isinstance(data, Mapping | str) or hasattr(data, "__array__")
    )
