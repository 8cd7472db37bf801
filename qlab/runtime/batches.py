"""Cutting a data set into batches of a bounded size, however it was handed over."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab.graph import Graph, OpenSize, Size, Tensor
from qlab.records import Arithmetic
from qlab.runtime.datasets import is_one_array, is_stream, parts_of
from qlab.runtime.inputs import (
    arrays_by_input,
    fits_input,
    in_input_types,
    is_stack,
    stacks_of,
    takes_batches,
)
from qlab.runtime.planning import Planner
from qlab.runtime.step import merge_samples
from qlab.support.errors import Error
from qlab.support.frozen import Array

_MOST_SAMPLES, _MOST_INPUT_VALUES = 64, 1 << 20
_ONE_SAMPLE = OpenSize.nameless("one sample")


@dataclass(frozen=True, eq=False)
class Batch:
    """Stacks of inputs, in the types that they were given in. `first` counts earlier samples."""

    first: int
    count: int
    stacks: Mapping[str, Array]


def for_one_sample(graph: Graph) -> Graph:
    """Give a graph whose inputs have a batch size of 1, where the file leaves that size open.

    A recurrent layer's state has the batch on a later axis. That one is only marked, so that
    `batches_of` cuts the data along it.
    """
    inputs = [tensor for name in graph.inputs if (tensor := graph.tensors[name]).shape]
    shapes = {tensor.name: tensor.symbolic_shape or () for tensor in inputs}
    leading = {shape[0] for shape in shapes.values() if len(shape) > 1}
    single = {}
    for name, shape in shapes.items():
        if (axis := _batch_axis(shape, leading)) is not None:
            sizes: Any = (*shape[:axis], _ONE_SAMPLE if axis else 1, *shape[axis + 1 :])
            single[name] = replace(graph.tensors[name], shape=sizes)
    return replace(graph, tensors={**graph.tensors, **single}) if single else graph


def _batch_axis(shape: tuple[Size, ...], leading: Collection[Size]) -> int | None:
    """Give the open axis that is called the batch, or else the first that an input starts with."""
    if len(shape) < 2 or _ONE_SAMPLE in shape:
        return None
    axes = [axis for axis, size in enumerate(shape) if isinstance(size, OpenSize)]
    called_so = [axis for axis in axes if "batch" in str(shape[axis]).lower()]
    return next(iter(called_so or (axis for axis in axes if shape[axis] in leading)), None)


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
    cut = {n: stack for n, x in arrays.items() if (stack := _cut(graph.tensors[n], x)) is not None}
    # Several batches for a model that is made for one sample are just that many more samples.
    joined = {n: merge_samples(arrays[n]) for n in ready if takes_batches(graph.tensors[n])}
    whole = [name for name in (*ready, *cut) if name not in joined]
    return stacks_of(graph, {**arrays, **joined, **cut}, whole)


def _cut(tensor: Tensor, array: Array) -> Array | None:
    """Give a stack of the samples that lie along an input's marked axis, if it has one."""
    shape = tensor.symbolic_shape or ()
    if _ONE_SAMPLE not in shape or array.ndim != len(shape) or not fits_input(tensor, array.shape):
        return None
    if takes_batches(tensor) and len(array) > 1:  # these samples are joined along axis 0
        return None
    axis = shape.index(_ONE_SAMPLE)
    return np.expand_dims(np.moveaxis(array, axis, 0), axis + 1)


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
