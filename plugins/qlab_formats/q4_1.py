"""GGUF's Q4_1: 32 codes from 0 to 15 share a scale and an offset.

    +---------+---------+----------------------------------------+
    | scale   | offset  | 16 bytes. Byte j has code j + 16 in    |    20 bytes, 5 bits a value
    | float16 | float16 | its high half, and code j in its low   |
    +---------+---------+----------------------------------------+

    value = scale * code + offset,    offset = min,    scale = (max - min) / 15

No level is spent outside the block's range, but 0 need not be among them.
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import Grid, IntegerGrid, RecordLayout, Scales, ScaleType
from qlab_formats.bit_fields import stacked, unstacked

_RECORD = np.dtype([("scale", "<f2"), ("offset", "<f2"), ("codes", "u1", 16)])


def min_to_max(blocks: Array, grid: Grid) -> Scales:
    """Put each block's least value on the lowest level, and its greatest on the highest."""
    low, high = blocks.min(axis=1), blocks.max(axis=1)
    return Scales((high - low) / grid.bounds[1], offset=low)


def rounding(steps: Array) -> Array:
    """Round ties up. The sum is a float32, whose own rounding is part of the format."""
    return np.asarray(np.floor(steps + 0.5))


def pack(codes: Array) -> dict[str, Array]:
    """Put two codes in each byte."""
    return {"codes": stacked(codes, 4)}


def unpack(records: Array) -> Array:
    """Undo `pack`."""
    return unstacked(records["codes"], 4)


Q4_1 = NumberFormat(
    "q4_1",
    IntegerGrid("uint4"),
    block=(1, 32),
    scale_rule=min_to_max,
    scale_type=ScaleType.of("float16"),
    layout=RecordLayout(_RECORD, 32, pack, unpack),
    summary="GGUF's 4-bit integers with an offset, in blocks of 32",
    rounding=rounding,
    whole_blocks=True,
    for_embeddings="q8_0",
)
