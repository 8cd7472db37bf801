"""Noticing that a matrix was rescaled before it was quantized.

AWQ and SmoothQuant multiply a layer's columns, and divide a norm's gains or the rows of the layer
before it to make up for that. The model computes the same, but such a tensor alone no longer fits
into the float model. So the float model's matrix is given the same factors first.
"""

import numpy as np

from qlab.support.frozen import Array

_ROUNDS = 4
_LEAST_SHARE_EXPLAINED = 0.05


def rescaled_like(weights: Array, other: Array) -> Array | None:
    """Give `weights` with the factor for each row and column that brings them nearest to `other`.

    Give None if such factors explain hardly more of the difference than they would of noise.
    """
    with np.errstate(all="ignore"):
        products, squares = weights * other, np.square(weights)
        rows = np.ones(len(weights), weights.dtype)
        for _ in range(_ROUNDS):  # least squares for one side, with the other side held
            columns = _ratio(rows @ products, np.square(rows) @ squares)
            rows = _ratio(products @ columns, squares @ np.square(columns))
        del products, squares
        fitted: Array = weights * columns
        fitted *= rows[:, np.newaxis]
        before, after = (np.linalg.norm(other - each) ** 2 for each in (weights, fitted))
    by_chance = sum(weights.shape) / weights.size
    return fitted if after < before * (1 - _LEAST_SHARE_EXPLAINED - 2 * by_chance) else None


def _ratio(above: Array, below: Array) -> Array:
    return np.where(below > 0, above / below, 1)
