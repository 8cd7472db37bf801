"""GGUF's Q4_0: 32 codes from -8 to 7 share a scale.

    +---------+----------------------------------------+
    | scale   | 16 bytes. Byte j has code j + 16 in    |    18 bytes, 4.5 bits a value
    | float16 | its high half, and code j in its low   |    each code is stored plus 8
    +---------+----------------------------------------+

    value = scale * code,    scale = the value farthest from 0 / -8

That value is exact. One nearly as large on the other side would need the code 8, and is clipped.
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import IntegerGrid, RecordLayout, ScaleType, extreme_on_lowest
from qlab_formats.bit_fields import stacked, unstacked


def rounding(steps: Array) -> Array:
    """Round ties up. The sum is a float32, whose own rounding is part of the format."""
    unsigned = (steps + 8.5).astype(np.int8)  # never negative, so cutting off rounds down
    return np.asarray(unsigned - 8)


def pack(codes: Array) -> dict[str, Array]:
    """Put two codes in each byte."""
    return {"codes": stacked(codes + 8, 4)}


def unpack(records: Array) -> Array:
    """Undo `pack`."""
    return unstacked(records["codes"], 4).astype(np.int8) - 8


Q4_0 = NumberFormat(
    "q4_0",
    IntegerGrid("int4"),
    block=(1, 32),
    scale_rule=extreme_on_lowest,
    scale_type=ScaleType.of("float16", signed=True),
    layout=RecordLayout(np.dtype([("scale", "<f2"), ("codes", "u1", 16)]), 32, pack, unpack),
    summary="GGUF's 4-bit integers, in blocks of 32",
    rounding=rounding,
    whole_blocks=True,
    for_embeddings="q8_0",
)
