"""Gradients of ops that boil many values down to one.

A mean shares its gradient out evenly. A maximum gives it to the value that won.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab import Array, gradient
from qlab_train.windows import IMAGE, cells, in_any_layout, padding_of


@gradient("max_pool2d")
@in_any_layout(IMAGE)
def max_pool2d(dy: Array, x: Array, *, y: Array, **attrs: Any) -> Any:
    """y = the largest value in each window. Codes often tie, and then the first one wins."""
    dx, unclaimed = np.zeros_like(x), dy.copy()
    for _, _, places, pixels in cells(x.shape, y.shape, attrs["window"], attrs):
        claimed = unclaimed[places] * (x[pixels] == y[places])
        dx[pixels] += claimed
        unclaimed[places] -= claimed
    return dx


@gradient("average_pool2d")
@in_any_layout(IMAGE)
def average_pool2d(dy: Array, x: Array, **attrs: Any) -> Any:
    """y = the sum of each window / the number of its cells that count."""
    rows, columns = (_counts(axis, x.shape[1 + axis], dy.shape[1 + axis], attrs) for axis in (0, 1))
    dx, shares = np.zeros_like(x), dy / np.outer(rows, columns)[..., np.newaxis].astype(dy.dtype)
    for _, _, places, pixels in cells(x.shape, dy.shape, attrs["window"], attrs):
        dx[pixels] += shares[places]
    return dx


def _counts(axis: int, size: int, places: int, attrs: Mapping[str, Any]) -> Any:
    """Count the window's cells along an axis at each place: on the image, or its padding too."""
    window = attrs["window"][axis]
    before, after = padding_of(axis, size, window, attrs)
    starts = np.arange(places) * attrs["stride"][axis] - before
    at = starts[:, np.newaxis] + np.arange(window) * attrs["dilation"][axis]
    return (at < size + after if attrs["counts_padding"] else (at >= 0) & (at < size)).sum(1)


@gradient("reduce_sum")
def reduce_sum(dy: Array, x: Array, axes: Array) -> Any:
    """y = the sum along some axes."""
    return _spread(dy, x, axes)


@gradient("mean")
def mean(dy: Array, x: Array, axes: Array) -> Any:
    """y = the sum along some axes / the number of its terms."""
    return _spread(dy, x, axes) * (dy.size / x.size)


@gradient("reduce_l2")
def reduce_l2(dy: Array, x: Array, axes: Array, *, y: Array) -> Any:
    """y = sqrt(the sum of x^2 along some axes)."""
    return _spread(np.where(y == 0, 0, dy / y), x, axes) * x


def extreme(dy: Array, x: Array, axes: Array, *, y: Array) -> Any:
    """y = the largest, or the smallest, value along some axes. Values that tie share."""
    won = x == _spread(y, x, axes)
    return _spread(dy, x, axes) * won / won.sum(_distinct(axes, x), keepdims=True)


reduce_max, reduce_min = gradient("reduce_max")(extreme), gradient("reduce_min")(extreme)


def _spread(reduced: Array, x: Array, axes: Array) -> Array:
    """Give each value of x the entry of `reduced` that it went into."""
    gone = _distinct(axes, x)
    sizes = [1 if axis in gone else size for axis, size in enumerate(x.shape)]
    return np.broadcast_to(reduced.reshape(sizes), x.shape)


def _distinct(axes: Array, x: Array) -> tuple[int, ...]:
    return tuple({axis % x.ndim for axis in axes.ravel().tolist()}) if x.ndim else ()
