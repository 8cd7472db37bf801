"""One constant of codes while it learns: its latent weights, their grid, and their scale.

A code cannot move by a little. So each has a float behind it, its *latent weight*, which collects
the small updates and is rounded anew for every step. It is held in steps of the grid, as w / s + z.
So a change of the scale stretches all weights alike, and flips no code by itself.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qlab.graph import Tensor
from qlab.quant import Grid, QuantParams, dequantize, is_integer, steps_of, straight_through
from qlab.support.frozen import Array

_MOST_GROWTH = np.log(16)  # of a scale, either way. Much further, and a multiplier would overflow.


def stretched(params: QuantParams, growth: Array) -> QuantParams:
    """Return parameters with their scales times e^growth, in the float32 that a file holds."""
    factor = np.exp(np.clip(growth, -_MOST_GROWTH, _MOST_GROWTH))
    return QuantParams(
        np.asarray(params.scale * factor, np.float32), params.zero_point, params.axis
    )


def params_of(tensor: Tensor) -> QuantParams:
    """Return the parameters of a tensor that holds codes."""
    assert tensor.quant is not None
    return tensor.quant


def real_values_of(constant: Tensor) -> Array:
    """Return what a constant's codes stand for."""
    return dequantize(np.asarray(constant.data), params_of(constant))


@dataclass(frozen=True, eq=False)
class Weights:
    """The constant as `quantize` left it, and the `levels` that its codes may take.

    A number format stores its scales in a way of its own, so there only the codes learn.
    """

    tensor: Tensor
    grid: Grid
    levels: Array
    learns_scale: bool

    @classmethod
    def of(cls, tensor: Tensor, owns_scale: bool) -> "Weights":
        """Work out the levels of a constant. Without `owns_scale`, its scale has to stay."""
        codes, params = np.asarray(tensor.data), params_of(tensor)
        grid = params.format.grid if params.format else params.grid(tensor.type_name)
        levels = grid.levels
        is_plain = not (params.format or params.blocks) and is_integer(codes.dtype)
        is_symmetric = (
            is_plain and not np.any(params.zero_point) and levels[0] < min(codes.min(), 0)
        )
        if is_symmetric:  # 2 and 3 bits are stored as int4, so only the codes tell their width
            top = 2 ** max(int(np.abs(codes).max()).bit_length(), 1) - 1
            levels = levels[np.abs(levels) <= top]
        return cls(tensor, grid, levels, owns_scale and bool(is_symmetric))

    @property
    def params(self) -> QuantParams:
        """The parameters at the start."""
        return params_of(self.tensor)

    @cached_property
    def start(self) -> Array:
        """The level of each weight at the start."""
        return self.levels_of(self.tensor)

    @cached_property
    def gaps(self) -> Array:
        """The distance from each weight's first level to the nearest other one. For integers, 1."""
        between, at = np.diff(self.levels), np.searchsorted(self.levels, self.start)
        return np.asarray(
            np.minimum(between.take(at - 1, mode="clip"), between.take(at, mode="clip"))
        )

    @property
    def typical_step(self) -> float:
        """The mean real distance from a weight's level to the next."""
        return float(
            np.mean(self.gaps * np.abs(self.params.spread(self.params.scales(), self.start.shape)))
        )

    @property
    def clamp(self) -> tuple[float, float]:
        """Where a weight is clamped and no longer rounded: half a step beyond each end."""
        first, second, before_last, last = map(float, (*self.levels[:2], *self.levels[-2:]))
        return first - (second - first) / 2, last + (last - before_last) / 2

    def levels_of(self, rounded: Tensor) -> Array:
        """Return the level of each code of a constant on this grid."""
        return self.grid.decode(np.asarray(rounded.data))

    def leaning_to(self, original: Array) -> Array:
        """Return latent weights that round to the first codes, but lean toward the float model's.

        Then those that `quantize` rounded furthest are the first to flip. If all began right on
        their levels, they would reach the borders together, and overshoot.
        """
        zero_points = self.params.spread(self.params.zero_points(), original.shape)
        away = (steps_of(original, self.params) + zero_points - self.start) / self.gaps
        return np.asarray(self.start + 0.49 * self.gaps * np.tanh(away), np.float32)

    def rounded(self, latent: Array, growth: Array | None) -> Tensor:
        """Return the constant with the codes nearest to the latent weights, and new scales."""
        params = self.params if growth is None else stretched(self.params, growth)
        codes = self.grid.encode(np.clip(latent, self.levels[0], self.levels[-1]))
        return replace(self.tensor, quant=params, data=codes)

    def gradients(self, dy: Array, latent: Array, rounded: Tensor) -> tuple[Array, Array | None]:
        """Take the gradient of the `rounded` weights to the latent ones, and to the log scales.

        LSQ's gradient is for a w that stays while s changes. Here w stretches with s, which adds
        w's own gradient times w. Together that is simply dy times the rounded weight.
        """
        params, levels = params_of(rounded), self.levels_of(rounded)
        d_levels = dy * params.spread(params.scales(), dy.shape)
        d_latent, _ = straight_through(d_levels, latent, levels, *self.clamp)
        if not self.learns_scale:
            return d_latent, None
        channels = None if params.axis is None else params.axis % dy.ndim
        return d_latent, (d_levels * levels).sum(tuple(a for a in range(dy.ndim) if a != channels))
