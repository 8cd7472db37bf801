"""Ways to damage a .tflite or an .onnx file field by field, so that it still parses."""

import random
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import qlab
from fuzzing.values import LONGS, TEXTS, other_array, other_list, other_number, other_shape
from qlab_tflite.tables import Table, pack_model, unpack_model

_TYPES = ("float16", "float32", "complex64", "bool", "int4", "int8", "uint8", "int16", "int64")
# Damage to these gets past the readers, and so reaches the shape rules, kernels and passes.
_TELLING_FIELDS = re.compile(
    r"Options\.|Tensor\.(Shape|Type|IsVariable|Buffer)$|Quantization|Buffer\.Data|BuiltinCode"
    r"|Operator\.Inputs|Dimension|Vector|Sparsity|AttributeProto\.(i|f|s|ints)$|\.dim$|\.dims"
    r"|_data$|_type$|NodeProto\.(input|output|attribute)|\.version|Entry"
)


def damaged_tflite(content: bytes, rng: random.Random) -> bytes:
    """Give a .tflite file with one more fault."""
    alike = rng.random() < 0.3
    return (
        _damage_alike(content, ".tflite", rng) if alike else _damage_tflite(content, rng)
    ) or content


def damaged_onnx(content: bytes, rng: random.Random) -> bytes:
    """Give an .onnx file with one more fault."""
    alike = rng.random() < 0.25
    return (
        _damage_alike(content, ".onnx", rng) if alike else _damage_onnx(content, rng)
    ) or content


def _damage_alike(content: bytes, suffix: str, rng: random.Random) -> bytes | None:
    """Change one size or one type wherever it occurs, so that the tensors still fit each other."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder) / f"model{suffix}").write_bytes(content)
        with suppress(qlab.Error, IndexError, ValueError, TypeError, OverflowError, MemoryError):
            graph = qlab.load(path)
            sample = rng.choice(list(graph.tensors.values()))
            if sample.shape and rng.random() < 0.5:
                change = partial(_resized, rng.choice(sample.shape), rng.randrange(2))
            else:
                change = partial(_retyped, sample.type_name, rng.choice(_TYPES))
            tensors = {name: change(tensor) for name, tensor in graph.tensors.items()}
            qlab.save(replace(graph, tensors=tensors), path)
        return path.read_bytes()


def _resized(old: int | None, new: int, tensor: qlab.Tensor) -> qlab.Tensor:
    shape: Any = tensor.shape and [new if size == old else size for size in tensor.shape]
    data = None if tensor.data is None else np.resize(tensor.data, shape)
    return replace(tensor, shape=shape, data=data, origin={})


def _retyped(old: str, new: Any, tensor: qlab.Tensor) -> qlab.Tensor:
    return replace(tensor, dtype=new, bits=None) if tensor.type_name == old else tensor


def _damage_tflite(content: bytes, rng: random.Random) -> bytes | None:
    try:
        model = unpack_model(content)
    except qlab.Error:
        return None
    # A union's type and its table must agree, or the file cannot be written.
    parts = [
        (f"{table.kind}.{name}", (table.fields, name))
        for table in _tables_in(model)
        for name, old in table.fields.items()
        if old is not None and not _is_tag(table, name)
    ]
    fields, name = _pick(parts, rng)
    match old := fields[name]:
        case np.ndarray():
            fields[name] = other_array(old, rng)
        case tuple():
            fields[name] = tuple(other_list(list(old), rng))
        case bytes():
            fields[name] = rng.choice(TEXTS)
        case Table():
            fields[name] = None
        case _ if name.endswith("BuiltinCode"):
            fields.update(BuiltinCode=rng.randrange(160), DeprecatedBuiltinCode=0)
        case _:
            fields[name] = other_number(old, rng)
    try:
        return pack_model(model)
    except (TypeError, OverflowError, qlab.Error):  # a number or an earlier fault does not fit
        return None


def _is_tag(table: Table, name: str) -> bool:
    return name.endswith("Type") and name.removesuffix("Type") in table.fields


def _tables_in(table: Table) -> Iterator[Table]:
    yield table
    for value in table.fields.values():
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, Table):
                yield from _tables_in(each)


def _pick(parts: list[tuple[str, Any]], rng: random.Random) -> Any:
    """Choose the kind of field first, so that rare kinds get their turn."""
    kinds = sorted({kind for kind, _ in parts})
    (wanted,) = rng.choices(kinds, [12 if _TELLING_FIELDS.search(kind) else 1 for kind in kinds])
    return rng.choice([part for kind, part in parts if kind == wanted])


def _damage_onnx(content: bytes, rng: random.Random) -> bytes | None:
    import onnx
    from google.protobuf.message import DecodeError

    from qlab_onnx.checks import messages_in
    from qlab_onnx.read.translators import TRANSLATORS

    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        return None
    parts = [
        (field.full_name, (message, field.name, old))
        for message in messages_in(model)
        for field, old in message.ListFields()
    ]
    if not parts:
        return None
    message, name, old = _pick(parts, rng)
    nodes = [each for each in messages_in(model) if isinstance(each, onnx.NodeProto)]
    if nodes and rng.random() < 0.15:
        _add_attribute(rng.choice(nodes), rng)
        return bytes(model.SerializeToString())
    names = ["", "nowhere", *(each for node in nodes for each in node.output)]
    names += [each.name for each in (*model.graph.input, *model.graph.initializer)] * 3

    def other(value: Any) -> Any:
        if name == "raw_data":
            return other_array(np.frombuffer(value, np.uint8), rng).tobytes()
        if isinstance(value, bytes):
            letters = other_list(list(value), rng)  # for an Einsum's equation
            return rng.choice((rng.choice(TEXTS), bytes(letters)))
        if name == "value" and isinstance(value, str):  # where external data lies
            return rng.choice((str(rng.choice(LONGS)), "", ".", "a\0b", "x" * 3000, "model.onnx"))
        if isinstance(value, str):
            return rng.choice(sorted(TRANSLATORS) if name == "op_type" else names)
        return other_number(value, rng, LONGS)

    try:
        if name in ("data_type", "elem_type"):
            setattr(message, name, rng.randrange(30))
        elif isinstance(old, int | float | str | bytes):
            setattr(message, name, other(old))
        elif hasattr(old, "ListFields"):
            message.ClearField(name)
        elif name == "dims" and rng.random() < 0.6:
            old[:] = other_shape(list(old), rng)
        elif hasattr(old, "add") or rng.random() < 0.3:
            entries = other_list(list(old), rng)
            del old[:]
            old.extend(entries)
        else:
            place = rng.randrange(len(old))
            old[place] = other(old[place])
    except (ValueError, TypeError):  # the value does not fit the field
        return None
    return bytes(model.SerializeToString())


def _add_attribute(node: Any, rng: random.Random) -> None:
    """Set a number that the op has in some opset, and that the node leaves at its default."""
    import onnx

    kinds = {onnx.AttributeProto.INT: 1, onnx.AttributeProto.FLOAT: 1.0}
    if onnx.defs.has(node.op_type):
        specified = onnx.defs.get_schema(node.op_type).attributes
        names = sorted(set(specified) - {each.name for each in node.attribute})
        if names := [name for name in names if int(specified[name].type) in kinds]:
            usual = kinds[int(specified[name := rng.choice(names)].type)]
            value = rng.choice((usual, other_number(usual, rng, LONGS)))
            node.attribute.append(onnx.helper.make_attribute(name, value))
