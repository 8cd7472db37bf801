"""Sliding a window over an image, as convolutions and pools do."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from qlab import Array, Attr, Error, Operand, Shape, current_limits
from qlab_ops.shared.signatures import ACTIVATION, LAYOUT, check_rank, integers, positive_pair

_NAMED_PADDINGS = ("valid", "same", "same_lower")
_MOST_CELLS_IN_A_LOOP = 1024
_MOST_CELLS_OF_A_SMALL_WINDOW = 256
_MOST_VALUES_IN_A_BAND = 1 << 22  # of one sample


def _padding(value: Any) -> str | tuple[int, ...]:
    if isinstance(value, str) and value in _NAMED_PADDINGS:
        return value
    if isinstance(value, str) or len(cells := integers(value)) != 4 or min(cells) < 0:
        raise ValueError("it must be 'valid', 'same', 'same_lower' or (top, left, bottom, right)")
    return cells


PAIR = Attr((1, 1), convert=positive_pair)
WINDOW_ATTRS = {
    "stride": PAIR,
    "dilation": PAIR,
    "padding": Attr("valid", convert=_padding),
    "activation": ACTIVATION,
    "layout": LAYOUT,
}


@dataclass(frozen=True)
class Sweep:
    """The path of a window along one axis of an image."""

    stride: int
    dilation: int
    reach: int  # from the window's first cell to its last, gaps included
    positions: int
    padding: tuple[int, int]
    overhang: int  # cells at the end of the padding that only `ceil` added

    @property
    def cells(self) -> int:
        """The number of the window's cells."""
        return (self.reach - 1) // self.dilation + 1

    @property
    def extent(self) -> int:
        """The distance from the first window's start to the last one's end."""
        return (self.positions - 1) * self.stride + self.reach

    @classmethod
    def over(
        cls, size: int, window: int, stride: int, dilation: int, padding: Any, ceil: bool = False
    ) -> "Sweep":
        """Work out the path. "same" pads so that ceil(size / stride) windows fit.

        `padding` may also be the cells (before, after). `ceil` keeps a last window that hangs over.
        """
        reach = (window - 1) * dilation + 1
        before, after = (0, 0) if isinstance(padding, str) else padding
        if padding in ("same", "same_lower"):
            total = max((-(-size // stride) - 1) * stride + reach - size, 0)
            before = (total + (padding == "same_lower")) // 2  # an odd cell usually goes at the end
            after = total - before
        spare = before + size + after - reach
        positions = spare // stride + 1
        positions += ceil and spare % stride > 0 and positions * stride < before + size
        if window < 1 or positions < 1:
            raise Error(f"A window of {reach} cells does not fit an image side of {size}.")
        overhang = max((positions - 1) * stride - spare, 0)
        return cls(stride, dilation, reach, positions, (before, after + overhang), overhang)


@dataclass(frozen=True)
class Windows:
    """All positions of a window on an image."""

    rows: Sweep
    columns: Sweep

    @classmethod
    def over(cls, image: Operand, size: Shape, attrs: Mapping[str, Any]) -> "Windows":
        """Work out the positions from a node's stride, dilation and padding."""
        check_rank(image, "input", "batch", "height", "width", "channels")
        padding = attrs["padding"]
        paddings = (padding, padding) if isinstance(padding, str) else (padding[::2], padding[1::2])
        axes = zip(
            image.shape[1:3], size, attrs["stride"], attrs["dilation"], paddings, strict=True
        )
        rows, columns = (Sweep.over(*axis, ceil=attrs.get("ceil", False)) for axis in axes)
        return cls(rows, columns)

    @classmethod
    def within_limits(cls, image: Operand, size: Shape, attrs: Mapping[str, Any]) -> "Windows":
        """Do as `over` does, for a kernel. It may copy the image, and its windows row by row."""
        windows, limits = cls.over(image, size, attrs), current_limits()
        batch, height, width, channels = image.shape
        padded = (height + sum(windows.rows.padding)) * (width + sum(windows.columns.padding))
        itemsize = max(image.dtype.itemsize, 4)  # codes become floats
        limits.check_array(image.shape, image.dtype.itemsize, "its input")
        border = (batch, padded - height * width, channels)
        limits.check_array(border, itemsize, "the border of its padded input")
        if math.prod(size) <= _MOST_CELLS_OF_A_SMALL_WINDOW:
            row = (batch, windows.columns.positions, *size, channels)
            limits.check_array(row, itemsize, "all its windows in one row")
        else:  # a huge window could take hours, even if it is never copied
            limits.check_array((batch, *windows.grid, *size, channels), 1, "all its windows")
        return windows

    @property
    def grid(self) -> tuple[int, int]:
        """The output's height and width."""
        return self.rows.positions, self.columns.positions

    def padded(self, image: Array, fill: float = 0) -> Array:
        """Give the image with its padding."""
        (top, bottom), (left, right) = self.rows.padding, self.columns.padding
        if not top + bottom + left + right:
            return image
        batch, height, width, channels = image.shape
        padded = np.empty(
            (batch, top + height + bottom, left + width + right, channels), image.dtype
        )
        padded[:, :top] = padded[:, top + height :] = fill
        padded[:, :, :left] = padded[:, :, left + width :] = fill
        padded[:, top : top + height, left : left + width] = image
        return padded

    def of(self, image: Array, fill: float = 0) -> Array:
        """Give a view with the axes (batch, row, column, window row, window column, channel)."""
        image, rows, columns = self.padded(image, fill), self.rows, self.columns
        if image.shape[1] < rows.extent or image.shape[2] < columns.extent:
            raise Error(f"The windows were made for a larger image than {image.shape}.")
        sample, down, across, channel = image.strides
        # A step that is never taken may have any size in a file.
        height, width = image.shape[1:3]
        places = (down * min(rows.stride, height), across * min(columns.stride, width))
        cells = (down * min(rows.dilation, height), across * min(columns.dilation, width))
        shape = (len(image), *self.grid, rows.cells, columns.cells, image.shape[3])
        return as_strided(image, shape, (sample, *places, *cells, channel), writeable=False)


def in_bands(function: Callable[[Array], Array], cells: Array) -> Array:
    """Give `function(cells)`, computed for a few rows of windows at a time.

    A copy of all 3 x 3 windows is nine times as large as the image. A copy of a band stays small.
    """
    rows = max(_MOST_VALUES_IN_A_BAND // max(math.prod(cells.shape[2:]), 1), 1)
    first = function(cells[:, :rows])
    if rows >= cells.shape[1]:
        return first
    result = np.empty((*cells.shape[:2], *first.shape[2:]), first.dtype)
    result[:, :rows] = first
    for top in range(rows, cells.shape[1], rows):
        result[:, top : top + rows] = function(cells[:, top : top + rows])
    return result


def fold(function: np.ufunc, cells: Array) -> Array:
    """Reduce each window with a function such as np.add, in the order in which runtimes do."""
    height, width, channels = cells.shape[3:]
    if height * width <= _MOST_CELLS_IN_A_LOOP:
        return reduce(function, (cells[:, :, :, i, j] for i, j in np.ndindex(height, width)))
    in_a_row = cells.reshape(*cells.shape[:3], height * width, channels)
    return function.accumulate(in_a_row, axis=3, dtype=cells.dtype)[:, :, :, -1].copy()
