"""Integers of 2 to 16 bits, with a scale for the tensor, for each channel, or for each block.

    int4     value = scale * code                  "int4_tensor", "int4_channel", "int4_block32"
    uint4    value = scale * (code - zero_point)

    +-------------------------------+--------+-------------+
    | codes, the first one lowest   | scales | zero points |
    +-------------------------------+--------+-------------+

Scales are float32, or float16 for blocks of up to 8-bit codes. Signed types have no zero points.
"""

import numpy as np

from qlab import Array, NumberFormat
from qlab.quant import Grid, IntegerGrid, Scales, absmax, parse_type


def symmetric(blocks: Array, grid: Grid) -> Array:
    """Put each block's largest magnitude on the top level. The lowest level stays unused."""
    return _positive(absmax(blocks, grid))


def min_max(blocks: Array, grid: Grid) -> Scales:
    """Spread the levels from each block's least value to its greatest, with 0 on a level."""
    low, high = blocks.min(axis=1, initial=0), blocks.max(axis=1, initial=0)
    scale = _positive((high.astype(np.float64) - low) / grid.bounds[1])
    return Scales(scale, np.rint(-low / scale).astype(parse_type(grid.type_name)[0]))


def _positive(scales: Array) -> Array:
    """Give a block of zeros the scale 1, since runtimes refuse a scale of 0."""
    return np.where(scales > 0, scales, 1)


def integer_formats(bits: int) -> tuple[NumberFormat, NumberFormat]:
    """Return the signed and the unsigned format of a width."""
    signed, unsigned = f"int{bits}", f"uint{bits}"
    return (
        NumberFormat(
            signed,
            IntegerGrid(signed),
            scale_rule=symmetric,
            summary=f"{bits}-bit integers, symmetric around 0",
            is_bare=True,
        ),
        NumberFormat(
            unsigned,
            IntegerGrid(unsigned),
            scale_rule=min_max,
            summary=f"{bits}-bit integers with a zero point",
            is_bare=True,
        ),
    )


INTEGERS = [each for bits in range(2, 17) for each in integer_formats(bits)]
