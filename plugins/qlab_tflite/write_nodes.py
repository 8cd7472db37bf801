"""Writing the operators of a subgraph."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab import Error, Graph, Node, OpDef
from qlab_tflite.custom_ops import spelling_of
from qlab_tflite.read_nodes import code_name
from qlab_tflite.spellings import BY_OP, WORDS, Builtin
from qlab_tflite.tables import Table, enum_value
from qlab_tflite.write_tensors import int32s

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

    options = operator.fields.get("BuiltinOptions") or operator.fields.get("BuiltinOptions2")
    is_outside = operator.fields.get("LargeCustomOptionsOffset", 0) > 1
    if operator.is_newer or (options and options.is_newer) or is_outside:
        raise Error("Its options are newer than the schema that qlab has, so they would be lost.")

    if definition and builtin and builtin.options:
        if not (options and options.kind == builtin.options):
            options = Table(builtin.options, {})
        fields = _option_fields(builtin, definition.complete(node), graph)
        kind = enum_value("BuiltinOptions", builtin.options)
        return opcode, operator.changed(
            BuiltinOptionsType=kind, BuiltinOptions=options.changed(**fields)
        )
    if definition and spelling and spelling.encode:
        encoded = spelling.encode(definition.complete_attrs(node.attrs))
        if isinstance(encoded, bytes):
            return opcode, operator.changed(CustomOptions=np.frombuffer(encoded, np.uint8))
        if options is None:
            raise Error("Its Spelling gives builtin options, but it was not read with any.")
        return opcode, operator.changed(BuiltinOptions=options.changed(**encoded))
    return opcode, operator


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
        "Version": 2 if code == "BROADCAST_TO" else 1,  # it never had a version 1
    }
    return Table("OperatorCode", fields)


def _option_fields(builtin: Builtin, node: Node, graph: Graph) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for attr, name in builtin.fields.items():
        if isinstance(name, str):
            fields[name] = _option(name, node.attrs[attr])
        else:
            fields |= zip(name, node.attrs[attr], strict=True)
    # These options repeat what the tensors say.
    if node.op == "pack":
        fields["ValuesCount"] = len(node.inputs)
    if node.op == "depthwise_conv2d":
        x, weights = (graph.tensors[name].shape for name in node.inputs[:2])
        if x and weights and x[-1] and weights[-1]:
            fields["DepthMultiplier"] = weights[-1] // x[-1]
    return fields


def _option(name: str, value: Any) -> Any:
    if name in WORDS:
        if value not in WORDS[name]:
            raise Error(f"The format's option {name} cannot be {value!r}.")
        return WORDS[name].index(value)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return int32s(value) if isinstance(value, tuple) else value
