"""Cutting a data set into batches of a bounded size, however it was handed over."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab.graph import Graph
from qlab.records import Arithmetic
from qlab.runtime.datasets import is_one_array, is_stream, parts_of
from qlab.runtime.inputs import arrays_by_input, in_input_types, is_stack, stacks_of, takes_batches
from qlab.runtime.planning import Planner
from qlab.runtime.step import merge_samples
from qlab.support.errors import Error
from qlab.support.frozen import Array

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
    for part in parts_of(graph, data):
        stacks = _stacks(graph, arrays_by_input(graph, part, graph.inputs))
        count = max([1, *map(len, stacks.values())])
        size = batch_size(sum(math.prod(stack.shape[1:]) for stack in stacks.values()))
        stacks = {n: np.broadcast_to(s, (count, *s.shape[1:])) for n, s in stacks.items()}
        for start in range(0, count, size):
            # Copies, because a data loader may fill its one buffer again while these still wait.
            own = {name: stack[start : start + size].copy() for name, stack in stacks.items()}
            yield Batch(first + start, min(size, count - start), own)
        first += count
    if not first:
        raise Error("The data holds no sample. An iterator may have been used up already.")


def batch_size(values_per_sample: int) -> int:
    """Give the number of samples that go through a model together."""
    return min(max(_MOST_INPUT_VALUES // max(values_per_sample, 1), 1), _MOST_SAMPLES)


def _stacks(graph: Graph, arrays: Mapping[str, Array]) -> dict[str, Array]:
    ready = [name for name, array in arrays.items() if is_stack(graph.tensors[name], array.shape)]
    # Several batches for a model that is made for one sample are just that many more samples.
    joined = {n: merge_samples(arrays[n]) for n in ready if takes_batches(graph.tensors[n])}
    return stacks_of(graph, {**arrays, **joined}, [name for name in ready if name not in joined])


def runs_of(
    graph: Graph, x: Any, needed: Collection[str], rounding: str
) -> Iterator[dict[str, Array]]:
    """Give the inputs' stacks for each call of a program that `run` needs to get through `x`.

    That is one call for an array, and one after another for an iterable of batches.
    """
    unbatched = [name for name in graph.inputs if not takes_batches(graph.tensors[name])]
    if (is_whole := is_one_array(graph, x)) or not is_stream(graph, x):
        arrays = arrays_by_input(graph, x if is_whole else next(parts_of(graph, x)), needed)
        if not any(is_stack(graph.tensors[n], arrays[n].shape) for n in unbatched if n in arrays):
            yield in_input_types(graph, stacks_of(graph, arrays), rounding)
            return
        x = arrays
    for batch in batches_of(graph, x):
        stacks = in_input_types(graph, batch.stacks, rounding, batch.first)
        size = 1 if unbatched else batch.count
        for start in range(0, batch.count, size):
            yield {name: stack[start : start + size] for name, stack in stacks.items()}


def count_samples(graph: Graph, data: Any) -> int | None:
    """Give the number of samples in `data`, if that can be told without using it up."""
    if is_stream(graph, data) and not isinstance(data, list | tuple):
        return None
    parts = (arrays_by_input(graph, part, graph.inputs) for part in parts_of(graph, data))
    return sum(max([1, *map(len, _stacks(graph, arrays).values())]) for arrays in parts)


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
