"""Telling the sizes that a file leaves open from those that it fixes.

The converter stores an open size as 1, and marks it with -1 in the tensor's shape signature. With
an open batch size, that goes for many sizes behind a computed reshape too, and the 1 is then wrong.
"""

from dataclasses import replace

from qlab import Graph, Tensor


def with_open_sizes(graph: Graph) -> Graph:
    """Give the graph with None for each open size, for `qlab.infer` to work out.

    An input's batch size stays 1, as it does in a runtime until someone resizes the input.
    """
    computed = {name for node in graph.nodes for name in node.outputs}
    opened = {name: _opened(graph.tensors[name]) for name in computed}
    opened |= {name: _opened(graph.tensors[name], but_for_batch=True) for name in graph.inputs}
    return replace(graph, tensors={**graph.tensors, **opened})


def _opened(tensor: Tensor, *, but_for_batch: bool = False) -> Tensor:
    signature, shape = tensor.origin["tflite"].items("ShapeSignature"), tensor.shape
    if tensor.data is not None or shape is None or len(signature) != len(shape):
        return tensor
    pairs = zip(signature, shape, strict=True)
    sizes = [None if (marked, size) == (-1, 1) else size for marked, size in pairs]
    if but_for_batch and len(shape) > 1:
        sizes[0] = shape[0]
    return replace(tensor, shape=tuple(sizes))
