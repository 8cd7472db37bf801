"""Changes to a graph that several passes make."""

from dataclasses import replace

import numpy as np

from qlab import GraphView, Node, Patch, Tensor


def reading(node: Node, renamed: dict[str, str]) -> Node:
    """Give a node that reads other tensors in place of some."""
    return replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))


def bypass(graph: GraphView, node: Node, source: Tensor) -> Patch:
    """Remove a node whose output equals `source`, which also goes into the graph as given.

    A graph output keeps its name. If no other node can take over writing it, a reshape does.
    """
    output = graph.tensors[node.outputs[0]]
    if not graph.is_output(output.name):
        readers = [reading(each, {output.name: source.name}) for each in graph.readers(output.name)]
        return Patch(tuple(readers), (source,), (node.name,))

    renamed = replace(source, name=output.name)
    producer = graph.producer(source.name)
    if producer and graph.readers(source.name) == (node,) and not graph.is_output(source.name):
        outputs = tuple(output.name if name == source.name else name for name in producer.outputs)
        return Patch((replace(producer, outputs=outputs),), (renamed,), (node.name,))
    return _copy_by_reshape(graph, node, source, replace(renamed, data=None))


def _copy_by_reshape(graph: GraphView, node: Node, source: Tensor, output: Tensor) -> Patch:
    """Put a reshape that changes nothing in a node's place."""
    sizes = Tensor(graph.fresh_name("c"), np.dtype(np.int32), (len(source.shape or ()),))
    measure = Node(graph.fresh_name("shape_"), "shape", (source.name,), (sizes.name,))
    copy = Node(graph.fresh_name("reshape_"), "reshape", (source.name, sizes.name), (output.name,))
    if source.shape is None or None in source.shape:
        return Patch((measure, copy), (source, sizes, output), (node.name,))
    sizes = replace(sizes, data=np.array(source.shape, np.int32))
    return Patch((copy,), (source, sizes, output), (node.name,))
