"""The start of a GGUF file: its metadata, and where each tensor lies.

    "GGUF"  version: u32  tensors: u64  keys: u64
    for each key:     name: string  type: u32  value
    for each tensor:  name: string  axes: u32  sizes: u64 each  type: u32  offset: u64
    padding, and then the tensors' bytes

A string is its length, a u64, and then UTF-8. The sizes run from the last axis to the first.

`gguf.GGUFReader` is not used for this. It takes seconds over a vocabulary, and believes any count,
so that one damaged byte makes it fill the memory.
"""

import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from gguf import (
    GGML_QUANT_SIZES,
    GGUF_DEFAULT_ALIGNMENT,
    GGMLQuantizationType,
    GGUFValue,
    GGUFValueType,
)

from qlab import Error, Shape, current_limits
from qlab_llm.metadata import MOST_TEXT_BYTES, Metadata, value_of

_VERSIONS = (2, 3)
_NUMBERS = {
    GGUFValueType[name]: code
    for name, code in {
        "UINT8": "B",
        "UINT16": "H",
        "UINT32": "I",
        "UINT64": "Q",
        "BOOL": "?",
        "INT8": "b",
        "INT16": "h",
        "INT32": "i",
        "INT64": "q",
        "FLOAT32": "f",
        "FLOAT64": "d",
    }.items()
}
_MOST_ITEMS = 1 << 22  # in all lists together. The largest vocabularies have a third as many.


@dataclass(frozen=True)
class Entry:
    """A tensor in a file. `start` and `size` count bytes."""

    name: str
    type_name: str
    shape: Shape
    start: int
    size: int


def alignment_of(metadata: Metadata) -> int:
    """Give the number of bytes of which each tensor's start is a multiple."""
    alignment = value_of(metadata, "general.alignment", int, GGUF_DEFAULT_ALIGNMENT)
    if alignment.bit_count() != 1 or not 0 < alignment <= 1 << 20:
        raise Error(f"its alignment of {alignment} is no power of two up to 2^20.")
    return alignment


def packed_size(type_name: str, shape: Shape) -> int | None:
    """Give the bytes that a tensor takes, or None if the type's blocks do not divide its rows."""
    values, size = GGML_QUANT_SIZES[GGMLQuantizationType[type_name]]
    return None if shape[-1] % values else math.prod(shape) // values * size


def read_header(path: Path) -> tuple[dict[str, GGUFValue], list[Entry]]:
    """Give a file's metadata and its tensors. Raise unless the file is long enough for them."""
    with path.open("rb") as stream:
        cursor = _Cursor(stream, path.stat().st_size)
        magic, version, tensor_count, key_count = cursor.numbers("4sIQQ")
        if magic != b"GGUF":  # `load` has seen the start of only one shard
            raise Error(f"its shard {path.name} is no GGUF file. Copy or download it again.")
        if version not in _VERSIONS:
            found = "is big-endian" if version and not version % 65536 else f"has version {version}"
            raise Error(f"it {found}. qlab reads little-endian GGUF of the versions 2 and 3.")
        current_limits().check("nodes", max(tensor_count, key_count), "The number of its entries")
        pairs = [(cursor.string(), cursor.value()) for _ in range(key_count)]
        listed = [cursor.tensor() for _ in range(tensor_count)]
    if len(metadata := dict(pairs)) < len(pairs):
        raise Error("it is damaged: it has a key twice.")

    alignment = alignment_of(metadata)
    data_start, entries = cursor.position + -cursor.position % alignment, []
    for name, type_name, shape, offset in listed:
        if not (size := packed_size(type_name, shape)):
            raise Error(
                f"it is damaged: its tensor {name!r} cannot be {type_name} of shape {shape}."
            )
        entries.append(Entry(name, type_name, shape, data_start + offset, size))
    _check_layout(entries, cursor, alignment)
    return metadata, entries


def _check_layout(entries: list[Entry], cursor: "_Cursor", alignment: int) -> None:
    """Raise unless the tensors follow the header and one another, and fill the file.

    There is no checksum, so a gap is all that shows a damaged type, shape or offset.
    """
    end, before = cursor.position, "its header"
    for entry in sorted(entries, key=lambda entry: entry.start):
        if gap := entry.start - (end + -end % alignment):
            how = f"starts {gap:,} bytes too far behind" if gap > 0 else "overlaps"
            raise Error(f"it is damaged: its tensor {entry.name!r} {how} {before}.")
        end, before = entry.start + entry.size, f"its tensor {entry.name!r}"
    cursor.check_reaches(end)
    if (spare := cursor.length - end) >= alignment:
        raise Error(f"it is damaged: {spare:,} bytes follow {before}, with which it should end.")


class _Cursor:
    """Reads one thing after another, and never past the end of the file."""

    def __init__(self, stream: BinaryIO, length: int) -> None:
        self._stream, self.length = stream, length
        self.position = self._items_read = 0

    def check_reaches(self, end: int) -> None:
        if end > self.length:
            raise Error(
                f"it is truncated or damaged: it has {self.length:,} bytes, but needs at least "
                f"{end:,}. Copy or download it again."
            )

    def take(self, count: int) -> bytes:
        self.position += count
        self.check_reaches(self.position)
        return self._stream.read(count)

    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def string(self) -> str:
        if (length := int.from_bytes(self.take(8), "little")) > MOST_TEXT_BYTES:
            raise Error(f"it is damaged: a string in its header claims {length:,} bytes.")
        # Some vocabularies have tokens that are no UTF-8. This keeps their bytes.
        return self.take(length).decode(errors="surrogateescape")

    def value(self) -> GGUFValue:
        (kind,) = self.numbers("I")
        if kind != GGUFValueType.ARRAY:
            return GGUFValue(self._items(kind, 1)[0], GGUFValueType(kind))
        kind, count = self.numbers("IQ")
        return GGUFValue(self._items(kind, count), GGUFValueType.ARRAY, GGUFValueType(kind))

    def _items(self, kind: Any, count: int) -> list[Any]:
        self._items_read += count
        if self._items_read > _MOST_ITEMS:
            raise Error(
                f"it is damaged: its metadata claims {self._items_read:,} values or more, and "
                f"qlab reads {_MOST_ITEMS:,}."
            )
        if kind == GGUFValueType.STRING:
            return [self.string() for _ in range(count)]
        if kind not in _NUMBERS:
            raise Error(f"its metadata has a list of lists, or a value of the unknown type {kind}.")
        return list(self.numbers(f"{count}{_NUMBERS[kind]}"))

    def tensor(self) -> tuple[str, str, Shape, int]:
        name, (rank,) = self.string(), self.numbers("I")
        current_limits().check("rank", rank, f"The number of axes of {name!r}")
        *sizes, kind, offset = self.numbers(f"{rank}QIQ")
        if kind not in GGML_QUANT_SIZES:
            raise Error(
                f"its tensor {name!r} has the type number {kind}, which the gguf package does not "
                "know. If the file is not damaged, a newer package may: pip install --upgrade gguf"
            )
        return name, GGMLQuantizationType(kind).name, tuple(sizes[::-1]) or (1,), offset
