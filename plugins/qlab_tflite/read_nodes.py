"""Reading the operators of a subgraph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qlab import ABSENT, Error, Graph, Node, OpDef, Tensor
from qlab_tflite.custom_ops import spelling_of
from qlab_tflite.spellings import BY_CODE, BY_OP, WORDS, Builtin
from qlab_tflite.tables import Table, enum_names


def read_node(
    index: int,
    table: Table,
    opcodes: Sequence[Table],
    tensors: Sequence[Tensor],
    ops: Mapping[str, OpDef],
    read_subgraph: Callable[[int], Graph],
) -> Node:
    """Give an operator as a node, named for its op and its place in the file."""
    if not table["OpcodeIndex"] < len(opcodes):
        raise Error(
            f"It refers to op code {table['OpcodeIndex']}, but the file has {len(opcodes)}."
        )
    opcode = opcodes[table["OpcodeIndex"]]
    inputs = [ABSENT if i == -1 else tensor_at(tensors, i).name for i in table.items("Inputs")]
    outputs = [tensor_at(tensors, i) for i in table.items("Outputs")]
    intermediates = [tensor_at(tensors, i) for i in table.items("Intermediates")]

    op, attrs = _identify(opcode, table, ops)
    if op == "call_once":
        options = table["BuiltinOptions"]
        attrs["graph"] = read_subgraph(options.fields.get("InitSubgraphIndex", 0) if options else 0)
    if op == "lstm" and intermediates and (params := intermediates[-1].quant):
        attrs |= {"hidden_scale": params.scale, "hidden_zero_point": params.zero_point}
    if op not in ops:
        attrs["output_types"] = [tensor.type_name for tensor in outputs]
    else:
        if "to" in ops[op].attrs and outputs:  # the file states this on the tensor
            attrs["to"] = outputs[0].type_name
        attrs = ops[op].complete_attrs(attrs)
    name = f"{op[:40]}_{index}"
    origin = {"tflite": table, "opcode": opcode, "intermediates": tuple(intermediates)}
    return Node(name, op, tuple(inputs), tuple(tensor.name for tensor in outputs), attrs, origin)


def tensor_at(tensors: Sequence[Tensor], index: int) -> Tensor:
    """Give the tensor at an index from the file."""
    if not 0 <= index < len(tensors):
        raise Error(f"It refers to tensor {index}, but there are {len(tensors)}.")
    return tensors[index]


def code_name(opcode: Table) -> str:
    """Give the file's name for an op: "CONV_2D", or a custom op's own."""
    if _builtin_name(opcode) == "CUSTOM":
        return str((opcode["CustomCode"] or b"custom").decode(errors="replace"))
    return _builtin_name(opcode)


def _builtin_name(opcode: Table) -> str:
    # The first field for the code had 8 bits. Files fill in the old one, the new one, or both.
    number = max(opcode["BuiltinCode"], opcode["DeprecatedBuiltinCode"])
    return enum_names("BuiltinOperator").get(number, f"BUILTIN_{number}")


def _identify(opcode: Table, table: Table, ops: Mapping[str, OpDef]) -> tuple[str, dict[str, Any]]:
    """Give the op's name in qlab, and its attributes."""
    code, is_custom = code_name(opcode), _builtin_name(opcode) == "CUSTOM"
    options = table["BuiltinOptions"] or table["BuiltinOptions2"]
    for definition in ops.values():
        may_match = definition.spellings or definition.name == code
        spelling = spelling_of(definition) if may_match else None
        if spelling and spelling.name == code:
            if table["LargeCustomOptionsOffset"] > 1:
                raise Error(
                    "Its options lie outside the flatbuffer, where qlab does not read them."
                )
            given = bytes(table.items("CustomOptions")) if is_custom else options and options.fields
            return definition.name, dict(spelling.decode(given)) if spelling.decode else {}

    builtin = None if is_custom else BY_CODE.get(code)
    if builtin and _is_understood(builtin, options):
        return builtin.op, _read_attrs(builtin, options)
    name = code if is_custom else code.lower()
    # An op that stays opaque must not pass for one of qlab's that happens to have its name.
    return f"tflite:{code}" if builtin or name in BY_OP or name in ops else name, {}


def _is_understood(builtin: Builtin, options: Table | None) -> bool:
    if options is None or options.kind != builtin.options:
        return True
    if options.kind == "L2NormOptions" and options["FusedActivationFunction"]:
        return False  # the schema has room for one, but qlab's op does not
    unusual = ("WeightsFormat", "DiagonalRecurrentTensors")  # weights in other layouts
    return not options.is_newer and not any(map(options.fields.get, unusual))


def _read_attrs(builtin: Builtin, options: Table | None) -> dict[str, Any]:
    if options is None or options.kind != builtin.options:
        return {}
    attrs = {
        attr: _read_option(options, f) if isinstance(f, str) else (options[f[0]], options[f[1]])
        for attr, f in builtin.fields.items()
    }
    return {attr: value for attr, value in attrs.items() if value is not None}


def _read_option(options: Table, name: str) -> Any:
    value = options[name]
    if name not in WORDS:
        return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
    if not 0 <= value < len(WORDS[name]):
        raise Error(f"Its option {name} has the unknown value {value}.")
    return WORDS[name][value]
