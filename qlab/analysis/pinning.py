"""Fixing all sizes in a graph for inputs of given shapes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from qlab.graph import Graph, Node, Shape
from qlab.inference import infer
from qlab.registry import current_registry
from qlab.runtime import computable_tensors, run
from qlab.runtime.batches import for_one_sample


def open_inputs(graph: Graph) -> list[str]:
    """Give the inputs that leave more open than their batch size."""
    shapes = {name: for_one_sample(graph).tensors[name].shape for name in graph.inputs}
    return [name for name, shape in shapes.items() if shape is None or None in shape]


def pinned(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    """Give the graph for one sample, in which each tensor that can be computed has its shape.

    `shapes` has those of the `open_inputs`. What a node reads off a shape becomes a constant.
    """
    given = {name: replace(graph.tensors[name], shape=shapes[name]) for name in open_inputs(graph)}
    graph = infer(for_one_sample(replace(graph, tensors={**graph.tensors, **given})))
    ops, names = current_registry().ops, computable_tensors(graph)
    measurers = (n for n in graph.nodes if n.op in ops and ops[n.op].reads_only_shapes)
    sizes = {name for node in measurers for name in node.outputs}.intersection(names)
    declared = [graph.tensors[name].shape for name in names]
    if not sizes and not any(shape is None or None in shape for shape in declared):
        return graph

    # A shape may follow from the values of other sizes, and only a run has those.
    inputs = [graph.tensors[name] for name in graph.inputs]
    zeros = {x.name: np.zeros([size or 0 for size in x.shape or ()], x.dtype) for x in inputs}
    found = run(graph, zeros, outputs=names, backend="numpy")
    tensors = dict(graph.tensors)
    tensors |= {name: replace(tensors[name], shape=found[name].shape) for name in names}
    tensors |= {name: replace(tensors[name], data=found[name]) for name in sizes}
    return replace(graph, nodes=_nodes_in_use(graph, sizes), tensors=tensors)


def _nodes_in_use(graph: Graph, known: set[str]) -> tuple[Node, ...]:
    """Give the nodes that lead to an output, other than by way of a `known` tensor."""
    needed, used = set(graph.outputs) - known, set()
    for node in reversed(graph.order):
        if not needed.isdisjoint(node.outputs):
            needed.update(name for name in node.inputs if name not in known)
            used.add(node.name)
    return tuple(node for node in graph.nodes if node.name in used)
