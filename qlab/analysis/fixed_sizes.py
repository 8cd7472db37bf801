"""Replacing a graph's open sizes with numbers, for inputs of given shapes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qlab.graph import Graph, Node, Shape, Tensor
from qlab.registry import current_registry
from qlab.runtime import computable_tensors, run
from qlab.runtime.batches import for_one_sample
from qlab.runtime.shapes import infer


def open_inputs(graph: Graph) -> list[str]:
    """Give the names of the inputs that have an open size other than the batch size."""
    return [name for name in graph.inputs if _is_open(for_one_sample(graph).tensors[name])]


def _is_open(tensor: Tensor) -> bool:
    return tensor.shape is None or None in tensor.shape


def with_fixed_sizes(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    """Give the graph for one sample, with a full shape for each tensor that can be computed.

    `shapes` gives the shape of each of the `open_inputs`. The output of a node that only reads a
    shape becomes a constant, and nodes that are then unused are dropped. A shape that turns on the
    inputs' values stays open.
    """
    given = {name: replace(graph.tensors[name], shape=shapes[name]) for name in open_inputs(graph)}
    graph = infer(for_one_sample(replace(graph, tensors={**graph.tensors, **given})))
    ops, names = current_registry().ops, computable_tensors(graph)
    shape_readers = (n for n in graph.nodes if n.op in ops and ops[n.op].reads_only_shapes)
    sizes = {name for node in shape_readers for name in node.outputs}.intersection(names)
    tensors = dict(graph.tensors)
    if still_open := [name for name in names if _is_open(tensors[name])]:
        tensors |= _with_measured_shapes(graph, still_open)
        tensors = dict(infer(replace(graph, tensors=tensors)).tensors)
    sizes = {name for name in sizes if _holds_numbers(tensors[name])}
    if not sizes:
        return replace(graph, tensors=tensors)
    tensors |= {name: replace(tensors[name], data=tensors[name].known_values) for name in sizes}
    return replace(graph, nodes=_nodes_in_use(graph, sizes), tensors=tensors)


def _with_measured_shapes(graph: Graph, names: list[str]) -> dict[str, Tensor]:
    """Give these tensors the shapes that a run on zeros finds, where shape rules cannot tell.

    Where shapes can turn on the data, one that comes out differently on ones is left open.
    """
    inputs, ops = [graph.tensors[name] for name in graph.inputs], current_registry().ops

    def shapes_on(value: int) -> list[Shape]:
        x = {t.name: np.full([size or 0 for size in t.shape or ()], value, t.dtype) for t in inputs}
        return [y.shape for y in run(graph, x, outputs=names, backend="numpy").outputs]

    may_vary = any(node.op in ops and ops[node.op].shapes_from_data for node in graph.nodes)
    shapes = shapes_on(0)
    found = zip(names, shapes, shapes_on(1) if may_vary else shapes, strict=True)
    return {
        n: replace(graph.tensors[n], shape=shape) for n, shape, other in found if shape == other
    }


def _holds_numbers(tensor: Tensor) -> bool:
    return tensor.known_values is not None and tensor.known_values.dtype != object


def _nodes_in_use(graph: Graph, known: set[str]) -> tuple[Node, ...]:
    """Give the nodes that lead to an output, other than by way of a `known` tensor."""
    needed, used = set(graph.outputs) - known, set()
    for node in reversed(graph.order):
        if not needed.isdisjoint(node.outputs):
            needed.update(name for name in node.inputs if name not in known)
            used.add(node.name)
    return tuple(node for node in graph.nodes if node.name in used)
