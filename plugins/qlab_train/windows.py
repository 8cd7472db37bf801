"""Which pixel each cell of a sliding window lies on, and layouts with the channels first."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from itertools import product
from typing import Any

import numpy as np

from qlab import Array, Shape

Pixels = tuple[slice, slice, slice]  # of images (sample, row, column, channel)
Order = tuple[int, int, int, int]

IMAGE: Order = (0, 2, 3, 1)  # the axes of NCHW in the order of NHWC


def cells(
    image: Shape, grid: Shape, window: Shape, attrs: Mapping[str, Any]
) -> Iterator[tuple[int, int, Pixels, Pixels]]:
    """For each cell (i, j) of a window, yield i, j, some `places` and their `pixels`.

    The window stands once at each place of the `grid`, which is the output of a convolution.
    At the places `y[places]`, that cell lies on `x[pixels]`. At the others it lies on padding.
    """
    rows, columns = (
        enumerate(_along_axis(axis, image[1 + axis], grid[1 + axis], window[axis], attrs))
        for axis in (0, 1)
    )
    for (i, (down, on_rows)), (j, (across, on_columns)) in product(rows, columns):
        yield i, j, np.s_[:, down, across], np.s_[:, on_rows, on_columns]


def _along_axis(
    axis: int, size: int, places: int, window: int, attrs: Mapping[str, Any]
) -> Iterator[tuple[slice, slice]]:
    """Do as `cells`, for one axis: at place p, a cell lies on the pixel p * stride + offset."""
    stride, dilation = attrs["stride"][axis], attrs["dilation"][axis]
    before = padding_of(axis, size, window, attrs)[0]
    for offset in range(-before, window * dilation - before, dilation):
        first = max(math.ceil(-offset / stride), 0)
        count = max(min(math.ceil((size - offset) / stride), places) - first, 0)
        start = first * stride + offset
        yield slice(first, first + count), slice(start, start + count * stride, stride)


def padding_of(axis: int, size: int, window: int, attrs: Mapping[str, Any]) -> tuple[int, int]:
    """Return the cells of padding before and after an axis of an image."""
    padding, stride = attrs["padding"], attrs["stride"][axis]
    if not isinstance(padding, str):
        return padding[axis], padding[2 + axis]
    reach = (window - 1) * attrs["dilation"][axis] + 1
    lacking = 0 if padding == "valid" else (math.ceil(size / stride) - 1) * stride + reach - size
    less, more = max(lacking, 0) // 2, max(lacking + 1, 0) // 2
    return (more, less) if padding == "same_lower" else (less, more)


def in_any_layout(*orders: Order | None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let a gradient that is written for NHWC serve NCHW too. `orders` turn its first inputs."""

    def decorate(backward: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(backward)
        def turning(dy: Array, *inputs: Any, y: Array, **attrs: Any) -> Any:
            if attrs["layout"] == "NHWC":
                return backward(dy, *inputs, y=y, **attrs)
            turned = [*map(_turned, inputs, orders), *inputs[len(orders) :]]
            found = backward(_turned(dy, IMAGE), *turned, y=_turned(y, IMAGE), **attrs)
            found = found if isinstance(found, tuple) else (found,)
            return (*map(_turned_back, found, orders, inputs), *found[len(orders) :])

        return turning

    return decorate


def _turned(x: Any, order: Order | None) -> Any:
    if order is None:
        return x
    return (x if x.ndim == 4 else x[:, :, np.newaxis]).transpose(order)  # three axes are one row


def _turned_back(dx: Any, order: Order | None, x: Any) -> Any:
    return dx if order is None else dx.transpose(np.argsort(order)).reshape(x.shape)
