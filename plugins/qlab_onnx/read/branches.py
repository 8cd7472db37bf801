"""Reading an If. Each branch becomes a graph, whose inputs are what either reads from outside."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from qlab import Error, Graph, Node, Tensor
from qlab_onnx.protos import constant_tensor, declared_tensor, without
from qlab_onnx.read.translation import UnsupportedError
from qlab_onnx.wiring import captured_names, sort_nodes

BRANCH_OP = "branch"

ReadNodes = Callable[[onnx.GraphProto, dict[str, Tensor]], list[Node]]
"""(a subgraph, its tensors so far) -> its nodes. It adds the tensors that they write."""


def read_if(
    proto: onnx.NodeProto, attrs: Mapping[str, Any], tensors: dict[str, Tensor], read: ReadNodes
) -> Node:
    """Give the node, and fill in its outputs. Raise `UnsupportedError` if a branch cannot run."""
    captured, outputs = captured_names(proto), tuple(proto.output)
    outer = [tensors[name] for name in captured]
    graphs = [_branch(name, attrs[name], outer, read) for name in ("then_branch", "else_branch")]
    if not all(outputs) or any(len(graph.outputs) != len(outputs) for graph in graphs):
        raise Error(f"Each branch must give its {len(outputs)} outputs.")
    condition = tensors[proto.input[0]]
    known = condition.known_values if condition.data is None else condition.data
    is_settled = known is not None and known.dtype == bool and known.size == 1
    possible = [graphs[0 if known.all() else 1]] if known is not None and is_settled else graphs
    for position, name in enumerate(outputs):
        results = [graph.tensors[graph.outputs[position]] for graph in possible]
        tensors[name] = _either(tensors[name], results)
    branches = {"then_graph": graphs[0], "else_graph": graphs[1]}
    return Node("", BRANCH_OP, (proto.input[0], *captured), outputs, branches)


def _branch(title: str, stored: onnx.GraphProto, outer: Sequence[Tensor], read: ReadNodes) -> Graph:
    if stored.input or stored.sparse_initializer:
        raise UnsupportedError(f"its {title} has inputs or sparse constants")
    body = without(stored)  # a copy, since its nodes may have to be sorted
    tensors = {info.name: declared_tensor(info) for info in (*body.value_info, *body.output)}
    tensors |= {each.name: constant_tensor(each.name, each) for each in body.initializer}
    tensors |= {each.name: _as_input(each) for each in outer}
    inputs, outputs = tuple(each.name for each in outer), tuple(info.name for info in body.output)
    sort_nodes(body, [*inputs, *(each.name for each in body.initializer)])
    nodes = read(body, tensors)
    for name in (*inputs, *outputs):
        if tensors[name].type_name in ("object", "unknown"):
            raise UnsupportedError(f"{name!r} is not known to be an array of numbers")
    named = tuple(replace(node, name=f"{node.op}_{i}") for i, node in enumerate(nodes))
    return Graph(named, tensors, inputs, outputs, title, arithmetic="onnxruntime")


def _as_input(outer: Tensor) -> Tensor:
    """A constant from outside is fed too, so that a branch holds no copy that could go stale."""
    known = outer.known_values if outer.data is None else outer.data
    return replace(outer, data=None, quant=None, known_values=known, origin={})


def _either(declared: Tensor, results: Sequence[Tensor]) -> Tensor:
    """Give an output the type of the branches' `results`, and the sizes on which they agree."""
    if len({result.type_name for result in results}) > 1:
        raise Error(f"Its branches give {declared.name!r} different types.")
    shapes = [result.symbolic_shape for result in results if result.symbolic_shape is not None]
    shape: Any = declared.symbolic_shape
    if len(shapes) == len(results) and len(set(map(len, shapes))) == 1:
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    return Tensor(declared.name, results[0].dtype, shape, origin=declared.origin)
