"""How the nodes of an ONNX graph are joined."""

from collections.abc import Collection

import onnx

from qlab import Error, Graph, Node, Tensor
from qlab_onnx.checks import messages_in


def sort_nodes(graph: onnx.GraphProto, given: Collection[str]) -> None:
    """Put each node behind those that it reads from. Raise on a cycle or a loose end.

    The format asks for that order, but ONNX Runtime does not, so some tools write another.
    `given` are the names of the inputs and the constants.
    """
    outputs = tuple(info.name for info in graph.output)
    if "" in (*given, *outputs):
        raise Error("One of its inputs, outputs or constants has no name.")
    names = {*given, *(name for node in graph.node for name in node.output if name)}
    sketches = tuple(
        Node(
            f"{index} ({proto.op_type[:40]})",
            proto.op_type,
            (*proto.input, *captured_names(proto)),
            tuple(filter(None, proto.output)),
            origin={"onnx": proto},
        )
        for index, proto in enumerate(graph.node)
    )
    order = Graph(sketches, {name: Tensor(name) for name in names}, tuple(given), outputs).order
    if order != sketches:
        graph.node.extend(node.origin["onnx"] for node in order)
        del graph.node[: len(order)]


def captured_names(node: onnx.NodeProto) -> tuple[str, ...]:
    """Give the tensors from around a node that its subgraphs read."""
    read: list[str] = []
    own = {""}
    for graph in messages_in(node):
        if isinstance(graph, onnx.GraphProto):
            read += (name for inner in graph.node for name in inner.input)
            read += (info.name for info in graph.output)
            own |= _defined_in(graph)
    return tuple(dict.fromkeys(name for name in read if name not in own))


def names_read(graph: onnx.GraphProto) -> set[str]:
    """Give the names of a graph's outputs, and of the tensors that its nodes read."""
    by_nodes = (name for node in graph.node for name in (*node.input, *captured_names(node)))
    return {*(info.name for info in graph.output), *by_nodes}


def names_in(root: onnx.GraphProto) -> set[str]:
    """Give the names of all tensors in a graph and its subgraphs."""
    graphs = (message for message in messages_in(root) if isinstance(message, onnx.GraphProto))
    return {name for graph in graphs for name in _defined_in(graph)}


def _defined_in(graph: onnx.GraphProto) -> set[str]:
    return {
        *(each.name for each in graph.input),
        *(each.name for each in graph.initializer),
        *(each.values.name for each in graph.sparse_initializer),
        *(name for node in graph.node for name in node.output),
    }
