"""Cutting a data set into batches of a bounded size, however it was handed over."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab.errors import Error
from qlab.frozen import Array
from qlab.graph import Graph
from qlab.records import Arithmetic
from qlab.runtime.inputs import arrays_by_input, fits_input, in_input_types, stacks_of
from qlab.runtime.planning import Planner

_MOST_SAMPLES, _MOST_INPUT_VALUES = 64, 1 << 20


@dataclass(frozen=True, eq=False)
class Batch:
    """Stacks of inputs, in the types that they were given in. `first` counts earlier samples."""

    first: int
    count: int
    stacks: Mapping[str, Array]


def for_one_sample(graph: Graph) -> Graph:
    """Give a graph whose inputs have a batch size of 1, where the file leaves that size open."""
    fixed = {
        name: replace(tensor, shape=(1, *tensor.shape[1:]))
        for name in graph.inputs
        if (tensor := graph.tensors[name]).shape and tensor.shape[0] is None and tensor.shape[1:]
    }
    return replace(graph, tensors={**graph.tensors, **fixed}) if fixed else graph


def batches_of(graph: Graph, data: Any) -> Iterator[Batch]:
    """Cut up `data`, which is what `run` takes, an array of such values, or an iterable of them."""
    first = 0
    for part in data if _is_iterable_of_batches(data) else [data]:
        stacks = _stacks(graph, arrays_by_input(graph, part, graph.inputs))
        count = max([1, *map(len, stacks.values())])
        values = sum(math.prod(stack.shape[1:]) for stack in stacks.values())
        size = min(max(_MOST_INPUT_VALUES // max(values, 1), 1), _MOST_SAMPLES)
        stacks = {n: np.broadcast_to(s, (count, *s.shape[1:])) for n, s in stacks.items()}
        for start in range(0, count, size):
            # Copies, because a data loader may fill its one buffer again while these still wait.
            own = {name: stack[start : start + size].copy() for name, stack in stacks.items()}
            yield Batch(first + start, min(size, count - start), own)
        first += count
    if not first:
        raise Error("The data holds no sample. An iterator may have been used up already.")


def _stacks(graph: Graph, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Take an array with one axis too many as one whole value for each run."""

    def is_stack(name: str, array: Array) -> bool:
        tensor = graph.tensors[name]
        has_rows = array.ndim == len(tensor.shape or ()) + 1 and len(array) > 0
        return has_rows and tensor.shape is not None and fits_input(tensor, array.shape[1:])

    return stacks_of(graph, arrays, ready=[n for n, array in arrays.items() if is_stack(n, array)])


def count_samples(graph: Graph, data: Any) -> int | None:
    """Give the number of samples in `data`, if that can be told without using it up."""
    if isinstance(data, list | tuple) and _is_iterable_of_batches(data):
        return sum(count_samples(graph, part) or 0 for part in data)
    if _is_iterable_of_batches(data):
        return None
    stacks = _stacks(graph, arrays_by_input(graph, data, graph.inputs))
    return max([1, *map(len, stacks.values())])


def samples_of(
    graph: Graph, data: Any, *, arithmetic: str | Arithmetic | None = None, singly: bool = False
) -> Iterator[dict[str, Array]]:
    """Give each sample's inputs. `data` is an array of samples, or an iterable of batches.

    Where the model leaves its batch size open, a whole batch counts as one sample, unless `singly`.
    """
    rounding = Planner(graph, arithmetic).arithmetic.input_rounding
    for batch in batches_of(for_one_sample(graph) if singly else graph, data):
        stacks = in_input_types(graph, batch.stacks, rounding, batch.first)
        for index in range(batch.count):
            yield {name: stack[index, ...] for name, stack in stacks.items()}


def _is_iterable_of_batches(data: Any) -> bool:
    if isinstance(data, list | tuple):  # nested lists of numbers are one array
        return all(
            isinstance(item, Mapping) or (hasattr(item, "__array__") and getattr(item, "ndim", 1))
            for item in data
        )
    return isinstance(data, Iterable) and not (
        isinstance(data, Mapping | str | bytes) or hasattr(data, "__array__")
    )
