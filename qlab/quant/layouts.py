"""Where the codes and the scales of a tensor lie among its bytes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from qlab.quant.blocks import padded
from qlab.quant.grid import Grid
from qlab.quant.scales import StoredScales, in_chunks
from qlab.quant.types import DType, parse_type
from qlab.support.frozen import Array


@dataclass(frozen=True)
class CodesFirstLayout:
    """All codes, packed without gaps, and then each array of scales.

    With the `bit_order` "little", the first code of a byte lies in its lowest bits.
    """

    bit_order: Literal["little", "big"] = "little"

    def size(self, shape: tuple[int, int], grid: Grid, stored: StoredScales) -> int:
        """Return the bytes that a matrix of codes takes, with scales like those in `stored`."""
        return math.ceil(math.prod(shape) * grid.bits / 8) + sum(a.nbytes for a in stored.values())

    def to_bytes(self, codes: Array, grid: Grid, stored: StoredScales) -> bytes:
        """Pack a matrix of codes and its scales."""
        packed = codes.ravel()
        if grid.bits != 8 * codes.itemsize:
            patterns = packed.view(f"u{codes.itemsize}")
            bits = np.empty((codes.size, grid.bits), np.uint8)
            for column, place in enumerate(self._places(grid)):
                bits[:, column] = (patterns >> place) & 1
            packed = np.packbits(bits, bitorder=self.bit_order)
        return b"".join(array.tobytes() for array in (packed, *stored.values()))

    def from_bytes(
        self, data: Array, shape: tuple[int, int], grid: Grid, like: StoredScales
    ) -> tuple[Array, StoredScales]:
        """Undo `to_bytes`. `like` has the types and the shapes of the scales."""
        ends = np.cumsum([self.size(shape, grid, {}), *(each.nbytes for each in like.values())])
        packed, *parts, _ = np.split(data, ends)
        stored = {
            name: part.view(each.dtype).reshape(each.shape)
            for (name, each), part in zip(like.items(), parts, strict=True)
        }
        dtype = parse_type(grid.type_name)[0]
        spare = 8 * dtype.itemsize - grid.bits
        if not spare:
            return packed.view(dtype).reshape(shape), stored
        bits = np.unpackbits(packed, count=math.prod(shape) * grid.bits, bitorder=self.bit_order)
        worth = (1 << np.array(self._places(grid))).astype(f"u{dtype.itemsize}")
        codes = (bits.reshape(*shape, grid.bits) @ worth).view(dtype)
        # Shifting up and back down copies a signed code's top bit into the spare ones.
        return ((codes << spare) >> spare if dtype.kind == "i" else codes), stored

    def _places(self, grid: Grid) -> range:
        return range(grid.bits) if self.bit_order == "little" else range(grid.bits)[::-1]


@dataclass(frozen=True)
class RecordLayout:
    """One record after another, each with a fixed number of codes and with their scales.

    Attributes:
        record: A NumPy type with a field for each array of stored scales, and those for the codes.
        length: How many codes a record holds.
        pack: From the codes, a row for each record, to their fields by name.
        unpack: From the records to their codes.
    """

    record: DType
    length: int
    pack: Callable[[Array], Mapping[str, Array]] = field(repr=False)
    unpack: Callable[[Array], Array] = field(repr=False)

    def size(self, shape: tuple[int, int], grid: Grid, stored: StoredScales) -> int:
        """Return the bytes that a matrix of codes takes. Each row has whole records."""
        return shape[0] * math.ceil(shape[1] / self.length) * self.record.itemsize

    def to_bytes(self, codes: Array, grid: Grid, stored: StoredScales) -> bytes:
        """Pack a matrix of codes and its scales."""
        width = math.ceil(codes.shape[1] / self.length) * self.length
        by_record = padded(codes, (len(codes), width)).reshape(-1, self.length)
        records = np.zeros(len(by_record), self.record)
        for name, values in stored.items():
            records[name] = values
        for part in in_chunks(by_record):
            for name, values in self.pack(by_record[part]).items():
                records[name][part] = values
        return records.view(np.uint8).tobytes()

    def from_bytes(
        self, data: Array, shape: tuple[int, int], grid: Grid, like: StoredScales
    ) -> tuple[Array, StoredScales]:
        """Undo `to_bytes`. `like` has the names of the scales."""
        records = data.view(self.record)
        codes = self.unpack(records).reshape(shape[0], -1)[:, : shape[1]]
        return codes, {name: records[name] for name in like}


Layout: TypeAlias = CodesFirstLayout | RecordLayout
