"""Tensors dumped from a device: a dict, an .npz file, or a folder of .npy or raw files."""

import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from qlab.data import RAW_SUFFIXES, read_arrays
from qlab.graph import Graph, Shape, Tensor
from qlab.graph.names import tensor_named
from qlab.quant import code_range, is_integer
from qlab.support.errors import Error, unknown
from qlab.support.frozen import Array, array_of_numbers
from qlab.support.storage import read_file

_HOW_TO_NAME = "Name each for its tensor, its node, or its tensor's index in the model file."


def read_dump(graph: Graph, source: Any) -> dict[str, Array]:
    """Give the dumped values by tensor name, each in its tensor's type."""
    if isinstance(source, str | os.PathLike):
        folder = Path(source).expanduser()
        source = _files_in(folder) if folder.is_dir() else read_arrays(source)
    if not isinstance(source, Mapping):
        raise Error(
            "against must be an arithmetic's name, a dict of arrays, an .npz file or a folder, "
            f"not a {type(source).__name__}."
        )
    if list(source) == [""] and len(graph.outputs) == 1:  # a lone .npy file
        source = {graph.outputs[0]: source[""]}
    names, dump = _aliases(graph), {}
    for key, value in source.items():
        name = key if key in graph.tensors else names.get(_file_safe(str(key)))
        name = name or tensor_named(graph, key)
        if name is None:
            raise unknown("tensor", key, graph.tensors, _HOW_TO_NAME)
        if name in dump:
            raise Error(f"The dump has the tensor {name!r} twice, once as {key!r}.")
        dump[name] = _in_type_of(graph.tensors[name], value)
    return dump


def _files_in(folder: Path) -> dict[str, Array | bytes]:
    files = [f for f in sorted(folder.iterdir()) if f.is_file() and not f.name.startswith(".")]
    found: dict[str, Array | bytes] = {}
    for file in (f for f in files if f.suffix.lower() in (".npy", *RAW_SUFFIXES)):
        if file.stem in found:
            raise Error(f"{folder} has two files named {file.stem}. Remove one.")
        is_raw = file.suffix.lower() in RAW_SUFFIXES
        found[file.stem] = read_file(file) if is_raw else next(iter(read_arrays(file).values()))
    if not found:
        raise Error(f"{folder} holds no .npy, .bin, .raw or .dat file. {_HOW_TO_NAME}")
    return found


def _file_safe(name: str) -> str:
    """Give a name as a file would have it: "conv/Relu" gives "conv_Relu", and "007" gives "7"."""
    return str(int(name)) if name.isdecimal() else re.sub(r"\W", "_", name)


def _aliases(graph: Graph) -> dict[str, str]:
    """Map the other names that a dump may use to tensor names. Ambiguous ones are left out."""
    pairs = {(_file_safe(name), name) for name in graph.tensors}
    pairs |= {(_file_safe(node.name), node.outputs[0]) for node in graph.nodes if node.outputs}
    uses = Counter(key for key, _ in pairs)
    by_index = {str(index): name for index, name in enumerate(graph.tensors)}
    return by_index | {key: name for key, name in pairs if uses[key] == 1}


def _in_type_of(tensor: Tensor, value: Any) -> Array:
    """Convert a dumped array, or raw little-endian bytes, to the tensor's type."""
    start, dtype = f"The dump of {tensor.name!r}", tensor.dtype
    if isinstance(value, bytes | bytearray):
        if dtype is None or dtype.hasobject or len(value) % dtype.itemsize:
            raise Error(f"{start} has {len(value)} bytes, which are no {tensor.type_name} values.")
        return np.frombuffer(value, dtype.newbyteorder("<")).astype(dtype)
    array = array_of_numbers(value, start)
    if is_integer(dtype):
        low, high = code_range(tensor.type_name)
        if array.dtype.kind not in "iu":
            raise Error(f"{start} is {array.dtype}. Give the {tensor.type_name} codes as integers.")
        if array.size and not low <= array.min() <= array.max() <= high:
            raise Error(
                f"{start} runs from {array.min()} to {array.max()}, outside {tensor.type_name}. "
                f"If its bytes were read with the wrong sign, use .view('{dtype}')."
            )
    return array.astype(dtype or array.dtype)


def as_stack(name: str, values: Array, count: int, shape: Shape) -> Array:
    """Reshape a dumped tensor to (count, *shape), and raise if its own shape contradicts that."""
    joined = (count * math.prod(shape[:1]), *shape[1:])
    # A flat dump has no order to check. Any other must agree, or channels may have been moved.
    found = _sizes_other_than_1(values.shape)
    fits = len(found) <= 1 or found in (
        _sizes_other_than_1(joined),
        _sizes_other_than_1((count, *shape)),
    )
    if values.size != count * math.prod(shape) or not fits:
        raise Error(
            f"The dump of {name!r} has the shape {values.shape}, but {count} samples of the "
            f"shape {shape} are due. Give the same inputs as the device had."
        )
    return values.reshape(count, *shape)


def _sizes_other_than_1(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]
