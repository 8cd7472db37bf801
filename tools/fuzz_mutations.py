"""Ways to damage a model file: blindly, or field by field so that it still parses."""

import math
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
from qlab_tflite.tables import Table, pack_model, unpack_model

_INTEGERS = (0, 1, -1, 2, 3, -2, 5, 17, 127, 255, 300, 3000, 65536, 10**7, 2**31 - 1, -(2**31))
_LONGS = (*_INTEGERS, 2**40, 2**62, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -1.0, 1e-45, 1e-38, 1e-20, 1e-9, 1e9, 1e20, 3e38, math.inf, -math.inf, math.nan)
_TYPES = ("float16", "float32", "complex64", "bool", "int4", "int8", "uint8", "int16", "int64")
_TEXTS = (b"", b"\xff\xfe", b"a\0b", b"$\\x$<&", b"x" * 3000)
# Damage to these gets past the readers, and so reaches the shape rules, kernels and passes.
_TELLING_FIELDS = re.compile(
    r"Options\.|Tensor\.(Shape|Type|IsVariable|Buffer)$|Quantization|Buffer\.Data|BuiltinCode"
    r"|Operator\.Inputs|Dimension|Vector|Sparsity|AttributeProto\.(i|f|s|ints)$|\.dim$|\.dims"
    r"|_data$|_type$|NodeProto\.input|\.version"
)
_GGUF_NAMES = re.compile(rb"(general|llama|qwen2|tokenizer)\.[a-z_.]+|[\w.]{1,40}\.(weight|bias)")


def damaged(content: bytes, rng: random.Random) -> bytes:
    """Give a file with a few faults."""
    if rng.random() < 0.1:
        return _damage_bytes(content, rng)
    by_suffix = {".gguf": _damage_gguf, ".tflite": _damage_tflite, ".onnx": _damage_onnx}
    damage_field = by_suffix[suffix_of(content)]
    for damage in rng.choices((damage_field, _damage_alike), (2, 1), k=rng.choice((1, 1, 2, 3))):
        content = damage(content, rng) or content
    return content


def suffix_of(content: bytes) -> str:
    """Give the suffix of a model's file."""
    if content.startswith(b"GGUF"):
        return ".gguf"
    return ".tflite" if content[4:8] == b"TFL3" else ".onnx"


def _damage_alike(content: bytes, rng: random.Random) -> bytes | None:
    """Change one size or one type wherever it occurs, so that the tensors still fit each other."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder) / f"model{suffix_of(content)}").write_bytes(content)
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


def _damage_bytes(content: bytes, rng: random.Random) -> bytes:
    place = rng.randrange(len(content) + 1)
    if rng.random() < 0.2:
        return content[:place]
    patch = rng.choice((rng.randbytes(1), rng.randbytes(8), b"\xff" * 4, bytes(4)))
    return content[:place] + patch + content[place + len(patch) :]


def _damage_gguf(content: bytes, rng: random.Random) -> bytes | None:
    """Change a letter of a key or of a tensor's name, or one of the numbers that follow it."""
    if not (names := list(_GGUF_NAMES.finditer(content))):
        return None
    name = rng.choice(names)
    place = name.end() + 4 * rng.choice((0, 1, 1, 1, 2, 3, 4, 5, 6))
    old = int.from_bytes(content[place : place + 4], "little")
    whole = (_other_number(old, rng) % 2**32).to_bytes(4, "little")
    patch = rng.choice((whole, whole, np.float32(rng.choice(_FLOATS)).tobytes()))
    if rng.random() < 0.2:
        place, patch = rng.randrange(*name.span()), bytes([rng.choice(b"01.x\xff")])
    return content[:place] + patch + content[place + len(patch) :]


def _other_number(old: float, rng: random.Random, extremes: tuple[int, ...] = _INTEGERS) -> Any:
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return rng.choice(_FLOATS)
    return rng.choice((old + 1, old - 1, rng.randrange(24), *rng.sample(extremes, 2)))


def _other_list(old: list[Any], rng: random.Random) -> list[Any]:
    """Drop, repeat or shuffle entries."""
    place = rng.randrange(len(old) + 1)
    without, twice = old[:place] + old[place + 1 :], old[: place + 1] + old[place:]
    return rng.choice(([], without, twice, rng.sample(old, len(old)), old + old[-1:] * 70))


def _other_array(old: qlab.Array, rng: random.Random) -> qlab.Array:
    if not old.size:
        return np.ones(rng.randrange(5), old.dtype)
    if old.dtype != np.uint8 and rng.random() < 0.3:
        return old[_other_list(list(range(old.size)), rng)]
    if old.dtype == np.uint8 and old.size % 4 == 0:  # the bytes of a constant
        kinds = ["int32", "int32", "float32", *["int64"] * (old.size % 8 == 0)]
        return _other_array(old.view(rng.choice(kinds)), rng).view(np.uint8)
    new, place = old.copy(), rng.randrange(old.size)
    number = _other_number(old[place].item(), rng, _LONGS if old.itemsize == 8 else _INTEGERS)
    new[place] = np.array(number).astype(old.dtype)
    return new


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
            fields[name] = _other_array(old, rng)
        case tuple():
            fields[name] = tuple(_other_list(list(old), rng))
        case bytes():
            fields[name] = rng.choice(_TEXTS)
        case Table():
            fields[name] = None
        case _ if name.endswith("BuiltinCode"):
            fields.update(BuiltinCode=rng.randrange(160), DeprecatedBuiltinCode=0)
        case _:
            fields[name] = _other_number(old, rng)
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
    names = ["", "nowhere", *(each for node in model.graph.node for each in node.output)]
    names += [each.name for each in (*model.graph.input, *model.graph.initializer)] * 3

    def other(value: Any) -> Any:
        if name == "raw_data":
            return _other_array(np.frombuffer(value, np.uint8), rng).tobytes()
        if isinstance(value, bytes):
            return rng.choice(_TEXTS)
        if isinstance(value, str):
            return rng.choice(sorted(TRANSLATORS) if name == "op_type" else names)
        return _other_number(value, rng, _LONGS)

    try:
        if isinstance(old, int | float | str | bytes):
            setattr(message, name, other(old))
        elif hasattr(old, "ListFields"):
            message.ClearField(name)
        elif hasattr(old, "add") or rng.random() < 0.3:
            entries = _other_list(list(old), rng)
            del old[:]
            old.extend(entries)
        else:
            place = rng.randrange(len(old))
            old[place] = other(old[place])
    except (ValueError, TypeError):  # the value does not fit the field
        return None
    return bytes(model.SerializeToString())
