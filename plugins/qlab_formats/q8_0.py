"""GGUF's Q8_0: 32 bytes share a scale.

+---------+--------------------+
| scale   | 32 codes           |    34 bytes, 8.5 bits a value
| float16 | int8               |
+---------+--------------------+

value = scale * code,    scale = max|block| / 127
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import IntegerGrid, RecordLayout, ScaleType


def rounding(steps: Array) -> Array:
    """Round ties away from zero, as C's roundf does: 2.5 gives 5 - 2, and 2.4 gives 4 - 2."""
    return np.asarray(np.trunc(steps + steps) - np.trunc(steps))


def pack(codes: Array) -> dict[str, Array]:
    """Give each code a byte."""
    return {"codes": codes}


def unpack(records: Array) -> Array:
    """Undo `pack`."""
    return records["codes"]


Q8_0 = NumberFormat(
    "q8_0",
    IntegerGrid("int8"),
    block=(1, 32),
    scale_type=ScaleType.of("float16"),
    layout=RecordLayout(np.dtype([("scale", "<f2"), ("codes", "i1", 32)]), 32, pack, unpack),
    summary="GGUF's 8-bit integers, in blocks of 32",
    rounding=rounding,
    whole_blocks=True,
)
