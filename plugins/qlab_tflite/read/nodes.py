"""Reading the operators of a subgraph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from qlab import ABSENT, Error, Graph, Node, OpDef, Tensor
from qlab_tflite.custom_ops import SHIPPED_WITH_LITERT, decode_known, spelling_of
from qlab_tflite.options import options_of, read_options
from qlab_tflite.read.tensors import tensor_at, unsupported_trait
from qlab_tflite.spellings import BY_CODE, BY_OP
from qlab_tflite.tables import Table, enum_names


def read_node(
    index: int,
    table: Table,
    opcodes: Sequence[Table],
    tensors: Sequence[Tensor],
    ops: Mapping[str, OpDef],
    read_subgraph: Callable[[int], Graph],
) -> Node:
    """Give an operator as a node, named for its op and its place in the file.

    An op that qlab lacks stays opaque. So does one that it has, but not with these options or
    tensors, and then the node says why.
    """
    if not table["OpcodeIndex"] < len(opcodes):
        raise Error(
            f"It refers to op code {table['OpcodeIndex']}, but the file has {len(opcodes)}."
        )
    opcode = opcodes[table["OpcodeIndex"]]
    inputs = [None if i == -1 else tensor_at(tensors, i) for i in table.items("Inputs")]
    outputs = [tensor_at(tensors, i) for i in table.items("Outputs")]
    intermediates = [tensor_at(tensors, i) for i in table.items("Intermediates")]

    (op, attrs), unsupported = _plugins_op(opcode, table, ops) or ("", {}), ""
    if not op:
        try:
            op, attrs = _builtin_op(opcode, table, inputs, outputs, ops)
        except Error as problem:
            op, unsupported = f"tflite:{code_name(opcode)}", str(problem)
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
    return Node(
        f"{op[:40]}_{index}",
        op,
        tuple(tensor.name if tensor else ABSENT for tensor in inputs),
        tuple(tensor.name for tensor in outputs),
        attrs,
        {"tflite": table, "opcode": opcode, "intermediates": tuple(intermediates)},
        unsupported=unsupported,
    )


def is_custom(opcode: Table) -> bool:
    """Tell whether an op is none of the schema's own."""
    return _builtin_name(opcode) == "CUSTOM"


def code_name(opcode: Table) -> str:
    """Give the file's name for an op: "CONV_2D", or a custom op's own."""
    if is_custom(opcode):
        return str((opcode["CustomCode"] or b"custom").decode(errors="replace"))
    return _builtin_name(opcode)


def _builtin_name(opcode: Table) -> str:
    # The first field for the code had 8 bits. Files fill in the old one, the new one, or both.
    number = max(opcode["BuiltinCode"], opcode["DeprecatedBuiltinCode"])
    return enum_names("BuiltinOperator").get(number, f"BUILTIN_{number}")


def _plugins_op(
    opcode: Table, table: Table, ops: Mapping[str, OpDef]
) -> tuple[str, dict[str, Any]] | None:
    """Give the name and the attributes of the op that a plugin spells like this, if one does."""
    code, options = code_name(opcode), table["BuiltinOptions"] or table["BuiltinOptions2"]
    for definition in ops.values():
        may_match = definition.spellings or (definition.name == code and not definition.standard)
        spelling = spelling_of(definition) if may_match else None
        if spelling and spelling.name == code:
            given = options and options.fields
            stated = bytes(table.items("CustomOptions")) if is_custom(opcode) else given
            return definition.name, dict(spelling.decode(stated)) if spelling.decode else {}
    return None


def _builtin_op(
    opcode: Table,
    table: Table,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor],
    ops: Mapping[str, OpDef],
) -> tuple[str, dict[str, Any]]:
    """Give the op's name in qlab and its attributes, or raise with what is not supported."""
    code = code_name(opcode)
    if code in SHIPPED_WITH_LITERT and code in ops:
        try:
            return code, decode_known(ops[code], bytes(table.items("CustomOptions")))
        except Error as problem:
            raise Error(f"its options will not do ({problem})") from None
    if is_custom(opcode) or code not in BY_CODE:
        name = code if is_custom(opcode) else code.lower()
        # An op that stays opaque must not pass for one of qlab's that happens to have its name.
        return f"tflite:{code}" if name in BY_OP or name in ops else name, {}

    builtin, given = BY_CODE[code], table["BuiltinOptions"]
    if table.is_newer or opcode.is_newer or (given and given.is_newer):
        raise Error("it has an option that is newer than qlab's schema")
    for position, tensor in enumerate((*inputs, *outputs)):
        is_dense_weights = (code, position) == ("FULLY_CONNECTED", 1)
        if tensor and (trait := unsupported_trait(tensor, is_dense_weights=is_dense_weights)):
            raise Error(trait)
    options = options_of(builtin, table)
    return builtin.op, read_options(builtin, options, inputs, outputs) if options else {}
