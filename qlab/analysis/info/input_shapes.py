"""Settling the sizes that a model leaves open, so that its tensors can be counted."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral

from qlab.analysis.fixed_sizes import open_inputs, with_fixed_sizes
from qlab.graph import Graph, OpenSize, Tensor
from qlab.runtime.batches import for_one_sample
from qlab.runtime.shapes import infer
from qlab.support.errors import Error, check_choice
from qlab.support.text import quoted


def with_input_shapes(graph: Graph, shapes: Mapping[str, Sequence[int]]) -> Graph:
    """Give the same nodes, with the shapes that follow from these shapes of the inputs.

    An open batch size that `shapes` does not settle becomes 1. Any other size may stay open.
    """
    for name, shape in shapes.items():
        check_choice("input", name, graph.inputs)
        _check_shape(graph.tensors[name], shape)
    given = {
        name: replace(graph.tensors[name], shape=tuple(shape)) for name, shape in shapes.items()
    }
    single = for_one_sample(graph).tensors
    # Sizes are also settled by their names, which reaches past a node that has no shape rule.
    numbers = _numbers(graph, {name: single[name] for name in graph.inputs})
    numbers |= _numbers(graph, given)
    tensors = {name: _at(tensor, numbers) for name, tensor in graph.tensors.items()}
    graph = infer(for_one_sample(replace(graph, tensors=tensors | given)))
    is_open = any(each.shape is None or None in each.shape for each in graph.tensors.values())
    if is_open and not open_inputs(graph):
        with suppress(Error):  # the caller names the tensors that stay open
            found = with_fixed_sizes(graph, {}).tensors
            tensors = {n: replace(t, shape=found[n].shape) for n, t in graph.tensors.items()}
            return replace(graph, tensors=tensors)
    return graph


def _check_shape(tensor: Tensor, shape: Sequence[int]) -> None:
    is_list = isinstance(shape, list | tuple)
    if not (is_list and all(isinstance(size, Integral) and size > 0 for size in shape)):
        raise Error(f"A shape is positive whole numbers, such as (1, 128), not {quoted(shape)}.")
    declared = (None,) * len(shape) if tensor.shape is None else tensor.shape
    if len(declared) != len(shape) or any(
        fixed not in (None, size) for fixed, size in zip(declared, shape, strict=True)
    ):
        raise Error(
            f"The input {tensor.name!r} is {tensor.describe()}, so it cannot have the shape "
            f"{tuple(shape)}. Only sizes that the model leaves open can be chosen."
        )


def _numbers(graph: Graph, settled: Mapping[str, Tensor]) -> dict[str, int]:
    """Give the number that each name of an open size has in the `settled` inputs."""
    return {
        size.names[0]: number
        for name, tensor in settled.items()
        for size, number in zip(
            graph.tensors[name].symbolic_shape or (), tensor.shape or (), strict=False
        )
        if isinstance(size, OpenSize) and number and size == OpenSize(size.names[:1])
    }


def _at(tensor: Tensor, numbers: Mapping[str, int]) -> Tensor:
    if tensor.shape is None or None not in tensor.shape:
        return tensor
    shape = tuple(
        (size.at(numbers) if numbers.keys() >= set(size.names) else None)
        if isinstance(size, OpenSize)
        else size
        for size in tensor.symbolic_shape or ()
    )
    return replace(tensor, shape=shape)
