"""The bytes of a graph's weights, and of the activations that are alive as each node runs."""

import math
from collections.abc import Collection, Iterator
from itertools import accumulate
from typing import Any

from qlab.graph import Graph, Node, Tensor
from qlab.registry import current_registry


def byte_count(tensor: Tensor) -> int | None:
    """Give a tensor's size in bytes, with two int4 values to a byte. Give None if it is open."""
    shape: Any = tensor.shape
    if tensor.type_name == "object":  # no numbers to NumPy: a constant is held as its bytes
        if tensor.data is None:
            return None
        return sum(len(each) for each in tensor.data.flat if isinstance(each, bytes | str))
    if tensor.dtype is None or shape is None or None in shape:
        return None
    if tensor.has_format and tensor.data is not None:
        return tensor.stored_bytes
    bits = tensor.bits or 8 * tensor.dtype.itemsize
    return int(math.prod(shape) * bits + 7) // 8


def weight_bytes(graph: Graph, constants: Collection[str]) -> list[int]:
    """Give the bytes of the stored constants that each node of `graph.order` computes with.

    Weights that reach a layer through other nodes, such as a dequantize, count for that layer, at
    the size that they are stored in. Shared weights count once, for the first node that uses them.
    """
    seen_names: set[str] = set()
    seen_buffers: set[tuple[int, int]] = set()
    sizes = []
    for node in graph.order:
        size = 0
        waiting = [] if is_constant(node, constants) else list(operands_of(node))
        waiting += [name for name in node.outputs if name in graph.outputs]
        while waiting:
            if (name := waiting.pop()) in seen_names or name not in constants:
                continue
            seen_names.add(name)
            if producer := graph.producer(name):
                waiting += operands_of(producer)
            elif (data := graph.tensors[name].data) is not None:
                # Two tensors of a file may name the same stored bytes.
                buffer = (data.ctypes.data, data.nbytes)
                size += 0 if buffer in seen_buffers else byte_count(graph.tensors[name]) or 0
                seen_buffers.add(buffer)
        sizes.append(size)
    return sizes


def is_constant(node: Node, constants: Collection[str]) -> bool:
    """Tell whether a node follows from constants alone, so that it need run only once."""
    return bool(node.outputs) and all(name in constants for name in node.outputs)


def operands_of(node: Node) -> Iterator[str]:
    """Yield the inputs that a node computes with: not the shapes, axes or indices that steer it."""
    op = current_registry().ops.get(node.op)
    for position, name in enumerate(node.inputs):
        if name and not (op and op.inputs and op.input_at(position).role in ("setting", "index")):
            yield name


def lifetimes(graph: Graph, constants: Collection[str]) -> dict[str, range]:
    """Give each activation's places in `graph.order`: from its writer to its last reader.

    The inputs are there from the start, the outputs stay to the end, and state does both.
    """
    end = max(len(graph.order) - 1, 0)
    first, last = dict.fromkeys(graph.inputs, 0), dict[str, int]()
    for step, node in enumerate(graph.order):
        first |= dict.fromkeys(node.outputs, step)
        last |= dict.fromkeys(node.present_inputs, step)
    state = [name for name in last if graph.tensors[name].is_state]
    first |= dict.fromkeys(state, 0)
    last |= dict.fromkeys([*graph.outputs, *state], end)
    return {
        name: range(start, last.get(name, start) + 1)
        for name, start in first.items()
        if name not in constants
    }


def activation_bytes(graph: Graph, constants: Collection[str]) -> list[int]:
    """Give the bytes that are alive while each node of `graph.order` runs.

    No output takes the place of an input, not even a reshape's. A tensor of unknown size counts
    as 0. A graph without nodes has one entry, for its inputs.
    """
    changes = [0] * (max(len(graph.order), 1) + 1)
    for name, steps in lifetimes(graph, constants).items():
        size = byte_count(graph.tensors[name]) or 0
        changes[steps.start] += size
        changes[steps.stop] -= size
    changes[0] += _variable_bytes(graph)
    return list(accumulate(changes[:-1]))


def _variable_bytes(graph: Graph) -> int:
    """Give the size of all variables. Each is as large as what a node reads or writes there."""
    ops, sizes = current_registry().ops, dict[str, int]()
    for node in graph.order:
        if node.op in ops and ops[node.op].stateful and node.present_inputs:
            handle, *values = (graph.tensors[n] for n in (*node.present_inputs, *node.outputs))
            if handle.type_name == "object":
                known = (byte_count(value) or 0 for value in values)
                sizes[handle.name] = max([sizes.get(handle.name, 0), *known])
    return sum(sizes.values())
