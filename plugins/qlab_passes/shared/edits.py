"""Changes to a graph that several passes make."""

from dataclasses import replace

import numpy as np

from qlab import GraphView, Node, Patch, Tensor


def with_inputs(node: Node, renamed: dict[str, str]) -> Node:
    """Return a copy of a node with some inputs replaced. `renamed` maps old names to new ones."""
    return replace(node, inputs=tuple(renamed.get(name, name) for name in node.inputs))


def bypass(graph: GraphView, node: Node, source: Tensor) -> Patch:
    """Return a patch that removes a node, so that its readers read `source` instead.

    `source` is stored as given, so a caller can change it in the same step. If the node writes a
    graph output, that name must survive: the producer of `source` writes it, or else a reshape.
    """
    output = graph.tensors[node.outputs[0]]
    if not graph.is_output(output.name):
        readers = [
            with_inputs(each, {output.name: source.name}) for each in graph.readers(output.name)
        ]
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
