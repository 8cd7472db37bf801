"""Refusing a damaged or oversized file before any work is done on it."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import onnx

from qlab import Error, current_limits

STANDARD_DOMAINS = ("", "ai.onnx")
OLDEST_OPSET = 7  # before it, broadcasting had rules of its own
_FREE_TEXT = ("doc_string", "value")  # qlab only passes these on
_NEWEST_OPSET = 1000  # far beyond today's


def messages_in(root: Any) -> Iterator[Any]:
    """Give a message and all that are nested in it."""
    pending = [root]
    while pending:
        yield (message := pending.pop())
        for field, value in message.ListFields():
            if field.message_type:
                pending.extend([value] if hasattr(value, "ListFields") else value)


def check_model(model: onnx.ModelProto) -> None:
    """Raise unless the model is whole, within the limits, and has names that are text."""
    if not (model.graph.output and model.opset_import):
        raise Error("The file holds no whole graph. It may be cut off.")
    if not all(0 <= each.version <= _NEWEST_OPSET for each in model.opset_import):
        raise Error("The file is damaged: it asks for an opset that does not exist.")
    limits, nodes = current_limits(), 0
    for root in (model.graph, *model.opset_import):
        for message in messages_in(root):
            if isinstance(message, onnx.GraphProto):
                limits.check("nodes", nodes := nodes + len(message.node), "The number of nodes")
            elif isinstance(message, onnx.TensorShapeProto):
                limits.check("rank", len(message.dim), "The number of axes of a tensor")
            elif isinstance(message, onnx.TensorProto | onnx.SparseTensorProto):
                limits.check("rank", len(message.dims), "The number of axes of a constant")
            _check_text(message)


def _check_text(message: Any) -> None:
    """Protobuf gives bytes in place of a string that is no UTF-8."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING and field.name not in _FREE_TEXT:
            for text in [value] if isinstance(value, str | bytes) else value:
                if isinstance(text, bytes):
                    raise Error(f"The file is damaged: the name {text[:40]!r} is no UTF-8 text.")


@cache
def schema_of(kind: str, opset: int) -> onnx.defs.OpSchema | None:
    """Give the specification of a standard op, if the opset has that op."""
    try:
        return onnx.defs.get_schema(kind, opset)
    except onnx.defs.SchemaError:
        return None


def has_an_early_form(kind: str, opset: int) -> bool:
    """Tell whether an op is in a form that it lost by `OLDEST_OPSET`."""
    then, later = schema_of(kind, opset), schema_of(kind, max(opset, OLDEST_OPSET))
    return bool(then and later and then.since_version != later.since_version)


def check_node(node: onnx.NodeProto, opset: int) -> None:
    """Raise unless a standard node has the inputs, outputs and attributes that ONNX specifies."""
    if (schema := schema_of(node.op_type, opset)) is None:
        return
    _check_count("input", node.input, schema.min_input, schema.max_input)
    _check_count("output", node.output, schema.min_output, schema.max_output)
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, specified in schema.attributes.items():
        if specified.required and name not in given:
            raise Error(f"Its attribute {name!r} is missing.")
        specified_type: Any = specified.type
        if name in given and given[name] != int(specified_type):
            wanted = onnx.AttributeProto.AttributeType.Name(int(specified_type))
            raise Error(f"Its attribute {name!r} must have the type {wanted}.")
    # Names with two underscores are set aside for the notes of tools.
    if strays := [n for n in given if n not in schema.attributes and not n.startswith("__")]:
        raise Error(f"The op has no attribute {strays[0]!r} in opset {opset}.")


def _check_count(what: str, names: Any, least: int, most: int) -> None:
    if len(names) < least or not all(names[:least]):
        raise Error(f"An {what} is missing: the op needs {least}.")
    if len(names) > most:
        raise Error(f"It has {len(names)} {what}s, but the op takes at most {most}.")
