"""Gradients of sums of products. In y = sum(x * w), x gets dy * w and w gets dy * x.

A convolution is one dense layer for each cell of its window, and its gradient adds theirs up.
"""

from typing import Any

import numpy as np

from qlab import Array, gradient
from qlab_train.windows import IMAGE, cells, in_any_layout

_FILTERS_LAST = (1, 2, 3, 0)  # turns the weights that go with NCHW


@gradient("matmul")
def matmul(dy: Array, a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Any:
    """y = a @ b, either of which may be stored transposed."""
    da = dy @ (b if transpose_b else b.mT)
    db = (a if transpose_a else a.mT) @ dy
    return (da.mT if transpose_a else da), (db.mT if transpose_b else db)


@gradient("fully_connected")
def fully_connected(dy: Array, x: Array, weights: Array, bias: Any, *, transposed: bool) -> Any:
    """y = x @ w.T + bias, for each row of x."""
    w = weights.T if transposed else weights
    rows, d_rows = x.reshape(-1, w.shape[1]), dy.reshape(-1, len(w))
    dx, dw = d_rows @ w, d_rows.T @ rows
    return dx.reshape(x.shape), (dw.T if transposed else dw), _of_bias(dy, bias)


@gradient("conv2d")
@in_any_layout(IMAGE, IMAGE)
def conv2d(dy: Array, x: Array, w: Array, bias: Any, **attrs: Any) -> Any:
    """y[places] += x[pixels] @ w[:, i, j].T for each cell (i, j), within each group of channels."""
    groups = x.shape[3] // w.shape[3]
    dx, dw = np.zeros(x.shape, x.dtype), np.zeros(w.shape, w.dtype)
    for i, j, places, pixels in cells(x.shape, dy.shape, w.shape[1:3], attrs):
        rows, d_rows = _by_group(x[pixels], groups), _by_group(dy[places], groups)
        filters = w[:, i, j].reshape(groups, -1, w.shape[3])
        dx[pixels] += (d_rows @ filters).swapaxes(0, 1).reshape(dx[pixels].shape)
        dw[:, i, j] = (d_rows.mT @ rows).reshape(len(w), -1)
    return dx, dw, _of_bias(dy, bias)


@gradient("depthwise_conv2d")
@in_any_layout(IMAGE, _FILTERS_LAST)
def depthwise_conv2d(dy: Array, x: Array, w: Array, bias: Any, **attrs: Any) -> Any:
    """y[places] += x[pixels] * w[0, i, j] for each cell. Each filter has a copy of its channel."""
    copies = np.repeat(x, w.shape[3] // x.shape[3], axis=3)
    d_copies, dw = np.zeros_like(copies), np.zeros_like(w)
    for i, j, places, pixels in cells(x.shape, dy.shape, w.shape[1:3], attrs):
        d_copies[pixels] += dy[places] * w[0, i, j]
        dw[0, i, j] = np.einsum("nyxc,nyxc->c", dy[places], copies[pixels])
    return d_copies.reshape(*x.shape, -1).sum(-1), dw, _of_bias(dy, bias)


@gradient("transpose_conv2d")
@in_any_layout(None, _FILTERS_LAST, IMAGE)
def transpose_conv2d(dy: Array, shape: Any, w: Array, x: Array, bias: Any, **attrs: Any) -> Any:
    """y[pixels] += x[places] @ w[:, i, j].T for each cell: the window slides over the output."""
    dx, dw = np.zeros_like(x), np.zeros_like(w)
    for i, j, places, pixels in cells(dy.shape, x.shape, w.shape[1:3], attrs):
        dx[places] += dy[pixels] @ w[:, i, j]
        dw[:, i, j] = np.tensordot(dy[pixels], x[places], axes=([0, 1, 2], [0, 1, 2]))
    return None, dw, dx, _of_bias(dy, bias)


def _by_group(images: Array, groups: int) -> Array:
    """Turn images into a matrix for each group, with a row per pixel and a column per channel."""
    return images.reshape(-1, groups, images.shape[3] // groups).swapaxes(0, 1)


def _of_bias(dy: Array, bias: Array | None) -> Array | None:
    """A bias is added to each output of its channel, and so gets the sum of their gradients."""
    return None if bias is None else dy.reshape(-1, dy.shape[-1]).sum(0).reshape(bias.shape)
