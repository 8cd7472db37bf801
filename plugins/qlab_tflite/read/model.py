"""Reading a .tflite file into a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from qlab import Array, Error, FileContent, Graph, OpDef, Tensor, current_limits, map_file
from qlab_tflite.biases import with_implied_biases
from qlab_tflite.read.nodes import read_node
from qlab_tflite.read.open_sizes import with_open_sizes
from qlab_tflite.read.tensors import read_tensors, tensor_at
from qlab_tflite.tables import SCHEMA_VERSION, Table, unpack_model


def is_tflite(content: bytes) -> bool:
    """Tell whether a file has the format's identifier."""
    return content[4:8] == b"TFL3"


def read_path(path: Path, ops: Mapping[str, OpDef]) -> Graph:
    """Read a file, whose constants stay views of it."""
    return read_model(map_file(path), ops, path.parent)


def read_model(content: FileContent, ops: Mapping[str, OpDef], folder: Path) -> Graph:
    """Give the model's first subgraph, which is the one that a runtime calls."""
    model = unpack_model(content)
    if model["Version"] != SCHEMA_VERSION:
        raise Error(
            f"Its schema has version {model['Version']}, but only {SCHEMA_VERSION} is in use."
        )
    if not model.items("Subgraphs"):
        raise Error("The file holds no graph.")
    if any(entry["Name"] == b"COMPRESSION_METADATA" for entry in model.items("Metadata")):
        raise Error(
            "Its weights are compressed for TFLite Micro (COMPRESSION_METADATA), which qlab does "
            "not read. Load the model from before the compression."
        )
    buffers = [buffer_bytes(buffer, content) for buffer in model.items("Buffers")]
    subgraphs, opcodes = model.items("Subgraphs"), model.items("OperatorCodes")

    @cache
    def read_called(index: int) -> Graph:
        if not 0 < index < len(subgraphs):
            raise Error(f"It calls subgraph {index}, which the file lacks or is running already.")
        return _read_subgraph(subgraphs[index], opcodes, buffers, ops, _refuse_call)

    graph = _read_subgraph(subgraphs[0], opcodes, buffers, ops, read_called)
    called = sum(len(node.attrs["graph"].nodes) for node in graph.nodes if node.op == "call_once")
    current_limits().check("nodes", called, "The number of nodes in all calls of subgraphs")
    graph = with_open_sizes(graph)
    return replace(graph, origin={**graph.origin, "model": model, "content": content})


def _refuse_call(index: int) -> Graph:
    raise Error("A subgraph that sets up variables must not call another.")


def buffer_bytes(buffer: Table, content: FileContent) -> Array | None:
    """Give the bytes of a buffer, unless it is empty."""
    if buffer.is_newer:
        raise Error("A buffer sets a field that is newer than qlab's schema.")
    # A flatbuffer ends at 2 GB, so large models put their constants behind it.
    if buffer["Offset"] > 1:
        if buffer["Offset"] + buffer["Size"] > len(content):
            raise Error("The file is cut off. Copy or download it again.")
        data = np.frombuffer(content, np.uint8, buffer["Size"], buffer["Offset"])
    else:
        data = buffer["Data"]
    return data if data is not None and data.size else None


def _read_subgraph(
    subgraph: Table,
    opcodes: Sequence[Table],
    buffers: Sequence[Array | None],
    ops: Mapping[str, OpDef],
    read_called: Callable[[int], Graph],
) -> Graph:
    tensors = read_tensors(subgraph.items("Tensors"), buffers)
    nodes = []
    for index, operator in enumerate(subgraph.items("Operators")):
        try:
            nodes.append(read_node(index, operator, opcodes, tensors, ops, read_called))
        except Error as problem:
            raise Error(f"Operator {index}: {problem}") from None
    inputs, outputs = (
        tuple(tensor_at(tensors, index).name for index in subgraph.items(field))
        for field in ("Inputs", "Outputs")
    )
    computed = {name for node in nodes for name in node.outputs}
    by_name = {tensor.name: tensor for tensor in tensors}
    by_name |= {name: _without_state(by_name[name]) for name in inputs}
    for name in by_name.keys() - set(inputs):
        settle = _without_doubtful_shape if name in computed else _as_constant_if_empty
        by_name[name] = settle(by_name[name])
    origin = {"tflite": subgraph, "names": tuple(by_name), "ends": (inputs, outputs)}
    return with_implied_biases(Graph(tuple(nodes), by_name, inputs, outputs, origin=origin))


def _without_state(tensor: Tensor) -> Tensor:
    """Each run sets an input anew, so one that the file marks as a variable keeps nothing."""
    if not tensor.is_state or tensor.data is not None:
        return tensor
    return replace(tensor, is_state=False, origin={**tensor.origin, "is_variable": True})


def _without_doubtful_shape(tensor: Tensor) -> Tensor:
    """A file writes a scalar and an unknown shape alike, unless it sets `HasRank`."""
    doubtful = tensor.shape == () and not tensor.origin["tflite"]["HasRank"]
    return replace(tensor, shape=None) if doubtful and tensor.data is None else tensor


def _as_constant_if_empty(tensor: Tensor) -> Tensor:
    """A constant with no values has no bytes, so the file cannot show that it is one."""
    if tensor.data is None and tensor.shape and 0 in tensor.shape and None not in tensor.shape:
        current_limits().check_array(tensor.shape, 1, f"the empty tensor {tensor.name!r}")
        return replace(tensor, data=np.zeros([size or 0 for size in tensor.shape], tensor.dtype))
    return tensor
