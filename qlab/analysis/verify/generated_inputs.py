"""Test inputs for a graph when the user gives no data, with extreme values among them."""

import math

import numpy as np

from qlab.graph import Graph, Tensor
from qlab.quant import code_range, is_integer
from qlab.support.errors import Error
from qlab.support.frozen import Array

_RANDOM_SAMPLES = 16
_MOST_VALUES = 256  # inputs with at most this many values in all count as small
_INDEX_RANGE = (0, 1)  # a wide integer with no parameters may well be an index


def generate_inputs(graph: Graph) -> list[dict[str, Array]]:
    """Give samples for a graph, each a dict of arrays by input name.

    Small 8-bit inputs get 256 samples, so that each position has every code once. Others get a few
    random samples, which are the same on every call.
    """
    tensors = [graph.tensors[name] for name in graph.inputs]
    for tensor in tensors:
        if tensor.dtype is None or tensor.shape is None:
            raise Error(f"The input {tensor.name!r} has no known type and shape. Pass some data.")
    shapes = {t.name: tuple(2 if size is None else size for size in t.shape or ()) for t in tensors}
    few = sum(map(math.prod, shapes.values())) <= _MOST_VALUES
    every_code = few and bool(tensors) and all(t.type_name in ("int8", "uint8") for t in tensors)
    rng = np.random.default_rng(0)
    stacks = {
        t.name: _every_code(rng, t, shapes[t.name])
        if every_code
        else _random_values(rng, t, shapes[t.name])
        for t in tensors
    }
    count = 256 if every_code else _RANDOM_SAMPLES if tensors else 1
    return [{name: stack[i, ...] for name, stack in stacks.items()} for i in range(count)]


def _every_code(rng: np.random.Generator, tensor: Tensor, shape: tuple[int, ...]) -> Array:
    """Give 256 samples, in which each position runs through all codes in an order of its own."""
    codes = np.arange(256).astype(tensor.dtype).reshape(-1, *[1] * len(shape))
    return rng.permuted(np.broadcast_to(codes, (256, *shape)), axis=0)


def _random_values(rng: np.random.Generator, tensor: Tensor, shape: tuple[int, ...]) -> Array:
    """Give samples: one of lowest values, one of highest, and then random ones."""
    shares = rng.random((_RANDOM_SAMPLES, *shape))
    shares[0], shares[1] = 0, 1
    if tensor.type_name == "bool":
        return np.asarray(shares > 0.5)
    if is_integer(tensor.dtype):
        narrow = tensor.is_quantized or tensor.type_name in ("int8", "uint8", "int16")
        ends = code_range(tensor.type_name) if narrow else _INDEX_RANGE
        return np.rint(np.interp(shares, (0, 1), ends)).astype(tensor.dtype)
    if tensor.real_range:
        return np.interp(shares, (0, 1), tensor.real_range).astype(tensor.dtype)
    sizes = np.resize([8, 8, 1, 0.1, 30, 255], _RANDOM_SAMPLES).reshape(-1, *[1] * len(shape))
    return np.asarray((2 * shares - 1) * sizes, tensor.dtype)
