"""Reading an .onnx file into a graph."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from qlab import Error, FileContent, Graph, Node, OpDef, Tensor
from qlab_onnx.checks import STANDARD_DOMAINS, check_model, messages_in
from qlab_onnx.protos import constant_tensor, declared_tensor, densified, named_type, without
from qlab_onnx.read.deferred_nodes import LATE_OP
from qlab_onnx.read.external_data import load_external_data
from qlab_onnx.read.inline_data import cut_out_weights
from qlab_onnx.read.nodes import MadeConstants, Reading, read_node
from qlab_onnx.read.session_caveats import with_session_caveats
from qlab_onnx.read.shape_process import with_inferred_shapes
from qlab_onnx.source import Original, SourceFile, StoredAs
from qlab_onnx.wiring import names_in, names_read, sort_nodes

_VIEWED_TYPES = ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64")
_DEFAULT_OPSET = 13  # for a file that has no standard op
_LARGEST_SETTING = 1024  # values; no shape depends on what a larger constant holds


def read_model(content: FileContent, ops: Mapping[str, OpDef], folder: Path) -> Graph:
    """Give the model's graph. An input that has a default value becomes a constant."""
    try:
        is_mapped = not isinstance(content, bytes)
        rest, weights = cut_out_weights(memoryview(content)) if is_mapped else (bytes(content), {})
        model = onnx.load_model_from_string(rest)
    except (DecodeError, ValueError, IndexError):
        raise Error("The file is cut off or damaged. Copy or download it again.") from None
    check_model(model)
    versions = (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS)
    opset = next(versions, _DEFAULT_OPSET)
    weights |= load_external_data(model, folder, len(content))
    made = MadeConstants()
    constants = _take_constants(model.graph, weights, made)
    inputs = tuple(info.name for info in model.graph.input if info.name not in constants)
    outputs = tuple(info.name for info in model.graph.output)
    sort_nodes(model.graph, [*inputs, *constants])

    shaped = _with_shapes(model).graph
    declared = (*shaped.value_info, *shaped.output, *shaped.input)
    tensors = {info.name: declared_tensor(info) for info in declared} | constants
    read = names_read(model.graph)
    reading = Reading(opset, ops, tensors, taken=names_in(model.graph), read=read, made=made)
    groups = _read_nodes(model.graph, reading)

    nodes = tuple(node for _, group in groups for node in group)
    used = {*inputs, *outputs, *(name for node in nodes for name in (*node.inputs, *node.outputs))}
    in_use = {name: tensor for name, tensor in tensors.items() if name in used}
    origin = {"onnx": _source_file(model, reading, groups)}
    graph = Graph(nodes, in_use, inputs, outputs, arithmetic="onnxruntime", origin=origin)
    return with_session_caveats(graph)


def _all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [message for message in messages_in(graph) if isinstance(message, onnx.NodeProto)]


def _take_constants(
    graph: onnx.GraphProto, weights: Mapping[int, memoryview], made: MadeConstants
) -> dict[str, Tensor]:
    """Give the initializers, and leave of the large ones only their types and shapes.

    `weights` has the data of some, by their indices.
    """
    stored_as = {}
    for sparse in graph.sparse_initializer:
        graph.initializer.append(dense := densified(sparse))
        stored_as[dense.name] = without(sparse)
        made.add(len(dense.raw_data))
    graph.ClearField("sparse_initializer")
    constants = {}
    for index, each in enumerate(graph.initializer):
        if (raw := weights.get(index)) is not None and not _can_view(each, raw):
            each.raw_data, raw = bytes(raw), None
        constants[each.name] = constant_tensor(each.name, each, raw)
    for name, sparse in stored_as.items():
        constants[name] = StoredAs(sparse, constants[name]).noted()
    for each in graph.initializer:
        if math.prod(each.dims) > _LARGEST_SETTING:
            each.CopyFrom(
                onnx.TensorProto(name=each.name, data_type=each.data_type, dims=each.dims)
            )
    return constants


def _can_view(proto: onnx.TensorProto, raw: memoryview) -> bool:
    """Tell whether a constant is large, and its bytes are just its values as NumPy has them."""
    count, name = math.prod(proto.dims), named_type(proto.data_type)
    is_plain = name in _VIEWED_TYPES and count > _LARGEST_SETTING
    return is_plain and len(raw) == count * np.dtype(name).itemsize


def _with_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Let ONNX declare what it can. Only it knows the ops that stay opaque."""
    try:
        return onnx.load_model_from_string(with_inferred_shapes(model.SerializeToString()))
    except (EOFError, BrokenPipeError):
        raise Error(
            "ONNX's own shape inference crashes or hangs on it. It is most likely damaged."
        ) from None
    except OSError as problem:
        raise Error(f"The process for ONNX's shape inference cannot start: {problem}.") from None


def _read_nodes(
    graph: onnx.GraphProto, reading: Reading
) -> list[tuple[onnx.NodeProto, tuple[Node, ...]]]:
    """Give each node of the file with the nodes that stand for it. A Constant is left out."""
    groups, count = [], 0
    for index, stored in enumerate(graph.node):
        proto = without(stored)  # a copy, which does not keep the whole file in memory
        try:
            made = read_node(proto, reading)
        except Error as problem:
            called = f", named {proto.name[:80]!r}" if proto.name else ""
            raise Error(f"Node {index} ({proto.op_type[:40]!r}{called}): {problem}") from None
        stems = [proto.op_type.lower() if node.op == LATE_OP else node.op[:40] for node in made]
        named = tuple(
            replace(node, name=f"{stem}_{count + place}", alias=proto.name)
            for place, (stem, node) in enumerate(zip(stems, made, strict=True))
        )
        count += len(named)
        groups += [(proto, named)] if named else []
    return groups


def _source_file(
    model: onnx.ModelProto, reading: Reading, groups: list[tuple[onnx.NodeProto, tuple[Node, ...]]]
) -> SourceFile:
    graph, tensors = model.graph, reading.tensors
    outer = {*tensors, *(name for node in graph.node for name in node.output)}
    constants = (t for name, t in tensors.items() if t.data is not None and name in reading.taken)
    bare = without(model, "graph")
    bare.graph.CopyFrom(without(graph, "node", "initializer"))
    return SourceFile(
        bare,
        reading.opset,
        originals=tuple(Original.of(proto, nodes, tensors) for proto, nodes in groups),
        idle=tuple(tensor for tensor in constants if tensor.name not in reading.read),
        tensor_names=frozenset(reading.taken),
        node_names=frozenset(node.name for node in _all_nodes(graph)),
        inner_names=frozenset(reading.taken) - outer,
    )
