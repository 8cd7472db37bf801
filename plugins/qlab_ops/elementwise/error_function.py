"""The error function on arrays. NumPy has none, and Python's takes one number at a time.

So a table holds the function at every 1024th, and a Taylor series goes the rest of the way. With x0
the nearest entry and d = x - x0,

    erf(x) = erf(x0) + erf'(x0) * d * (1 - x0 * d + (2 * x0^2 - 1) / 3 * d^2)

The terms that are left out come to less than 1e-9 of the result, which float32 cannot show.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from qlab import Array

_STEPS_PER_UNIT = 1024
_REACH = 11  # beyond it, erf and erfc are flat in float32
_PIECE = 1 << 13  # values at a time, so that the intermediates stay in the processor's cache


def erf(x: Array) -> Array:
    """Give the error function, which rises from -1 to 1."""
    return _evaluated(math.erf, 1, x)


def erfc(x: Array) -> Array:
    """Give 1 - erf(x), without losing the digits of a tiny result."""
    return _evaluated(math.erfc, -1, x)


@cache
def _table(function: Callable[[float], float], sign: int) -> tuple[Array, Array]:
    """Give the function and its slope at each entry. The slope is sign * erf'(x0)."""
    last = _REACH * _STEPS_PER_UNIT
    x0 = np.arange(-last, last + 1) / _STEPS_PER_UNIT
    slopes = sign * 2 / math.sqrt(math.pi) * np.exp(-x0 * x0)
    return np.array([function(each) for each in x0.tolist()]), slopes


def _evaluated(function: Callable[[float], float], sign: int, x: Array) -> Array:
    if x.dtype == np.float64:  # it would show the series' error
        return np.asarray(np.vectorize(function, otypes=[float])(x))
    values, slopes = _table(function, sign)
    flat, y = np.ravel(x), np.empty(x.size, x.dtype)
    for start in range(0, x.size, _PIECE):
        piece = np.clip(flat[start : start + _PIECE], -_REACH, _REACH).astype(np.float64)
        steps = np.rint(np.fmax(piece, -_REACH) * _STEPS_PER_UNIT)  # NaN stays only in d
        entry, x0 = steps.astype(np.intp) + _REACH * _STEPS_PER_UNIT, steps / _STEPS_PER_UNIT
        d = piece - x0
        series = d * (1 + d * (d * (x0 * x0 * (2 / 3) - 1 / 3) - x0))
        y[start : start + _PIECE] = values.take(entry) + slopes.take(entry) * series
    return y.reshape(x.shape)
