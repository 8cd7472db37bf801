"""Reading an .onnx file into a graph."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from qlab import Error, Graph, Node, OpDef, Tensor, infer
from qlab_onnx import read_contrib
from qlab_onnx.custom_ops import read_custom
from qlab_onnx.late import TRANSLATORS, late_node
from qlab_onnx.protos import attributes, constant_tensor, declared_tensor
from qlab_onnx.translation import NotYetKnownError, Translation, UnsupportedError

_OLDEST_OPSET = 7  # before it, broadcasting had rules of its own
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


def read_model(content: bytes, ops: Mapping[str, OpDef], folder: Path) -> Graph:
    """Give the model's graph. Its symbolic sizes become None."""
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise Error("The file is cut off or damaged. Copy or download it again.") from None
    if not (model.graph.output and model.opset_import):
        raise Error("The file holds no whole graph. It may be cut off.")
    opset = next(
        (each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 21
    )
    if opset < _OLDEST_OPSET:
        raise Error(f"Its opset {opset} is too old. Upgrade it with onnx.version_converter.")

    constants = {
        each.name: constant_tensor(each.name, each, folder) for each in model.graph.initializer
    }
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    source = model.graph
    declared = (*source.value_info, *source.output, *source.input)
    tensors = {info.name: declared_tensor(info) for info in declared} | constants
    taken = {*tensors, *(name for node in source.node for name in node.output)}
    fresh = (name for name in map("t{}".format, itertools.count()) if name not in taken)

    nodes: list[Node] = []
    for index, proto in enumerate(source.node):
        try:
            made = _read_node(proto, opset, tensors, fresh, ops, folder)
        except (KeyError, IndexError, ValueError, TypeError, AttributeError, Error) as problem:
            raise Error(f"Node {index} ({proto.op_type}) is malformed: {problem}") from None
        for node in made:
            stem = proto.op_type.lower() if node.op == "late_onnx" else node.op[:40]
            nodes.append(replace(node, name=f"{stem}_{len(nodes)}"))

    inputs = tuple(info.name for info in source.input if info.name not in constants)
    outputs = tuple(info.name for info in source.output)
    used = {*inputs, *outputs, *(name for node in nodes for name in (*node.inputs, *node.outputs))}
    tensors = {name: tensor for name, tensor in tensors.items() if name in used}
    model.ClearField("graph")
    return Graph(
        tuple(nodes),
        tensors,
        inputs,
        outputs,
        arithmetic="onnxruntime",
        origin={"onnx": model, "opset": opset},
    )


def _read_node(
    proto: onnx.NodeProto,
    opset: int,
    tensors: dict[str, Tensor],
    fresh: Iterator[str],
    ops: Mapping[str, OpDef],
    folder: Path,
) -> list[Node]:
    kind, attrs = proto.op_type, attributes(proto)
    inputs, outputs = tuple(proto.input), tuple(filter(None, proto.output))
    if kind == "Constant" and (len(attrs) == 1) and {*attrs} <= {"value", *_CONSTANT_TYPES}:
        ((form, value),), (name,) = attrs.items(), outputs
        is_tensor = form == "value"
        tensors[name] = (
            constant_tensor(name, value, folder)
            if is_tensor
            else Tensor(name, data=np.array(value, _CONSTANT_TYPES[form]))
        )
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
    if usable and kind in TRANSLATORS and proto.domain in _OTHER_DOMAINS.get(kind, ("", "ai.onnx")):
        _type_what_onnx_cannot(kind, inputs, outputs, tensors)
        t = Translation(kind, inputs, outputs, attrs, opset, tensors, fresh.__next__)
        with suppress(UnsupportedError):
            try:
                TRANSLATORS[kind](t)
            except NotYetKnownError:
                t.nodes = [late_node(t)]
            nodes = [
                replace(n, attrs=ops[n.op].complete_attrs(n.attrs), origin={**origin, **n.origin})
                for n in t.nodes
            ]
            if kind not in read_contrib.TRANSLATORS:
                _pass_on(nodes[-1], tensors, ops)
            _infer_from(nodes, tensors)
            return nodes
    # A subgraph may read tensors from around it, which then must not be taken for unused.
    captured = dict.fromkeys(name for name in _names_inside(proto) if name in tensors)
    declared = {"output_types": [tensors[name].type_name for name in outputs]}
    known = all(tensors[name].dtype is not None for name in outputs)
    op = f"onnx:{kind}" if kind in ops else kind
    return [Node("", op, (*inputs, *captured), outputs, declared if known else {}, origin)]


def _type_what_onnx_cannot(
    kind: str, inputs: tuple[str, ...], outputs: tuple[str, ...], tensors: dict[str, Tensor]
) -> None:
    """ONNX's own inference stops at an op from another domain, and at all that follows one."""
    output, first = tensors[outputs[0]], tensors[inputs[2 if kind == "QLinearConcat" else 0]]
    if kind in _OTHER_DOMAINS:
        tensors[output.name] = replace(output, dtype=output.dtype or first.dtype)
    elif output.dtype is None and kind in ("QuantizeLinear", "QLinearConv", "QLinearMatMul"):
        zero_point = inputs[2 if kind == "QuantizeLinear" else 7 :][:1]
        like = tensors[zero_point[0]] if any(zero_point) else Tensor("", np.dtype(np.uint8))
        tensors[output.name] = replace(output, dtype=like.dtype, bits=like.bits)


def _infer_from(nodes: list[Node], tensors: dict[str, Tensor]) -> None:
    """Fill in what ONNX's inference left unknown, since later translations need ranks."""
    written = [name for node in nodes for name in node.outputs]
    if any(tensors[name].shape is None or tensors[name].dtype is None for name in written):
        near = {
            name: tensors[name] for node in nodes for name in (*node.present_inputs, *node.outputs)
        }
        fed = tuple(name for name in near if name not in written and near[name].data is None)
        named = tuple(replace(node, name=str(index)) for index, node in enumerate(nodes))
        tensors.update(infer(Graph(named, near, fed, ())).tensors)


def _pass_on(node: Node, tensors: dict[str, Tensor], ops: Mapping[str, OpDef]) -> None:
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


def _names_inside(proto: onnx.NodeProto) -> Iterator[str]:
    pending = [proto]
    while pending:
        graphs = [g for a in pending.pop().attribute for g in (a.g, *a.graphs)]
        for node in (node for graph in graphs for node in graph.node):
            yield from node.input
            pending.append(node)
