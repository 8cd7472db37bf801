"""GGUF's Q5_0: 32 codes from -16 to 15 share a scale.

+---------+-----------------------+---------------------------+
| scale   | 4 bytes: bit j is the | 16 bytes: the low 4 bits  |    22 bytes, 5.5 bits a value
| float16 | fifth bit of code j   | of codes j and j + 16     |    each code is stored plus 16
+---------+-----------------------+---------------------------+

value = scale * code,    scale = the value farthest from 0 / -16
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import IntegerGrid, RecordLayout, ScaleType, extreme_on_lowest
from qlab_formats.bit_fields import stacked, unstacked

_RECORD = np.dtype([("scale", "<f2"), ("high", "u1", 4), ("low", "u1", 16)])


def rounding(steps: Array) -> Array:
    """Round ties up. The sum is a float32, whose own rounding is part of the format."""
    return np.asarray(np.floor(steps + 16.5) - 16)


def pack(codes: Array) -> dict[str, Array]:
    """Part each code's fifth bit from the other four."""
    unsigned = codes + 16
    high = np.packbits(unsigned >> 4, axis=1, bitorder="little")
    return {"high": high, "low": stacked(unsigned & 15, 4)}


def unpack(records: Array) -> Array:
    """Undo `pack`."""
    high = np.unpackbits(records["high"], axis=1, bitorder="little")
    return np.asarray(unstacked(records["low"], 4) | (high << 4), np.int8) - 16


Q5_0 = NumberFormat(
    "q5_0",
    IntegerGrid("int5"),
    block=(1, 32),
    scale_rule=extreme_on_lowest,
    scale_type=ScaleType.of("float16", signed=True),
    layout=RecordLayout(_RECORD, 32, pack, unpack),
    summary="GGUF's 5-bit integers, in blocks of 32",
    rounding=rounding,
    whole_blocks=True,
    for_embeddings="q8_0",
)
