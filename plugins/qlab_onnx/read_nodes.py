"""Reading one ONNX node: as a constant, a plugin's op, a translation or an opaque node."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from qlab import Error, Graph, Node, OpDef, Tensor, infer
from qlab_onnx import read_contrib
from qlab_onnx.checks import STANDARD_DOMAINS, check_node
from qlab_onnx.custom_ops import read_custom
from qlab_onnx.late import TRANSLATORS, late_node, translate
from qlab_onnx.protos import attributes, constant_tensor, named_type
from qlab_onnx.settings import Settings
from qlab_onnx.translation import NotYetKnownError, Translation, UnsupportedError
from qlab_onnx.wiring import captured_names

_OTHER_DOMAINS = {
    **dict.fromkeys(read_contrib.TRANSLATORS, ("com.microsoft",)),
    "Quant": ("onnx.brevitas", "qonnx.custom_op.general", "finn.custom_op.general"),
}
_CONSTANT_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def read_node(
    proto: onnx.NodeProto,
    opset: int,
    tensors: dict[str, Tensor],
    fresh: Iterator[str],
    ops: Mapping[str, OpDef],
    settings: Settings,
) -> list[Node]:
    """Give the nodes that stand for an ONNX node, as yet unnamed, and add their `tensors`."""
    kind, attrs = proto.op_type, attributes(proto)
    inputs, outputs = tuple(proto.input), tuple(filter(None, proto.output))
    if proto.domain in STANDARD_DOMAINS and (kind in TRANSLATORS or kind == "Constant"):
        check_node(proto, opset)
        if kind == "Constant" and (constant := _constant(outputs[0], attrs)):
            tensors[constant.name] = constant
            return []
    for name in outputs:
        tensors.setdefault(name, Tensor(name))
    origin = {"onnx": proto}

    if (proto.domain or kind not in TRANSLATORS) and (
        custom := read_custom(proto.domain, kind, attrs, ops)
    ):
        node = Node("", custom[0], inputs, outputs, custom[1], origin)
        _infer_from([node], tensors)
        return [node]
    usable = all(tensors[name].type_name != "object" for name in (*inputs, *outputs) if name)
    if (
        usable
        and kind in TRANSLATORS
        and proto.domain in _OTHER_DOMAINS.get(kind, STANDARD_DOMAINS)
    ):
        with suppress(UnsupportedError):
            t = Translation(
                kind, inputs, outputs, attrs, opset, tensors, fresh.__next__, settings.value
            )
            return _translated(t, origin, ops)
    captured = captured_names(proto, tensors)
    declared = {"output_types": [tensors[name].type_name for name in outputs]}
    known = all(tensors[name].dtype is not None for name in outputs)
    op = f"onnx:{kind}" if kind in ops else kind
    return [Node("", op, (*inputs, *captured), outputs, declared if known else {}, origin)]


def _constant(name: str, attrs: Mapping[str, Any]) -> Tensor | None:
    """Give the value of a Constant node, unless it is text or sparse."""
    if len(attrs) != 1:
        raise Error(f"It must have one value, but has {len(attrs)}.")
    ((form, value),) = attrs.items()
    if form in _CONSTANT_TYPES:
        return Tensor(name, data=np.array(value, _CONSTANT_TYPES[form]))
    return constant_tensor(name, value) if form == "value" else None


def _translated(t: Translation, origin: Mapping[str, Any], ops: Mapping[str, OpDef]) -> list[Node]:
    _type_what_onnx_cannot(t)
    try:
        translate(t)
    except NotYetKnownError:
        t.nodes = [late_node(t)]
    nodes = [
        replace(
            node, attrs=ops[node.op].complete_attrs(node.attrs), origin={**origin, **node.origin}
        )
        for node in t.nodes
    ]
    if t.kind not in read_contrib.TRANSLATORS:
        _pass_on(nodes[-1], t.tensors, ops)
    _infer_from(nodes, t.tensors)
    return nodes


def _type_what_onnx_cannot(t: Translation) -> None:
    """ONNX's own inference stops at an op from another domain, and at all that follows one."""
    first = t.tensors.get(t.name(2 if t.kind == "QLinearConcat" else 0))
    if not (first and t.outputs):
        raise Error("An input or its output is missing.")
    if (output := t.tensors[t.outputs[0]]).dtype is not None:
        return
    if t.kind in _OTHER_DOMAINS:
        t.tensors[output.name] = replace(output, dtype=first.dtype)
    elif t.kind in ("QuantizeLinear", "QLinearConv", "QLinearMatMul"):
        zero_point = t.tensors.get(t.name(2 if t.kind == "QuantizeLinear" else 7))
        like = zero_point or Tensor(
            "", named_type(t.attrs.get("output_dtype") or onnx.TensorProto.UINT8)
        )
        t.tensors[output.name] = replace(output, dtype=like.dtype, bits=like.bits)


def _infer_from(nodes: list[Node], tensors: MutableMapping[str, Tensor]) -> None:
    """Fill in what ONNX's inference left unknown, since later translations need ranks."""
    written = [name for node in nodes for name in node.outputs]
    if any(
        tensors[n].dtype is None or None in (tensors[n].shape or (1, None))[1:] for n in written
    ):
        near = {
            name: tensors[name] for node in nodes for name in (*node.present_inputs, *node.outputs)
        }
        fed = tuple(name for name in near if name not in written and near[name].data is None)
        named = tuple(replace(node, name=str(index)) for index, node in enumerate(nodes))
        tensors.update(infer(Graph(named, near, fed, ())).tensors)


def _pass_on(node: Node, tensors: MutableMapping[str, Tensor], ops: Mapping[str, OpDef]) -> None:
    """Let codes that are only moved keep their type and parameters."""
    definition = ops[node.op]
    if definition.keeps_quantization and not definition.rescales:
        sources = [tensors[node.inputs[i]] for i in definition.positions(node, "data")]
        # A raw constant, such as the bound of a clip, is counted in the codes that it meets.
        params, *others = {x.quant for x in sources if x.quant or x.data is None} or {None}
        shared = params if params and not (others or params.per_channel) else None
        for name in node.outputs:
            dtype = sources[0].dtype if tensors[name].dtype is None else tensors[name].dtype
            tensors[name] = replace(tensors[name], dtype=dtype, quant=shared)
