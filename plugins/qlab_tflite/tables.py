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
from typing import Any

import flatbuffers
import numpy as np

from qlab import Error, current_limits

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
    `is_newer` marks a table that holds more than the package's schema knows of.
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
    return {value: name for name, value in members.items() if not name.startswith("_")}


def enum_value(enum: str, name: str) -> int | None:
    """Give the number that a name has in one of the schema's enumerations."""
    return next((value for value, known in enum_names(enum).items() if known == name), None)


@cache
def _schema(kind: str) -> tuple[Any, tuple[str, ...], int]:
    """Give a table's reader class, its field names, and its number of slots."""
    module = import_module(f"tflite.{kind}")
    names = [m[1] for name in vars(module) if (m := re.fullmatch(f"{kind}Add(.+)", name))]
    builder = flatbuffers.Builder()
    getattr(module, f"{kind}Start")(builder)  # retired fields have a slot, but no name
    return getattr(module, kind), tuple(names), len(builder.current_vtable)


def unpack_model(content: bytes) -> Table:
    """Read a whole .tflite file. Arrays are views of `content`."""
    try:
        return _Unpacker(len(content)).table(_schema("Model")[0].GetRootAs(content, 0))
    except (struct.error, ValueError, TypeError, IndexError, OverflowError):
        raise Error("The file is cut off or damaged. Copy or download it again.") from None


def pack_model(model: Table) -> bytes:
    """Write a whole .tflite file. A field that a table leaves out has its default."""
    builder = flatbuffers.Builder()
    try:
        builder.Finish(_pack(builder, model), b"TFL3")
    except flatbuffers.builder.BuilderSizeError:
        raise Error("The model is larger than the 2 GB that a flatbuffer holds.") from None
    return bytes(builder.Output())


def _pack(builder: flatbuffers.Builder, value: Any) -> Any:
    """Write what lies outside a table and give its offset, or give a number as it is."""
    if isinstance(value, bytes):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        if value.dtype == np.uint8:  # a constant's bytes, which runtimes read in place
            builder.Prep(_DATA_ALIGNMENT, value.nbytes)
        return builder.CreateNumpyVector(value)
    if isinstance(value, tuple):
        offsets = [_pack(builder, table) for table in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    if not isinstance(value, Table):
        return value
    packed = {name: _pack(builder, x) for name, x in value.fields.items() if x is not None}
    module = vars(import_module(f"tflite.{value.kind}"))
    module[f"{value.kind}Start"](builder)
    for name, field in packed.items():
        module[f"{value.kind}Add{name}"](builder, field)
    return module[f"{value.kind}End"](builder)


class _Unpacker:
    """Many offsets may lead to one table or vector, so a small file can unfold without end.

    Sound files share little. Unpacking stops once it has met far more than the file has room for.
    """

    def __init__(self, file_size: int) -> None:
        self._room = _MOST_SHARING * file_size
        self._operators = 0

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Error("The file is damaged: it refers to more tables and lists than it can hold.")

    def table(self, reader: Any) -> Table:
        self._spend(_MOST_SHARING * _SMALLEST_TABLE)
        kind = type(reader).__name__
        _, names, slots = _schema(kind)
        fields = {name: self._field(reader, name) for name in names}
        unknown_union = any(
            name in _UNIONS and fields[f"{name}Type"] and fields[name] is None for name in names
        )
        return Table(kind, fields, is_newer=unknown_union or _uses_slots_from(reader, slots))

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
            if kind == "NONE":
                return None
            member = _schema(kind)[0]()
            member.Init(value.Bytes, value.Pos)
            return self.table(member)
        return value if isinstance(value, int | float | bytes | None) else self.table(value)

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
        return tuple(self.table(getattr(reader, name)(i)) for i in range(count))


def _uses_slots_from(reader: Any, first_slot: int) -> bool:
    """Tell whether a table sets a field at or past a slot, by looking at its vtable."""
    table = reader._tab
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    (size,) = struct.unpack_from("<H", table.Bytes, vtable)
    return any(table.Bytes[vtable + 4 + 2 * first_slot : vtable + size])
