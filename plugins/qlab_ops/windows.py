"""Sliding a window over an image, as convolutions and pools do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qlab import Array, Attr, Error, Operand
from qlab_ops.signatures import ACTIVATION, LAYOUT, check_rank, positive_pair

PAIR = Attr((1, 1), convert=positive_pair)
WINDOW_ATTRS = {
    "stride": PAIR,
    "padding": Attr("valid", choices=("valid", "same")),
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

    @classmethod
    def over(cls, size: int, window: int, stride: int, dilation: int, padding: str) -> "Sweep":
        """Work out the path. "same" pads so that ceil(size / stride) windows fit."""
        reach = (window - 1) * dilation + 1
        positions = -(-size // stride) if padding == "same" else (size - reach) // stride + 1
        if window < 1 or positions < 1:
            raise Error(f"A window of {reach} cells does not fit an image side of {size}.")
        total = max((positions - 1) * stride + reach - size, 0)
        # An odd cell goes at the end.
        return cls(stride, dilation, reach, positions, (total // 2, total - total // 2))


@dataclass(frozen=True)
class Windows:
    """All positions of a window on an image."""

    rows: Sweep
    columns: Sweep

    @classmethod
    def over(cls, image: Operand, size: tuple[int, ...], attrs: Mapping[str, Any]) -> "Windows":
        """Work out the positions from a node's stride, dilation and padding."""
        check_rank(image, "input", "batch", "height", "width", "channels")
        axes = zip(
            image.shape[1:3], size, attrs["stride"], attrs.get("dilation", (1, 1)), strict=True
        )
        rows, columns = (Sweep.over(n, k, s, d, attrs["padding"]) for n, k, s, d in axes)
        return cls(rows, columns)

    @property
    def grid(self) -> tuple[int, int]:
        """The output's height and width."""
        return self.rows.positions, self.columns.positions

    def of(self, image: Array, fill: float = 0) -> Array:
        """Give a view with the axes (batch, row, column, window row, window column, channel)."""
        rows, columns = self.rows, self.columns
        (top, bottom), (left, right) = rows.padding, columns.padding
        if top + bottom + left + right:
            batch, height, width, channels = image.shape
            shape = (batch, top + height + bottom, left + width + right, channels)
            padded = np.full(shape, fill, image.dtype)
            padded[:, top : top + height, left : left + width] = image
            image = padded
        view = sliding_window_view(image, (rows.reach, columns.reach), axis=(1, 2))
        view = view[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
        return view.transpose(0, 1, 2, 4, 5, 3)
