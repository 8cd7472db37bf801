"""GGUF's Q6_K: sixteen blocks of 16 form a super-block, and their scales are quantized too.

    +-------------------+--------------------+-----------+---------+
    | 2 x 64 bytes: the | 2 x 32 bytes: the  | 16 scales | d       |    210 bytes,
    | codes' low 4 bits | codes' high 2 bits | int8      | float16 |    6.5625 bits a value
    +-------------------+--------------------+-----------+---------+

    value = d * scale * code,    with codes from -32 to 31, each stored plus 32

Each half of the super-block is packed by itself. Its byte j of low bits has the codes j and j + 64,
and its byte j of high bits has the codes j, j + 32, j + 64 and j + 96, the first one lowest.
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import (
    IntegerGrid,
    RecordLayout,
    Scales,
    ScaleType,
    StoredScales,
    divided,
    extreme_on_lowest,
)
from qlab_formats.bit_fields import stacked, unstacked

_RECORD = np.dtype([("low", "u1", 128), ("high", "u1", 64), ("factors", "i1", 16), ("d", "<f2")])
_BYTES = IntegerGrid("int8")


def store_scales(scales: Scales) -> StoredScales:
    """Quantize each super-block's sixteen scales to int8."""
    by_group = scales.scale.reshape(-1, 16)
    d = extreme_on_lowest(by_group, _BYTES).astype(np.float16)
    return {"factors": _BYTES.encode(divided(by_group, d[:, np.newaxis])), "d": d}


def load_scales(stored: StoredScales) -> Scales:
    """Undo `store_scales`."""
    return Scales((stored["d"].astype(np.float32)[:, np.newaxis] * stored["factors"]).ravel())


def pack(codes: Array) -> dict[str, Array]:
    """Part each code's high 2 bits from the other four."""
    halves = (codes + 32).reshape(-1, 2, 128)
    low, high = stacked(halves & 15, 4), stacked(halves >> 4, 2)
    return {"low": low.reshape(-1, 128), "high": high.reshape(-1, 64)}


def unpack(records: Array) -> Array:
    """Undo `pack`."""
    low = unstacked(records["low"].reshape(-1, 2, 64), 4)
    high = unstacked(records["high"].reshape(-1, 2, 32), 2)
    return np.asarray(low | (high << 4), np.int8) - 32


Q6_K = NumberFormat(
    "q6_k",
    IntegerGrid("int6"),
    block=(1, 16),
    scale_rule=extreme_on_lowest,
    scale_type=ScaleType("int8 under a float16", store_scales, load_scales, signed=True, group=16),
    layout=RecordLayout(_RECORD, 256, pack, unpack),
    summary="GGUF's 6-bit integers, in super-blocks of 16 x 16",
    searches=True,
    whole_blocks=True,
    for_embeddings="q8_0",
    fallback="q8_0",
)
