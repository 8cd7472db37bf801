"""Finding the true sizes where a file leaves them open.

The converter stores an open size as 1, and marks it with -1 in the tensor's shape signature. With
an open batch size, that goes for many sizes behind a computed reshape too, and the 1 is then wrong.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Error, Graph, Node, OpDef, Tensor, infer, run

_LARGEST_SETTING = 1024  # values; no shape depends on what a larger tensor holds


def with_true_sizes(graph: Graph, ops: Mapping[str, OpDef]) -> Graph:
    """Give the graph with the shapes that one sample gives it. What that leaves open is None."""
    computed = {name for node in graph.nodes for name in node.outputs}
    opened = {name: _opened(graph.tensors[name]) for name in computed}
    opened |= {name: _opened(graph.tensors[name], but_for_batch=True) for name in graph.inputs}
    if all(tensor.shape == graph.tensors[name].shape for name, tensor in opened.items()):
        return graph

    # In this copy, a tensor that follows from constants and shapes also has its values.
    tensors = {**graph.tensors, **opened}
    for node in graph.order:
        if node.op in ops and not ops[node.op].stateful:
            with suppress(Error):  # the node will fail again when it runs, and be named then
                tensors |= _outputs_of(node, ops[node.op], tensors)
    shaped = {name: _as_found(opened[name], tensors[name]) for name in opened}
    return replace(graph, tensors={**graph.tensors, **shaped})


def _as_found(tensor: Tensor, found: Tensor) -> Tensor:
    """Values hold for one sample only. So they stay computed, and are noted for trial plans."""
    noted = {} if found.data is None else {"for one sample": found.data}
    return replace(tensor, shape=found.shape, origin={**tensor.origin, **noted})


def _opened(tensor: Tensor, *, but_for_batch: bool = False) -> Tensor:
    signature, shape = tensor.origin["tflite"].items("ShapeSignature"), tensor.shape
    if tensor.data is not None or shape is None or len(signature) != len(shape):
        return tensor
    pairs = zip(signature, shape, strict=True)
    sizes = [None if (marked, size) == (-1, 1) else size for marked, size in pairs]
    if but_for_batch and len(shape) > 1:
        sizes[0] = shape[0]
    return replace(tensor, shape=tuple(sizes))


def _outputs_of(node: Node, op: OpDef, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    near = {name: tensors[name] for name in (*node.present_inputs, *node.outputs)}
    fed = tuple(name for name in dict.fromkeys(node.present_inputs) if near[name].data is None)
    alone = infer(Graph((node,), near, fed, node.outputs))
    outputs = {name: alone.tensors[name] for name in node.outputs}
    if op.reads_only_shapes and _size(source := near[node.inputs[0]]) < math.inf:
        values: list[Any] = [source.shape]
    elif not fed and all(_size(tensor) <= _LARGEST_SETTING for tensor in alone.tensors.values()):
        values = list(run(alone, backend="numpy").outputs)
    else:
        return outputs
    pairs = zip(outputs.values(), values, strict=False)
    return {y.name: replace(y, shape=None, data=np.asarray(data, y.dtype)) for y, data in pairs}


def _size(tensor: Tensor) -> float:
    """Give the number of values, or infinity if that is not known."""
    if tensor.shape is None or None in tensor.shape:
        return math.inf
    return math.prod(size or 0 for size in tensor.shape)
