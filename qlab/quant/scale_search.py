"""Searching for the scale under which a block loses least.

A rule such as `absmax` looks at one value. A slightly other scale often puts the rest nearer to
their levels. The loss is sum(importance * (value - its rounded self)^2).
"""

import math

import numpy as np

from qlab.quant.grid import Grid
from qlab.quant.scales import Scales, ScaleType, concatenated, divided, in_chunks
from qlab.support.frozen import Array

# Multiples of the rule's scale. The small ones clip much, which pays in long rows of few bits.
_FACTORS = (1.0, 0.96, 1.04, 0.92, 1.08, 0.88, 1.12, 0.84, 1.16, 0.8, 0.72, 0.62, 0.5, 0.35)


def searched_scales(
    blocks: Array, importance: Array, by_rule: Scales, grid: Grid, scale_type: ScaleType
) -> Scales:
    """Return scales that lose no more than those `by_rule`, once they are stored.

    `blocks` and `importance` have a row for each block.
    """
    fitted = concatenated(
        [
            _best_fit(blocks[part], importance[part], by_rule.part(part), grid, scale_type.signed)
            for part in in_chunks(blocks)
        ]
    )
    # Storing can undo the gain. Powers of two are rounded down, so a larger scale is tried too.
    candidates = [by_rule, fitted, fitted._replace(scale=fitted.scale * math.sqrt(2))]
    losses = [_losses(blocks, importance, scale_type.rounded(each), grid) for each in candidates]
    by_group = np.reshape(losses, (len(candidates), -1, scale_type.group)).sum(axis=2)
    return _chosen(candidates, np.repeat(_least(by_group), scale_type.group))


def _best_fit(blocks: Array, importance: Array, start: Scales, grid: Grid, signed: bool) -> Scales:
    """Round under each trial scale, fit the scale to those levels, and keep the best fit."""
    start = start._replace(scale=start.scale.astype(np.float32))
    low, high = grid.bounds
    # A negative scale mirrors the grid, which makes another grid of it if it is lopsided.
    sides = (1, low / high) if signed and low < 0 < high != -low else (1,)
    weighted, fits, gains = importance * blocks, [], []
    for factor in (side * factor for side in sides for factor in _FACTORS):
        trial = start._replace(scale=start.scale * factor)
        if start.offset is not None:  # keep the middle of the range in its place
            middle = (start.scale - trial.scale) * (low + high) / 2
            trial = trial._replace(offset=start.offset + middle)
        fit, gain = _least_squares(weighted, importance, grid.nearest(trial.steps(blocks)), trial)
        usable = (fit.scale != 0) & (signed | (fit.scale > 0))
        fits.append(fit)
        gains.append(np.where(usable, gain, -np.inf))
    # The rule's scale comes first, and so stays wherever no fit is usable.
    return _chosen([start, *fits], _least(-np.array([np.full(len(blocks), -np.inf), *gains])))


def _least_squares(
    weighted: Array, importance: Array, levels: Array, trial: Scales
) -> tuple[Scales, Array]:
    """Fit value = scale * level + offset. Return the fit, and by how much it lowers the loss.

    `weighted` is importance * values. A zero point stays as it is.
    """
    if trial.zero_point is not None:
        levels = levels - trial.zero_point[:, np.newaxis]
    weighted_levels = importance * levels
    cross, square = _row_dots(weighted, levels), _row_dots(weighted_levels, levels)
    if trial.offset is None:
        scale = divided(cross, square)
        return trial._replace(scale=scale), scale * cross
    total, value_sum = importance.sum(axis=1), weighted.sum(axis=1)
    level_sum = weighted_levels.sum(axis=1)
    scale = divided(total * cross - level_sum * value_sum, total * square - level_sum**2)
    offset = divided(value_sum - scale * level_sum, total)
    return Scales(scale, offset=offset), scale * cross + offset * value_sum


def _losses(blocks: Array, importance: Array, scales: Scales, grid: Grid) -> Array:
    losses = []
    for part in in_chunks(blocks):
        own = scales.part(part)
        errors = own.real(grid.nearest(own.steps(blocks[part]))) - blocks[part]
        losses.append(_row_dots(importance[part] * errors, errors))
    return np.concatenate(losses)


def _row_dots(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("bi,bi->b", first, second), np.float64)


def _least(losses: Array) -> Array:
    """Return which row has the least entry in each column. A NaN, from overflow, never wins."""
    return np.asarray(np.where(np.isnan(losses), np.inf, losses).argmin(axis=0))


def _chosen(candidates: list[Scales], choices: Array) -> Scales:
    """Take each block's entries from the candidate that `choices` names for it."""
    return Scales._make(
        None if each[0] is None else np.stack(each)[choices, np.arange(len(choices))]
        for each in zip(*candidates, strict=True)
    )
