"""Writing the operators of a subgraph."""

from collections.abc import Mapping

import numpy as np

from qlab import Error, Graph, Node, OpDef
from qlab_tflite.custom_ops import SHIPPED_WITH_LITERT, decode_known, spelling_of
from qlab_tflite.options import Tensors, options_of, read_options, write_options, zeros
from qlab_tflite.read.nodes import code_name
from qlab_tflite.spellings import BY_OP, Builtin
from qlab_tflite.tables import Table, enum_value
from qlab_tflite.write.tensors import stays_sparse
from qlab_tflite.write.versions import first_release, needed_version

_LAST_SMALL_CODE = 127  # the older field has 8 bits, and this value says "see the newer one"


def write_node(node: Node, graph: Graph, ops: Mapping[str, OpDef]) -> tuple[Table, Table]:
    """Give a node's op code, and its operator with the options but not yet the tensors."""
    definition = ops.get(node.op)
    spelling = spelling_of(definition) if definition else None
    builtin = None if spelling else BY_OP.get(node.op)
    opcode, operator = node.origin.get("opcode"), node.origin.get("tflite")
    if definition is None and opcode:
        code = code_name(opcode)
    elif spelling or builtin:
        code = spelling.name if spelling else BY_OP[node.op].code
    elif definition is None and not node.origin and set(node.attrs) <= {"output_types"}:
        code = node.op
    else:
        raise Error("The format has no such op.")
    if definition and builtin:
        _check_nothing_is_lost(definition, builtin, node)
    if not (opcode and operator and code_name(opcode) == code):
        opcode, operator = _opcode(code), Table("Operator", {})

    if code == "DISPATCH_OP":
        raise Error("It points to compiled code at a fixed place in the file, which would move.")
    if definition and builtin:
        return _write_builtin(builtin, definition, node, graph, opcode, operator)
    options = operator.fields.get("BuiltinOptions") or operator.fields.get("BuiltinOptions2")
    if code in SHIPPED_WITH_LITERT and definition and definition.standard:
        stored = (
            bytes(operator.items("CustomOptions")) if "CustomOptions" in operator.fields else b""
        )
        if stored and decode_known(definition, stored) == definition.complete_attrs(node.attrs):
            return opcode, operator  # with the options that qlab passes over
    if definition and spelling and spelling.encode:
        encoded = spelling.encode(definition.complete_attrs(node.attrs))
        if isinstance(encoded, bytes):
            return opcode, operator.changed(CustomOptions=np.frombuffer(encoded, np.uint8))
        if options is None:
            raise Error("Its Spelling gives builtin options, but it was not read with any.")
        union = "BuiltinOptions" if operator["BuiltinOptions"] else "BuiltinOptions2"
        return opcode, operator.changed(**{union: options.changed(**encoded)})
    return opcode, operator


def _write_builtin(
    builtin: Builtin, definition: OpDef, node: Node, graph: Graph, opcode: Table, operator: Table
) -> tuple[Table, Table]:
    """Put a node's attributes into its operator, and the version that it needs into its code."""
    inputs = [graph.tensors.get(name) for name in node.inputs]
    outputs = [graph.tensors[name] for name in node.outputs]
    node, options = definition.complete(node), options_of(builtin, operator)
    if node.op == "densify" and not (inputs[0] and stays_sparse(inputs[0])):
        raise Error("Its input is no longer sparse. Remove it with the pass fold-constants.")
    if options:
        old = options if operator.fields else Table(options.kind, {})
        options = write_options(builtin, node, old, inputs, outputs)
        if node.op == "call_once" or not _says_the_same(options, old):
            _check_litert_follows(builtin, node, options, inputs, outputs)
            kind = enum_value("BuiltinOptions", options.kind)
            operator = operator.changed(BuiltinOptionsType=kind, BuiltinOptions=options)

    # A version that is newer than qlab's table may stand for something that qlab cannot see.
    if first_release(builtin.code, opcode["Version"]) or opcode["Version"] <= 1:
        opcode = opcode.changed(
            Version=needed_version(builtin.code, node, options, inputs, outputs)
        )
    return opcode, operator


def _check_litert_follows(
    builtin: Builtin, node: Node, options: Table, inputs: Tensors, outputs: Tensors
) -> None:
    """Raise for new options that the format can hold, but that LiteRT refuses or ignores."""
    activation = node.attrs.get("activation", "none")
    if activation in ("tanh", "sign_bit") or (activation != "none" and node.op == "concat"):
        raise Error(f"LiteRT does not apply {activation} here. Make it a node of its own.")
    try:
        read_options(builtin, zeros(options.kind).changed(**options.fields), inputs, outputs)
    except Error as problem:
        raise Error(f"LiteRT would not run it as qlab does, because {problem}.") from None


def _says_the_same(new: Table, old: Table) -> bool:
    """If so, the operator stays as it was read, even with no table at all."""

    def plain(value: object) -> object:
        return (value.tolist() if isinstance(value, np.ndarray) else value) or 0

    return bool(old.fields) and all(plain(new[name]) == plain(old[name]) for name in new.fields)


def _check_nothing_is_lost(definition: OpDef, builtin: Builtin, node: Node) -> None:
    """An attribute that the format has no option for must have its default."""
    stated_elsewhere = ("to", "graph", "hidden_scale", "hidden_zero_point")
    for name, value in definition.complete_attrs(node.attrs).items():
        if (
            name not in (*builtin.fields, *stated_elsewhere)
            and value != definition.attrs[name].default
        ):
            raise Error(f"The format cannot say {name}={value!r}.")


def _opcode(code: str) -> Table:
    number = enum_value("BuiltinOperator", code)
    custom = code.encode() if number is None else None
    number = enum_value("BuiltinOperator", "CUSTOM") if custom else number
    fields = {
        "BuiltinCode": number,
        "DeprecatedBuiltinCode": min(number or 0, _LAST_SMALL_CODE),
        "CustomCode": custom,
        "Version": 1,
    }
    return Table("OperatorCode", fields)
