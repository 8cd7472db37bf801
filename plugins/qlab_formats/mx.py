"""The microscaling formats: 32 small floats share a scale that is a power of two.

    mxfp8   +----------+--------------------------------+
            | exponent | 32 codes of float8_e4m3fn      |     33 bytes, 8.25 bits a value
            +----------+--------------------------------+
    mxfp4   | exponent | 32 codes of float4_e2m1fn      |     17 bytes, 4.25 bits a value
            +----------+--------------------------------+     byte j: code j, and code j + 16 above

    value = 2^(exponent - 127) * code

The scale is rounded down, so a block's largest value can lie past the top level: in mxfp4 it lands
anywhere from 4 to 8, and the grid ends at 6. The bytes of mxfp4 lie as in GGUF.
"""

import math

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import FloatGrid, Grid, RecordLayout, Scales, ScaleType, StoredScales, parse_type
from qlab_formats.bit_fields import stacked, unstacked

_BIAS, _NAN = 127, 255


def largest_on_top_exponent(blocks: Array, grid: Grid) -> Array:
    """Return max|x| / 2^e, where e is the exponent of the grid's top level."""
    top_exponent = math.floor(math.log2(grid.bounds[1]))
    return np.asarray(np.abs(blocks).max(axis=1).astype(np.float64) / 2**top_exponent)


def store_exponents(scales: Scales) -> StoredScales:
    """Keep floor(log2(scale)) in a byte."""
    exponent = np.frexp(np.maximum(scales.scale.astype(np.float64), 2.0**-_BIAS))[1] - 1
    return {"exponent": (np.minimum(exponent, _BIAS) + _BIAS).astype(np.uint8)}


def load_exponents(stored: StoredScales) -> Scales:
    """Return 2^exponent."""
    exponent = stored["exponent"].astype(np.int32)
    return Scales(np.where(exponent == _NAN, np.nan, np.ldexp(np.float32(1), exponent - _BIAS)))


def pack_fp8(codes: Array) -> dict[str, Array]:
    """Give each code a byte."""
    return {"codes": codes.view(np.uint8)}


def unpack_fp8(records: Array) -> Array:
    """Undo `pack_fp8`."""
    return records["codes"].view(parse_type("float8_e4m3fn")[0])


def pack_fp4(codes: Array) -> dict[str, Array]:
    """Put two codes in each byte."""
    return {"codes": stacked(codes.view(np.uint8), 4)}


def unpack_fp4(records: Array) -> Array:
    """Undo `pack_fp4`."""
    return unstacked(records["codes"], 4).view(parse_type("float4_e2m1fn")[0])


_POWERS_OF_TWO = ScaleType("a power of two", store_exponents, load_exponents)

MXFP8 = NumberFormat(
    "mxfp8",
    FloatGrid("float8_e4m3fn"),
    block=(1, 32),
    scale_rule=largest_on_top_exponent,
    scale_type=_POWERS_OF_TWO,
    layout=RecordLayout(
        np.dtype([("exponent", "u1"), ("codes", "u1", 32)]), 32, pack_fp8, unpack_fp8
    ),
    summary="8-bit floats in blocks of 32, scaled by a power of two",
)
MXFP4 = NumberFormat(
    "mxfp4",
    FloatGrid("float4_e2m1fn"),
    block=(1, 32),
    scale_rule=largest_on_top_exponent,
    scale_type=_POWERS_OF_TWO,
    layout=RecordLayout(
        np.dtype([("exponent", "u1"), ("codes", "u1", 16)]), 32, pack_fp4, unpack_fp4
    ),
    summary="4-bit floats in blocks of 32, scaled by a power of two",
)
