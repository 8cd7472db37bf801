"""GGUF's Q4_K: eight blocks of 32 form a super-block, and their scales are quantized too.

    +---------+---------+----------------------+---------------------------------+
    | d       | dmin    | 12 bytes: 8 scales   | 4 x 32 bytes, each with a block |
    | float16 | float16 | and 8 mins of 6 bits | in its low halves, the next in  |
    |         |         |                      | its high halves                 |
    +---------+---------+----------------------+---------------------------------+

    value = d * scale * code - dmin * min,    with codes from 0 to 15

That is 144 bytes, or 4.5 bits a value: Q4_1's offset at Q4_0's price. With j from 0 to 3, the
twelve bytes hold:

    byte j        top 2 bits of scale j + 4 | scale j
    byte j + 4    top 2 bits of min j + 4   | min j
    byte j + 8    low 4 bits of min j + 4   | low 4 bits of scale j + 4
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import Grid, IntegerGrid, RecordLayout, Scales, ScaleType, StoredScales, divided
from qlab_formats.bit_fields import stacked, unstacked

_RECORD = np.dtype([("d", "<f2"), ("dmin", "<f2"), ("factors", "u1", 12), ("codes", "u1", 128)])
_SIX_BITS = IntegerGrid("uint6")


def min_to_max(blocks: Array, grid: Grid) -> Scales:
    """Spread the levels over each block's range. They start at 0 or below, as `min` is unsigned."""
    low = blocks.min(axis=1, initial=0)
    return Scales((blocks.max(axis=1) - low) / grid.bounds[1], offset=low)


def store_scales(scales: Scales) -> StoredScales:
    """Quantize each super-block's eight scales and eight mins to 6 bits."""
    assert scales.offset is not None
    both = np.stack([scales.scale.reshape(-1, 8), -scales.offset.reshape(-1, 8)], axis=1)
    units = (both.max(axis=2, keepdims=True, initial=0) / 63).astype(np.float16)
    first, last = np.split(_SIX_BITS.encode(divided(both, units)), 2, axis=2)
    whole = (first | (last >> 4 << 6)).reshape(-1, 8)
    rest = stacked((last & 15).reshape(-1, 8), 4)
    return {"d": units[:, 0, 0], "dmin": units[:, 1, 0], "factors": np.hstack([whole, rest])}


def load_scales(stored: StoredScales) -> Scales:
    """Undo `store_scales`."""
    whole = stored["factors"][:, :8].reshape(-1, 2, 4)
    rest = unstacked(stored["factors"][:, 8:], 4).reshape(-1, 2, 4)
    factors = np.concatenate([whole & 63, rest | (whole >> 6 << 4)], axis=2)
    d, dmin = (stored[name].astype(np.float32)[:, np.newaxis] for name in ("d", "dmin"))
    return Scales((d * factors[:, 0]).ravel(), offset=-(dmin * factors[:, 1]).ravel())


def pack(codes: Array) -> dict[str, Array]:
    """Put each pair of blocks in 32 bytes."""
    return {"codes": stacked(codes.reshape(-1, 4, 64), 4).reshape(-1, 128)}


def unpack(records: Array) -> Array:
    """Undo `pack`."""
    return unstacked(records["codes"].reshape(-1, 4, 32), 4)


Q4_K = NumberFormat(
    "q4_k",
    IntegerGrid("uint4"),
    block=(1, 32),
    scale_rule=min_to_max,
    scale_type=ScaleType("6 bits under a float16", store_scales, load_scales, group=8),
    layout=RecordLayout(_RECORD, 256, pack, unpack),
    summary="GGUF's 4-bit integers with an offset, in super-blocks of 8 x 32",
    searches=True,
    whole_blocks=True,
    for_embeddings="q8_0",
    fallback="q5_0",
)
