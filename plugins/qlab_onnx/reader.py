"""Reading an .onnx file into a graph."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from qlab import Error, Graph, Node, OpDef, Tensor, current_limits
from qlab_onnx.checks import STANDARD_DOMAINS, check_model
from qlab_onnx.external_data import load_external_data
from qlab_onnx.late import LATE_OP
from qlab_onnx.protos import constant_tensor, declared_tensor, densified
from qlab_onnx.read_nodes import read_node
from qlab_onnx.settings import LARGEST_SETTING, Settings
from qlab_onnx.shape_process import with_inferred_shapes
from qlab_onnx.wiring import sort_nodes

_OLDEST_OPSET = 7  # before it, broadcasting had rules of its own
_DEFAULT_OPSET = 21  # for a file that has no standard op


def read_model(content: bytes, ops: Mapping[str, OpDef], folder: Path) -> Graph:
    """Give the model's graph. Its symbolic sizes become None."""
    try:
        model = onnx.load_model_from_string(content)
    except (DecodeError, UnicodeDecodeError):
        raise Error("The file is cut off or damaged. Copy or download it again.") from None
    check_model(model)
    versions = (each.version for each in model.opset_import if each.domain in STANDARD_DOMAINS)
    if (opset := next(versions, _DEFAULT_OPSET)) < _OLDEST_OPSET:
        raise Error(f"Its opset {opset} is too old. Upgrade it with onnx.version_converter.")
    load_external_data(model, folder, len(content))

    constants = _take_constants(model.graph)
    inputs = tuple(info.name for info in model.graph.input if info.name not in constants)
    outputs = tuple(info.name for info in model.graph.output)
    sort_nodes(model.graph, [*inputs, *constants])
    model = _with_shapes(model)
    source = model.graph
    declared = (*source.value_info, *source.output, *source.input)
    tensors = {info.name: declared_tensor(info) for info in declared} | constants
    nodes = _read_nodes(source, opset, tensors, ops)

    used = {*inputs, *outputs, *(name for node in nodes for name in (*node.inputs, *node.outputs))}
    tensors = {name: tensor for name, tensor in tensors.items() if name in used}
    model.ClearField("graph")
    origin = {"onnx": model, "opset": opset}
    return Graph(nodes, tensors, inputs, outputs, arithmetic="onnxruntime", origin=origin)


def _take_constants(graph: onnx.GraphProto) -> dict[str, Tensor]:
    """Give the initializers, and leave of the large ones only their types and shapes."""
    unpacked = 0
    for sparse in graph.sparse_initializer:
        graph.initializer.append(dense := densified(sparse))
        unpacked += len(dense.raw_data)
        current_limits().check("file_bytes", unpacked, "The size in bytes of all sparse constants")
    graph.ClearField("sparse_initializer")
    constants = {each.name: constant_tensor(each.name, each) for each in graph.initializer}
    for each in graph.initializer:
        if math.prod(each.dims) > LARGEST_SETTING:
            each.CopyFrom(
                onnx.TensorProto(name=each.name, data_type=each.data_type, dims=each.dims)
            )
    return constants


def _with_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(with_inferred_shapes(model.SerializeToString()))
    except (EOFError, BrokenPipeError):
        raise Error(
            "ONNX's own shape inference crashes or hangs on it. It is most likely damaged."
        ) from None
    except OSError as problem:
        raise Error(f"The process for ONNX's shape inference cannot start: {problem}.") from None


def _read_nodes(
    graph: onnx.GraphProto, opset: int, tensors: dict[str, Tensor], ops: Mapping[str, OpDef]
) -> tuple[Node, ...]:
    taken = {*tensors, *(name for node in graph.node for name in node.output)}
    fresh = (name for name in map("t{}".format, itertools.count()) if name not in taken)
    nodes: list[Node] = []
    settings = Settings(tensors, ops)
    for index, proto in enumerate(graph.node):
        try:
            made = read_node(proto, opset, tensors, fresh, ops, settings)
        except Error as problem:
            raise Error(f"Node {index} ({proto.op_type[:40]!r}): {problem}") from None
        for node in made:
            stem = proto.op_type.lower() if node.op == LATE_OP else node.op[:40]
            nodes.append(replace(node, name=f"{stem}_{len(nodes)}"))
            settings.note(nodes[-1])
    return tuple(nodes)
