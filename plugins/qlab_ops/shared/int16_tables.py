"""Functions of an int16, as 512 straight pieces. A table of all its values would be large."""

from collections.abc import Callable
from typing import Any

import numpy as np

from qlab import Array
from qlab.quant import round_to_whole, shift_half_up
from qlab_ops.shared.fixed_math import saturate

_PIECES, _BITS_PER_PIECE = 512, 7


def make_table(
    function: Callable[[Array], Array],
    s_x: float,
    z_x: int,
    s_y: float,
    real: Any = np.float32,
) -> Array:
    """Sample a function at the ends of the pieces, computing in the type `real`.

    A straight piece misses a curve most at its middle. Each sample moves by half of that gap.
    """
    x_step, y_step = real(np.float32(s_x)), real(np.float32(s_y))
    low, high = (x_step * (end - z_x) for end in (-32768, 32767))
    step, per_unit = (high - low) / _PIECES, 65536 / (y_step * 32767 + y_step * 32768)
    starts = low + np.arange(_PIECES + 1, dtype=real) * step
    ends, middles = function(starts) * per_unit, function(starts[:-1] + step / 2) * per_unit
    samples = round_to_whole(ends[:-1])
    gaps = round_to_whole((ends[1:] + samples) / 2) - round_to_whole(middles)
    last = round_to_whole(function(np.array([high])) * per_unit)
    return saturate(np.concatenate([samples - round_to_whole(gaps / 2), last]), 15).astype(np.int64)


def look_up(table: Array, codes: Array) -> Array:
    """Interpolate between the two samples around each code."""
    piece, offset = np.divmod(codes.astype(np.int64) + 32768, 1 << _BITS_PER_PIECE)
    rise = table[piece + 1] - table[piece]
    return np.asarray(table[piece] + shift_half_up(rise * offset, _BITS_PER_PIECE))
