"""Gradients of normalizations.

Stretching a row changes nothing once it is divided by its own size. So the part of the gradient
that points along the row is taken off. The same goes for a shift, where the mean is subtracted.
"""

from typing import Any

import numpy as np

from qlab import Array, gradient


@gradient("rms_norm")
def rms_norm(dy: Array, x: Array, scale: Array, *, axis: int, epsilon: float) -> Any:
    """y = scale * x / sqrt(mean(x^2) + epsilon), over the axes from `axis` on."""
    normed, dx = _over_own_size(dy * scale, x, tuple(range(axis % x.ndim, x.ndim)), epsilon)
    return dx, dy * normed


@gradient("layer_norm")
def layer_norm(dy: Array, x: Array, scale: Array, offset: Any, *, axis: int, epsilon: float) -> Any:
    """y = rms_norm(x - mean(x)) + offset."""
    axes = tuple(range(axis % x.ndim, x.ndim))
    normed, dx = _over_own_size(dy * scale, x - x.mean(axes, keepdims=True), axes, epsilon)
    return dx - dx.mean(axes, keepdims=True), dy * normed, dy


@gradient("l2_normalize")
def l2_normalize(dy: Array, x: Array, *, y: Array) -> Any:
    """y = x / its length, along the last axis. A row of zeros gets no gradient."""
    length = np.linalg.norm(x, axis=-1, keepdims=True)
    return np.where(length == 0, 0, (dy - y * (dy * y).sum(-1, keepdims=True)) / length)


@gradient("batch_norm")
def batch_norm(dy: Array, x: Array, *statistics: Array, axis: int, epsilon: float) -> Any:
    """y = scale * (x - mean) / sqrt(variance + epsilon) + offset, all four stored per channel."""
    scale, _, mean, variance = statistics
    dy, x, root = np.moveaxis(dy, axis, -1), np.moveaxis(x, axis, -1), np.sqrt(variance + epsilon)
    dx, d_scale = dy * scale / root, dy * (x - mean) / root
    return np.moveaxis(dx, -1, axis), d_scale, dy, -dx, -d_scale * scale / (2 * root**2)


def _over_own_size(dy: Array, x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Any, Any]:
    """Return y = x / sqrt(mean(x^2) + epsilon), and the gradient of x."""
    root = np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon)
    y = x / root
    return y, (dy - y * (dy * y).mean(axes, keepdims=True)) / root
