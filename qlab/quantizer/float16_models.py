"""Turning a model that computes in float16 into the float32 model that the passes work on."""

from dataclasses import replace
from typing import Any

import numpy as np

from qlab.graph import Graph, Node, Tensor
from qlab.registry import current_registry
from qlab.support.errors import Error


def in_float32(graph: Graph) -> Graph:
    """Give the same model with every float16 tensor in float32, its inputs and outputs included.

    A model that only stores weights in float16, and converts them before use, is left alone.
    """
    halves = {name for name, tensor in graph.tensors.items() if tensor.type_name == "float16"}
    ops = current_registry().ops
    users = [node for node in graph.nodes if not halves.isdisjoint((*node.inputs, *node.outputs))]
    definitions = [ops.get(node.op) for node in users]
    if not any(op and op.rounds and not op.converts for op in definitions):
        return graph
    for node, op in zip(users, definitions, strict=True):
        has_branches = any(isinstance(value, Graph) for value in node.attrs.values())
        if op is None or op.converts or has_branches:
            raise Error(
                f"{graph.name} computes in float16, and qlab cannot change {node} to float32. "
                "Export the model in float32, and quantize that."
            )
    tensors = {name: _widened(graph.tensors[name]) for name in halves}
    nodes = tuple(map(_with_wide_types, graph.nodes))
    return replace(graph, nodes=nodes, tensors={**graph.tensors, **tensors})


def _widened(tensor: Tensor) -> Tensor:
    data = None if tensor.data is None else tensor.data.astype(np.float32)
    return replace(tensor, dtype=np.dtype(np.float32), data=data, known_values=None)


def _with_wide_types(node: Node) -> Node:
    """Change the attributes that name float16, such as the type that a cast gives."""

    def wide(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(wide, value))
        return "float32" if isinstance(value, str) and value == "float16" else value

    return replace(node, attrs={name: wide(value) for name, value in node.attrs.items()})
