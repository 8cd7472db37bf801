"""Small floats: a sign, an exponent and a mantissa. Each value brings its own scale.

                    bits               largest   past the largest, without saturation
    bfloat16        s eeeeeeee mmmmmmm  3.4e38   infinity
    float8_e5m2     s eeeee mm          57,344   infinity
    float8_e4m3fn   s eeee mmm             448   NaN
    float4_e2m1fn   s ee m                   6   6, since it has neither

    value = (-1)^s * 2^(e - bias) * 1.m,   or (-1)^s * 2^(1 - bias) * 0.m where e is 0

"fn" means finite: the patterns that would be infinity hold numbers. Two 4-bit codes share a byte,
the first one lowest. By these names, values are stored as they are. A name such as
"float8_e4m3fn_channel" adds a float32 scale, which puts the largest magnitude on the top level.
"""

from qlab import NumberFormat
from qlab.quant import FloatGrid


def small_float(name: str, summary: str, *, is_bare: bool = True) -> NumberFormat:
    """Return the format of a small float, with no scale."""
    return NumberFormat(name, FloatGrid(name), scale_rule=None, summary=summary, is_bare=is_bare)


# It reaches as far as float32 does, so a scale would gain nothing.
BFLOAT16 = small_float("bfloat16", "the upper half of a float32", is_bare=False)
FLOAT8_E4M3FN = small_float("float8_e4m3fn", "8-bit floats up to 448, with 3 bits of mantissa")
FLOAT8_E5M2 = small_float("float8_e5m2", "8-bit floats up to 57,344, with 2 bits of mantissa")
FLOAT4_E2M1FN = small_float("float4_e2m1fn", "4-bit floats: 0, 0.5, 1, 1.5, 2, 3, 4 and 6, signed")
