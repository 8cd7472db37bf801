"""Writing a graph as an .onnx file.

An integer convolution or matrix product becomes a QLinear op. Any other op that computes on codes
is written in float, between a DequantizeLinear and a QuantizeLinear.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from qlab import Error, Graph, Node, OpDef, QuantParams, Tensor
from qlab.quant import ACTIVATION_BOUNDS, activation_clamp
from qlab_onnx.protos import TYPE_NUMBERS, constant_proto
from qlab_onnx.write_nodes import EMITTERS, Emitter, oriented, window_attrs

_OPSET, _IR_VERSION = 19, 10
_OPSET_FOR_OTHER_CODES = 21  # the first that quantizes to 4 and 16 bits
_ON_RAW_CODES = ("max_pool2d", "concat", "resize_nearest")  # if the parameters stay the same


def write_model(graph: Graph, ops: Mapping[str, OpDef]) -> bytes:
    """Give the bytes of the file."""
    if "tflite" in graph.origin and any(t.is_quantized for t in graph.tensors.values()):
        raise Error("ONNX Runtime rounds in other ways than LiteRT, so the integers would change.")
    e, old_opset = Emitter(graph), graph.origin.get("opset", _OPSET)
    opaque = [node for node in graph.nodes if node.op not in ops]
    types = {tensor.type_name for tensor in graph.tensors.values() if tensor.is_quantized}
    opset = _OPSET if types <= {"int8", "uint8", "int32"} else _OPSET_FOR_OTHER_CODES
    if opaque or any(node.op == "late_onnx" for node in graph.nodes):
        opset = max(old_opset, opset)
    for node in graph.order:
        try:
            if node.op in ops:
                _write_node(e, ops[node.op].complete(node), ops[node.op])
            else:
                e.nodes.append(_opaque(node, old_opset, opset))
        except Error as problem:
            raise Error(f"Node {node}: {problem}") from None

    read = {
        *graph.outputs,
        *(name for node in e.nodes for name in node.input),
        *(n for node in opaque for n in node.inputs),
    }
    constants = [
        t.origin.get("constant") or constant_proto(t.name, t.data, t.type_name)
        for t in graph.tensors.values()
        if t.data is not None and t.name in read
    ]
    inputs, outputs = (
        [_declaration(graph.tensors[n]) for n in names] for names in (graph.inputs, graph.outputs)
    )
    model = onnx.ModelProto(producer_name="qlab")
    model.MergeFrom(graph.origin.get("onnx") or onnx.ModelProto())
    model.graph.CopyFrom(
        helper.make_graph(e.nodes, graph.name, inputs, outputs, constants + e.constants)
    )
    versions = {each.domain: each.version for each in model.opset_import}
    domains = {node.domain for node in e.nodes} - {"", "ai.onnx"}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(d, versions.get(d, 1)) for d in sorted(domains))
    model.opset_import.append(helper.make_opsetid("", opset))
    model.ir_version = max(model.ir_version, _IR_VERSION)
    return bytes(model.SerializeToString())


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
    if proto.domain in ("", "ai.onnx") and onnx.defs.has(proto.op_type):
        then, now = (onnx.defs.get_schema(proto.op_type, version) for version in (old_opset, opset))
        has_graph = any(attribute.HasField("g") for attribute in proto.attribute)
        if (set(then.attributes) - set(now.attributes) or then.max_input != now.max_input) or (
            has_graph and opset != old_opset
        ):
            raise Error(f"Its form changed after opset {old_opset}. Upgrade the file to {opset}.")
    return proto


def _params(e: Emitter, tensor: Tensor) -> list[str]:
    if tensor.quant is None:
        raise Error(f"{tensor.name!r} has no scale and zero point.")
    return [
        e.constant(tensor.quant.scales(), "float32"),
        e.constant(tensor.quant.zero_points(), tensor.type_name),
    ]


def _axis(params: QuantParams | None) -> dict[str, int]:
    return {} if params is None or params.axis is None else {"axis": params.axis}


def _reals(e: Emitter, tensor: Tensor, name: str | None = None) -> str:
    return e.add(
        "DequantizeLinear",
        [tensor.name, *_params(e, tensor)],
        [name or e.fresh()],
        **_axis(tensor.quant),
    )


def _write_node(e: Emitter, node: Node, definition: OpDef) -> None:
    inputs = [e.graph.tensors.get(name) for name in node.inputs]
    output, activation = (
        e.graph.tensors[node.outputs[0]] if node.outputs else None,
        definition.activation_of(node),
    )
    if output is None or not (node.op in EMITTERS or definition.converts or definition.activation):
        raise Error("qlab cannot write this op as ONNX.")
    same = all(x.quant == output.quant for x in inputs if x and x.is_quantized)
    on_codes = (
        output.is_quantized
        and definition.rounds
        and not (node.op in _ON_RAW_CODES and same and activation == "none")
    )

    if node.op == "dequantize" and (codes := inputs[0]):
        if codes.is_quantized:
            _reals(e, codes, output.name)
        else:
            e.add("Cast", [codes.name], [output.name], to=onnx.TensorProto.FLOAT)
    elif not on_codes or (
        not definition.converts and not any(x and x.is_quantized for x in inputs)
    ):
        _write_plain(e, node, activation, list(node.inputs), list(node.outputs), output.type_name)
    elif not _write_qlinear(e, node, activation, [x for x in inputs if x], output):
        names = [
            _reals(e, x) if x and x.is_quantized else name
            for x, name in zip(inputs, node.inputs, strict=True)
        ]
        result = (
            names[0]
            if definition.converts
            else _write_plain(e, node, activation, names, [e.fresh()], "float32")
        )
        e.add("QuantizeLinear", [result, *_params(e, output)], [output.name], **_axis(output.quant))


def _write_plain(
    e: Emitter, node: Node, activation: str, inputs: list[str], outputs: list[str], type_name: str
) -> str:
    if activation == "none" or (node.op == "relu" and "float" in type_name):
        EMITTERS[node.op](e, node, inputs, outputs)
        return outputs[0]
    if activation not in ACTIVATION_BOUNDS:
        raise Error(f"Its activation {activation} is no clamp.")
    x = inputs[0]
    if node.op != activation:
        EMITTERS[node.op](e, node, inputs, [x := e.fresh()])
    if activation == "relu" and "float" in type_name:
        return e.add("Relu", [x], outputs)
    low, high = ACTIVATION_BOUNDS[activation]
    bounds = [max(low, 0) if type_name.startswith("uint") else low, high][
        : 1 + int(np.isfinite(high))
    ]
    return e.add("Clip", [x, *(e.constant(bound, type_name) for bound in bounds)], outputs)


def _write_qlinear(
    e: Emitter, node: Node, activation: str, inputs: list[Tensor], output: Tensor
) -> bool:
    """Write the node as a QLinear op, if it has such a form."""
    origin = getattr(node.origin.get("onnx"), "op_type", "")
    if origin == "QGemm" and activation == "none":
        operands = [name for tensor in inputs[:2] for name in (tensor.name, *_params(e, tensor))]
        attrs: dict[str, Any] = {
            "domain": "com.microsoft",
            "transB": int(not node.attrs["transposed"]),
        }
        e.add("QGemm", [*operands, node.inputs[2], *_params(e, output)], [output.name], **attrs)
        return True
    was_qlinear = origin == "QLinearAdd"
    kind = {
        "conv2d": "QLinearConv",
        "depthwise_conv2d": "QLinearConv",
        "matmul": "QLinearMatMul",
    }.get(node.op)
    kind = "QLinearAdd" if was_qlinear else kind
    if (
        kind is None
        or output.quant is None
        or any(t.type_name not in ("int8", "uint8") for t in (*inputs[:2], output))
    ):
        return False
    names = [tensor.name for tensor in inputs]
    first, second = oriented(e, node, names) if kind == "QLinearMatMul" else names[:2]
    attrs = (
        window_attrs(e, node)
        if kind == "QLinearConv"
        else {"domain": "com.microsoft"}
        if was_qlinear
        else {}
    )
    clamp = activation_clamp(activation, output.quant, output.type_name, even=True)
    result = output.name if clamp.is_trivial else e.fresh()
    operands = [
        first,
        *_params(e, inputs[0]),
        second,
        *_params(e, inputs[1]),
        *_params(e, output),
        *names[2:],
    ]
    e.add(kind, operands, [result], **attrs)
    if not clamp.is_trivial:
        e.add(
            "Clip",
            [result, *(e.constant(code, output.type_name) for code in (clamp.low, clamp.high))],
            [output.name],
        )
    return True
