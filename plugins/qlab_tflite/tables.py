"""A flatbuffer as plain Python values, and back.

The `tflite` package has one generated class per table of the schema. Its names are regular enough
that one function can read any table and one can write it, with no code per table.
"""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import flatbuffers
import numpy as np

from qlab import Error, FileContent, current_limits
from qlab_tflite.newer_fields import NEWER_FIELDS, NEWER_NAMES, read_slot

SCHEMA_VERSION = 3

# Which enumeration names the tables that each union field can hold.
_UNIONS = {
    "BuiltinOptions": "BuiltinOptions",
    "BuiltinOptions2": "BuiltinOptions2",
    "Details": "QuantizationDetails",
    "ArraySegments": "SparseIndexVector",
    "ArrayIndices": "SparseIndexVector",
}
_DATA_ALIGNMENT = 16
_SMALLEST_TABLE = 4  # bytes: an offset to an empty one, which converters do share
_MOST_SHARING = 16  # how often a file may use each of its bytes, on average
_BUILTIN_CODE_OFFSET = 10  # in the vtable of an OperatorCode


@dataclass(frozen=True)
class Table:
    """A table's kind and its fields, both named as in the `tflite` package.

    A field is a number, bytes, an array, a table, a tuple of tables, or None if it is absent.
    `is_newer` marks a table that holds more than qlab's schema knows of.
    """

    kind: str
    fields: Mapping[str, Any]
    is_newer: bool = False

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    def changed(self, **fields: Any) -> "Table":
        """Give a copy with other values in some fields."""
        return replace(self, fields={**self.fields, **fields})

    def items(self, name: str) -> tuple[Any, ...]:
        """Give a vector as a tuple, which is empty if the vector is absent."""
        vector = self.fields[name]
        if vector is None:
            return ()
        return vector if isinstance(vector, tuple) else tuple(vector.tolist())


@cache
def enum_names(enum: str) -> dict[int, str]:
    """Give the names of one of the schema's enumerations, by value."""
    members = vars(getattr(import_module(f"tflite.{enum}"), enum))
    names = {value: name for name, value in members.items() if not name.startswith("_")}
    return names | NEWER_NAMES.get(enum, {})


def enum_value(enum: str, name: str) -> int | None:
    """Give the number that a name has in one of the schema's enumerations."""
    return next((value for value, known in enum_names(enum).items() if known == name), None)


@cache
def _schema(kind: str) -> tuple[Any, tuple[str, ...], int]:
    """Give a table's reader class, its field names, and its number of slots, in the package."""
    if find_spec(f"tflite.{kind}") is None:
        return None, (), 0
    module = import_module(f"tflite.{kind}")
    names = [m[1] for name in vars(module) if (m := re.fullmatch(f"{kind}Add(.+)", name))]
    builder = flatbuffers.Builder()
    getattr(module, f"{kind}Start")(builder)  # retired fields have a slot, but no name
    return getattr(module, kind), tuple(names), len(builder.current_vtable)


@cache
def _newer_slots(kind: str) -> dict[str, int]:
    """Give the slot of each of a table's fields that the package lacks."""
    _, names, slots = _schema(kind)
    newer = [name for name in NEWER_FIELDS.get(kind, ()) if name not in names]
    return {name: slot for slot, name in enumerate(newer, start=slots)}


def field_names(kind: str) -> tuple[str, ...]:
    """Give the names of a table's fields."""
    return (*_schema(kind)[1], *_newer_slots(kind))


def unpack_model(content: FileContent) -> Table:
    """Read a whole .tflite file. Arrays are views of `content`."""
    try:
        return _Unpacker(content).table("Model", _schema("Model")[0].GetRootAs(content, 0)._tab)
    except (struct.error, ValueError, TypeError, IndexError, OverflowError):
        raise Error("The file is cut off or damaged. Copy or download it again.") from None


def pack_model(model: Table) -> bytes:
    """Write a whole .tflite file. A field that a table leaves out has its default."""
    builder = flatbuffers.Builder()
    try:
        builder.Finish(_pack(builder, model, {}), b"TFL3")
    except flatbuffers.builder.BuilderSizeError:
        raise Error("The model is larger than the 2 GB that a flatbuffer holds.") from None
    return bytes(builder.Output())


def _pack(builder: flatbuffers.Builder, value: Any, zeros: dict[int, int]) -> Any:
    """Write what lies outside a table and give its offset, or give a number as it is.

    Each channel of a weight or bias has a zero point of 8 bytes that is 0, which adds up to a
    twentieth of a small model. So `zeros` has the offset of one such vector for each length.
    """
    if isinstance(value, bytes):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        if value.dtype == np.int64 and not value.any():
            if value.size not in zeros:
                zeros[value.size] = builder.CreateNumpyVector(value)
            return zeros[value.size]
        if value.dtype == np.uint8:  # a constant's bytes, which runtimes read in place
            builder.Prep(_DATA_ALIGNMENT, value.nbytes)
        return builder.CreateNumpyVector(value)
    if isinstance(value, tuple):
        offsets = [_pack(builder, table, zeros) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if not isinstance(value, Table):
        return value
    if value.is_newer:
        raise Error(
            f"A table of the kind {value.kind} is newer than the schema that qlab has, "
            "so a part of it would be lost."
        )
    packed = {name: _pack(builder, x, zeros) for name, x in value.fields.items() if x is not None}
    newer = _newer_slots(value.kind)
    builder.StartObject(_schema(value.kind)[2] + len(newer))
    for name, field in packed.items():
        if name not in newer:
            getattr(import_module(f"tflite.{value.kind}"), f"{value.kind}Add{name}")(builder, field)
        elif NEWER_FIELDS[value.kind][name]:
            builder.PrependUOffsetTRelativeSlot(newer[name], field, 0)
        else:
            builder.PrependInt32Slot(newer[name], field, 0)
    return builder.EndObject()


class _Unpacker:
    """Many offsets may lead to one table or vector, so a small file can unfold without end.

    Sound files share little. Unpacking stops once it has met far more than the file has room for.
    """

    def __init__(self, content: FileContent) -> None:
        self._content = content
        self._room = _MOST_SHARING * len(content)
        self._operators = 0

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Error("The file is damaged: it refers to more tables and lists than it can hold.")

    def table(self, kind: str, place: Any) -> Table:
        """Read the table at `place`, which is a `flatbuffers.table.Table`."""
        self._spend(_MOST_SHARING * _SMALLEST_TABLE)
        reader_class, names, slots = _schema(kind)
        fields = {}
        if names:
            reader = reader_class()
            reader.Init(place.Bytes, place.Pos)
            fields = {name: self._field(reader, name) for name in names}
        for name, slot in _newer_slots(kind).items():
            fields[name] = read_slot(place, slot, NEWER_FIELDS[kind][name])
            self._spend(getattr(fields[name], "nbytes", 0))
        if fields.get("LargeCustomOptionsOffset", 0) > 1:
            fields |= self._options_from_outside(fields)
        unknown_union = any(
            name in _UNIONS and fields[f"{name}Type"] and fields[name] is None for name in names
        )
        has_more = _uses_slots_from(place, slots + len(_newer_slots(kind)))
        return Table(kind, fields, is_newer=unknown_union or has_more)

    def _options_from_outside(self, operator: Mapping[str, Any]) -> dict[str, Any]:
        """Large models put custom options behind the flatbuffer. Give them as ordinary ones."""
        size, offset = operator["LargeCustomOptionsSize"], operator["LargeCustomOptionsOffset"]
        self._spend(size)
        return {
            "CustomOptions": np.frombuffer(self._content, np.uint8, size, offset),
            "LargeCustomOptionsOffset": 0,
            "LargeCustomOptionsSize": 0,
        }

    def _field(self, reader: Any, name: str) -> Any:
        if name == "BuiltinCode":  # for small codes, the package's getter reads the older field
            return reader._tab.GetSlot(_BUILTIN_CODE_OFFSET, 0, flatbuffers.number_types.Int32Flags)
        if hasattr(reader, f"{name}Length"):
            return None if getattr(reader, f"{name}IsNone")() else self._vector(reader, name)
        value = getattr(reader, name)()
        if isinstance(value, bytes):
            self._spend(len(value))
        if isinstance(value, flatbuffers.table.Table):
            kind = enum_names(_UNIONS[name]).get(getattr(reader, f"{name}Type")(), "NONE")
            return None if kind == "NONE" else self.table(kind, value)
        return value if isinstance(value, int | float | bytes | None) else self._inner(value)

    def _inner(self, reader: Any) -> Table:
        return self.table(type(reader).__name__, reader._tab)

    def _vector(self, reader: Any, name: str) -> Any:
        if hasattr(reader, f"{name}AsNumpy"):
            values = getattr(reader, f"{name}AsNumpy")()
            self._spend(0 if name == "Data" else values.nbytes)  # equal weights may be stored once
            return values
        count = getattr(reader, f"{name}Length")()
        if 4 * count > len(reader._tab.Bytes):
            raise ValueError("more offsets than the file has room for")
        if name == "Operators":
            self._operators += count
            current_limits().check("nodes", self._operators, "The number of nodes")
        return tuple(self._inner(getattr(reader, name)(i)) for i in range(count))


def _uses_slots_from(table: Any, first_slot: int) -> bool:
    """Tell whether a table sets a field at or past a slot, by looking at its vtable."""
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    (size,) = struct.unpack_from("<H", table.Bytes, vtable)
    return any(table.Bytes[vtable + 4 + 2 * first_slot : vtable + size])
