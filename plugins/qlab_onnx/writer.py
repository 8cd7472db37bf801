"""Putting an .onnx file together: its opsets, constants, inputs and outputs, around its nodes."""

from collections.abc import Mapping

import onnx
from google.protobuf.message import EncodeError
from onnx import helper

from qlab import Error, Graph, Node, OpDef, Tensor
from qlab_onnx.checks import STANDARD_DOMAINS, schema_of
from qlab_onnx.emitter import Emitter
from qlab_onnx.fusable import fusable
from qlab_onnx.late import LATE_OP
from qlab_onnx.names import EIGHT_BIT
from qlab_onnx.protos import TYPE_NUMBERS, constant_proto
from qlab_onnx.write_codes import write_node

_OPSET, _IR_VERSION = 19, 10
_NEWER_OPSET = 21  # it has Gelu, and is the first that quantizes to 4 and 16 bits


def write_model(graph: Graph, ops: Mapping[str, OpDef]) -> bytes:
    """Give the bytes of the file."""
    if "tflite" in graph.origin and any(t.is_quantized for t in graph.tensors.values()):
        raise Error("ONNX Runtime rounds in other ways than LiteRT, so the integers would change.")
    graph = fusable(graph, ops)
    e, old_opset = Emitter(graph), graph.origin.get("opset", _OPSET)
    opset = _opset(graph, ops, old_opset)
    for node in graph.order:
        try:
            if node.op in ops:
                write_node(e, ops[node.op].complete(node), ops[node.op])
            else:
                e.nodes.append(_opaque(node, old_opset, opset))
        except Error as problem:
            raise Error(f"Node {node}: {problem}") from None

    inputs = [_declaration(graph.tensors[name]) for name in graph.inputs]
    outputs = [_declaration(graph.tensors[name]) for name in graph.outputs]
    model = onnx.ModelProto(producer_name="qlab")
    model.MergeFrom(graph.origin.get("onnx") or onnx.ModelProto())
    model.graph.CopyFrom(
        helper.make_graph(e.nodes, graph.name, inputs, outputs, _constants(e, ops))
    )
    _import_opsets(model, opset)
    model.ir_version = max(model.ir_version, _IR_VERSION)
    try:
        return bytes(model.SerializeToString())
    except (EncodeError, ValueError):
        raise Error("The model is larger than the 2 GB that one .onnx file holds.") from None


def _opset(graph: Graph, ops: Mapping[str, OpDef], old_opset: int) -> int:
    types = {tensor.type_name for tensor in graph.tensors.values() if tensor.is_quantized}
    has_gelu = any(node.op == "gelu" for node in graph.nodes)
    opset = _OPSET if types <= {*EIGHT_BIT, "int32"} and not has_gelu else _NEWER_OPSET
    # A node that is copied as it was may need the opset that it came with.
    copies_nodes = any(node.op not in ops or node.op == LATE_OP for node in graph.nodes)
    return max(opset, old_opset) if copies_nodes else opset


def _constants(e: Emitter, ops: Mapping[str, OpDef]) -> list[onnx.TensorProto]:
    """Give the constants that are read. An opaque node may read some from inside a subgraph."""
    opaque = [node for node in e.graph.nodes if node.op not in ops]
    read = {
        *e.graph.outputs,
        *(name for proto in e.nodes for name in proto.input),
        *(name for node in opaque for name in node.inputs),
    }
    kept = [
        t.origin.get("constant") or constant_proto(t.name, t.data, t.type_name)
        for t in e.graph.tensors.values()
        if t.data is not None and t.name in read
    ]
    return kept + e.constants


def _import_opsets(model: onnx.ModelProto, opset: int) -> None:
    """List just the domains in use, the other ones in the versions that the model had."""
    versions = {each.domain: each.version for each in model.opset_import}
    domains = {node.domain for node in model.graph.node} - {*STANDARD_DOMAINS}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(d, versions.get(d, 1)) for d in sorted(domains))
    model.opset_import.append(helper.make_opsetid("", opset))


def _declaration(tensor: Tensor) -> onnx.ValueInfoProto:
    old = tensor.origin.get("onnx")  # it has the names of symbolic sizes
    if old and (tensor.shape is None or old.type.tensor_type.HasField("shape")):
        info = onnx.ValueInfoProto()
        info.CopyFrom(old)
        info.name = tensor.name
        if tensor.type_name in TYPE_NUMBERS:
            info.type.tensor_type.elem_type = TYPE_NUMBERS[tensor.type_name]
        return info
    if tensor.type_name not in TYPE_NUMBERS or tensor.shape is None:
        raise Error(
            f"The format needs a type and a rank for {tensor.name!r}, which is {tensor.describe()}."
        )
    return helper.make_tensor_value_info(tensor.name, TYPE_NUMBERS[tensor.type_name], tensor.shape)


def _opaque(node: Node, old_opset: int, opset: int) -> onnx.NodeProto:
    if "onnx" not in node.origin:
        raise Error("It is opaque, and did not come from an ONNX file.")
    proto = onnx.NodeProto()
    proto.CopyFrom(node.origin["onnx"])
    proto.input[:] = node.inputs[: len(proto.input)]
    names = iter(node.outputs)
    proto.output[:] = [name and next(names) for name in proto.output]
    then, now = (schema_of(proto.op_type, version) for version in (old_opset, opset))
    if proto.domain in STANDARD_DOMAINS and then and now:
        has_graph = any(attribute.HasField("g") for attribute in proto.attribute)
        has_changed = set(then.attributes) - set(now.attributes) or then.max_input != now.max_input
        if has_changed or (has_graph and opset != old_opset):
            raise Error(f"Its form changed after opset {old_opset}. Upgrade the file to {opset}.")
    return proto
