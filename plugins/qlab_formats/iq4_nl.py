"""GGUF's IQ4_NL: Q4_0's bytes, read through a table. NL stands for non-linear.

    +---------+----------------------------------------+
    | scale   | 16 bytes. Byte j has code j + 16 in    |    18 bytes, 4.5 bits a value
    | float16 | its high half, and code j in its low   |
    +---------+----------------------------------------+

    value = scale * table[code]

The levels crowd near 0, where most weights are, though none is 0 itself. They are bytes, so that a
kernel can still multiply integers. The format leaves the scale open, and qlab searches for it.
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import RecordLayout, ScaleType, TableGrid, extreme_on_lowest
from qlab_formats.bit_fields import stacked, unstacked

_TABLE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)


def pack(codes: Array) -> dict[str, Array]:
    """Put two places in the table in each byte."""
    return {"places": stacked(codes, 4)}


def unpack(records: Array) -> Array:
    """Undo `pack`."""
    return unstacked(records["places"], 4)


IQ4_NL = NumberFormat(
    "iq4_nl",
    TableGrid(_TABLE),
    block=(1, 32),
    scale_rule=extreme_on_lowest,
    scale_type=ScaleType.of("float16", signed=True),
    layout=RecordLayout(np.dtype([("scale", "<f2"), ("places", "u1", 16)]), 32, pack, unpack),
    summary="GGUF's table of 16 uneven levels, in blocks of 32",
    searches=True,
    whole_blocks=True,
    for_embeddings="q8_0",
)
