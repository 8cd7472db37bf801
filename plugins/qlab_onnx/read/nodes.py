"""Reading one ONNX node: as a constant, a plugin's op, a translation or an opaque node."""

import itertools
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from qlab import Error, Node, OpDef, Tensor, current_limits, infer_node
from qlab_onnx.checks import STANDARD_DOMAINS, check_node, has_an_early_form, schema_of
from qlab_onnx.custom_ops import read_custom
from qlab_onnx.protos import SMALL_FLOATS, attributes, constant_tensor, densified, named_type
from qlab_onnx.read import blocked_weights, contrib
from qlab_onnx.read.branches import read_if
from qlab_onnx.read.deferred_nodes import late_node
from qlab_onnx.read.raw_integers import settle_parameters
from qlab_onnx.read.translation import NotYetKnownError, Translation, UnsupportedError
from qlab_onnx.read.translators import TRANSLATORS, translate
from qlab_onnx.source import StoredAs
from qlab_onnx.wiring import captured_names, names_read

NEWEST_OPSET_READ = 29  # a later one may give an op a meaning that no translator knows of
_OTHER_DOMAINS = {
    **dict.fromkeys((*contrib.TRANSLATORS, *blocked_weights.TRANSLATORS), ("com.microsoft",)),
    "Quant": ("onnx.brevitas", "qonnx.custom_op.general", "finn.custom_op.general"),
}
_CONSTANT_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
# These convert small floats or move them. No kernel computes on them.
_ON_SMALL_FLOATS = """
    Cast CastLike Concat DequantizeLinear Expand Flatten Gather GatherBlockQuantized Identity
    QuantizeLinear Reshape Shape Slice Split Squeeze Transpose Unsqueeze
"""
# These give the same first output whether or not their other outputs are asked for.
_WITH_EXTRA_OUTPUTS = ("Dropout", "LayerNormalization", "MaxPool")


@dataclass
class MadeConstants:
    """Holds the constants that reading makes to the limit on a file.

    A few bytes of a node can stand for a sparse constant, a table or unpacked weights.
    """

    total_bytes: int = 0

    def add(self, size: int) -> None:
        """Count this many more bytes, and raise if that passes the limit."""
        self.total_bytes += size
        what = "The size in bytes of all unpacked constants"
        current_limits().check("file_bytes", self.total_bytes, what)


@dataclass
class Reading:
    """What the nodes of one file share while they are read.

    `taken` are all the tensor names in the file, and `read` those that a node or the user reads.
    `raw` are the integer tensors that a node has taken as plain numbers.
    """

    opset: int
    ops: Mapping[str, OpDef]
    tensors: dict[str, Tensor]
    taken: Collection[str]
    read: Collection[str]
    made: MadeConstants
    raw: set[str] = field(default_factory=set)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def fresh(self) -> str:
        """Give a tensor name that neither the file nor an earlier call has used."""
        return next(name for n in self.numbers if (name := f"t{n}") not in self.taken)


def read_node(proto: onnx.NodeProto, reading: Reading) -> list[Node]:
    """Give the nodes that stand for an ONNX node, as yet unnamed, and add their tensors."""
    kind, attrs, tensors = proto.op_type, attributes(proto), reading.tensors
    inputs, outputs = tuple(proto.input), tuple(filter(None, proto.output))
    if proto.domain in STANDARD_DOMAINS and (kind in TRANSLATORS or kind in ("Constant", "If")):
        check_node(proto, reading.opset)
        if kind == "Constant" and (constant := _constant(proto, attrs)):
            reading.made.add(_bytes_of(constant))
            tensors[constant.name] = constant
            return []
    for name in outputs:
        tensors.setdefault(name, Tensor(name))
    origin, reason = {"onnx": proto, "opset": reading.opset}, ""
    if (proto.domain or kind not in TRANSLATORS) and (
        custom := read_custom(proto.domain, kind, attrs, reading.ops)
    ):
        node = Node("", custom[0], inputs, outputs, custom[1], origin)
        tensors |= infer_node(node, tensors)
        return [node]
    if kind in TRANSLATORS and proto.domain in _OTHER_DOMAINS.get(kind, STANDARD_DOMAINS):
        try:
            nodes = _translated(proto, attrs, reading)
            return [replace(node, origin=origin) for node in nodes]
        except UnsupportedError as problem:
            reason = str(problem)
    if kind == "If" and proto.domain in STANDARD_DOMAINS:
        try:
            node = read_if(proto, attrs, tensors, partial(_read_subgraph, reading))
            return [replace(node, origin=origin)]
        except UnsupportedError as problem:
            reason = str(problem)
    captured = captured_names(proto)
    is_typed = all(tensors[name].dtype is not None for name in outputs)
    declared = {"output_types": [tensors[name].type_name for name in outputs]} if is_typed else {}
    op = f"onnx:{kind}" if kind in reading.ops else kind
    return [Node("", op, (*inputs, *captured), outputs, declared, origin, unsupported=reason)]


def _read_subgraph(outer: Reading, body: onnx.GraphProto, tensors: dict[str, Tensor]) -> list[Node]:
    """Give the nodes of a branch. Raise `UnsupportedError` if one of them would stay opaque."""
    reading, nodes = replace(outer, tensors=tensors, read=names_read(body), raw=set()), []
    for proto in body.node:
        where = f"the {proto.op_type[:40]} in one of its branches"
        try:
            made = read_node(proto, reading)
        except Error as problem:  # a branch that is never taken need not fit the shapes
            raise UnsupportedError(f"{where} is faulty. {str(problem).rstrip('.')}") from None
        for node in made:
            if node.op not in reading.ops:
                raise UnsupportedError(
                    f"{where} is opaque: {node.unsupported or 'qlab has no such op'}"
                )
            nodes.append(replace(node, alias=proto.name))
    return nodes


def _constant(proto: onnx.NodeProto, attrs: Mapping[str, Any]) -> Tensor | None:
    """Give the value of a Constant node, unless it is text."""
    if len(attrs) != 1:
        raise Error(f"It must have one value, but has {len(attrs)}.")
    name, ((form, value),) = proto.output[0], attrs.items()
    if form in _CONSTANT_TYPES:
        tensor = Tensor(name, data=np.array(value, _CONSTANT_TYPES[form]))
    elif form in ("value", "sparse_value"):
        tensor = constant_tensor(name, value if form == "value" else densified(value))
    else:
        return None
    return StoredAs(proto, tensor).noted()


def _translated(proto: onnx.NodeProto, attrs: Mapping[str, Any], reading: Reading) -> list[Node]:
    """Translate a node. If that is refused, all tensors stay as they were."""
    kind, outputs = proto.op_type, tuple(filter(None, proto.output))
    if kind in _WITH_EXTRA_OUTPUTS:
        outputs = (*outputs[:1], *(name for name in outputs[1:] if name in reading.read))
    attrs = {
        name: constant_tensor("", value) if isinstance(value, onnx.TensorProto) else value
        for name, value in attrs.items()
    }

    def attempt() -> Translation:
        draft = ChainMap({}, reading.tensors)
        t = Translation(
            kind,
            tuple(proto.input),
            outputs,
            attrs,
            reading.opset,
            draft,
            reading.fresh,
            reading.raw,
            gaps=tuple(position for position, name in enumerate(proto.output) if not name),
        )
        if has_an_early_form(kind, t.opset):
            raise UnsupportedError(
                f"opset {t.opset} is too old; onnx.version_converter upgrades it"
            )
        _type_what_onnx_cannot(t)
        _check_is_known(t)
        return t

    try:
        translate(t := attempt())
    except NotYetKnownError:
        t = attempt()
        t.nodes = [late_node(t)]
    reading.raw |= settle_parameters(t, reading.ops)
    nodes = [replace(n, attrs=reading.ops[n.op].complete_attrs(n.attrs)) for n in t.nodes]
    for node in nodes:
        _infer_afresh(node, t.tensors)
    assert isinstance(t.tensors, ChainMap)
    new = (each for name, each in t.tensors.maps[0].items() if name not in reading.taken)
    reading.made.add(sum(map(_bytes_of, new)))
    reading.tensors |= t.tensors.maps[0]
    return nodes


def _bytes_of(tensor: Tensor) -> int:
    return 0 if tensor.data is None else tensor.data.nbytes


def _check_is_known(t: Translation) -> None:
    if (schema := schema_of(t.kind, t.opset)) and schema.since_version > NEWEST_OPSET_READ:
        raise UnsupportedError(f"its form of opset {schema.since_version} is newer than qlab")
    for tensor in (t.tensors[name] for name in (*t.inputs, *t.outputs) if name):
        if tensor.type_name in SMALL_FLOATS and t.kind not in _ON_SMALL_FLOATS.split():
            what = tensor.type_name
            raise UnsupportedError(f"{tensor.name!r} is {what}, which qlab only converts and moves")
        if tensor.type_name == "object":
            what = _type_in_file(tensor)
            raise UnsupportedError(f"{tensor.name!r} is {what}, which qlab does not compute with")


def _type_in_file(tensor: Tensor) -> str:
    if stored := tensor.origin.get("constant"):
        number = stored.data_type
    else:
        number = tensor.origin.get("onnx", onnx.ValueInfoProto()).type.tensor_type.elem_type
    if number and number in onnx.TensorProto.DataType.values():
        return str(onnx.TensorProto.DataType.Name(number).lower())
    return "something other than an array of numbers"


def _type_what_onnx_cannot(t: Translation) -> None:
    """ONNX's own inference stops at an op from another domain, and at all that follows one."""
    first = t.tensors.get(t.name(2 if t.kind in ("QLinearConcat", "GatherBlockQuantized") else 0))
    if not (first and t.outputs):
        raise Error("An input or its output is missing.")
    if (output := t.tensors[t.outputs[0]]).dtype is not None:
        return
    if t.kind in _OTHER_DOMAINS:
        t.tensors[output.name] = replace(output, dtype=first.dtype)
    elif t.kind == "Cast":
        t.tensors[output.name] = replace(output, dtype=named_type(t.attrs["to"]))
    elif t.kind in ("QuantizeLinear", "QLinearConv", "QLinearMatMul"):
        zero_point = t.tensors.get(t.name(2 if t.kind == "QuantizeLinear" else 7))
        like = zero_point or Tensor(
            "", named_type(t.attrs.get("output_dtype") or onnx.TensorProto.UINT8)
        )
        t.tensors[output.name] = replace(output, dtype=like.dtype, bits=like.bits)


def _infer_afresh(node: Node, tensors: MutableMapping[str, Tensor]) -> None:
    """Work out a node's outputs. A declared shape may be stale, so it only fills in the gaps."""
    blank = {name: replace(tensors[name], shape=None) for name in node.outputs}
    found = infer_node(node, ChainMap(blank, tensors))
    is_whole = all(each.shape is not None and None not in each.shape for each in found.values())
    tensors.update(found if is_whole else infer_node(node, tensors))
