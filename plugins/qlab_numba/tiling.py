"""Cutting a layer's work into bands and tiles that suit the processor."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab import Array
from qlab_numba.loading import compiled_code
from qlab_numba.packing import pack_convolution, pack_depthwise
from qlab_numba.processors import Processor, Tile
from qlab_numba.records import SLACK, Centering, Filters, Layer, Scaling, Sink, Windows

_BAND_BYTES = 1 << 14  # so that it stays in the first-level cache
_LEAST_TILES = 8  # in a band, so that weights from far away are used more than once


@dataclass(frozen=True)
class Band:
    """The loop that fills bands, with its sizes. `corners` and `size` count values."""

    loop: Callable[..., None]
    sizes: Mapping[str, Any]
    corners: Array  # where the window of each pixel starts
    size: int


@dataclass(frozen=True)
class TiledLayer:
    """A layer with its weights packed. Only what becomes of its sums is still open."""

    filters: Filters
    tile: Tile
    depthwise: bool
    centering: Centering
    band_type: np.dtype[Any]
    band: Band
    overhang: int

    @property
    def band_bytes(self) -> int:
        """The memory that it works in. A step may read past the band, with weights of 0."""
        return (self.band.size + self.overhang) * self.band_type.itemsize + SLACK

    def for_rows(self, rows: int) -> "TiledLayer":
        """Give a dense layer for samples of another number of rows."""
        return replace(self, band=replace(self.band, sizes={**self.band.sizes, "rows": rows}))

    def compile(self, scaling: Scaling | None, sink: Sink | None) -> Any:
        """Give the code that runs the layer. With no sink, it writes int32 values."""
        code = compiled_code()
        compute_tiles = code.bind(
            code.compute_tiles,
            filters=self.filters,
            tile=self.tile,
            band_type=self.band_type,
            depthwise=self.depthwise,
            scaling=scaling,
            sink=sink,
        )
        corners = np.ravel(self.band.corners * self.band_type.itemsize).astype(np.int64)
        pixel_bytes = self.filters.outputs * (1 if sink else 4)
        layer = Layer(self.centering, self.band_type, corners, compute_tiles, pixel_bytes)
        return code.bind(self.band.loop, layer=layer, **self.band.sizes)


def tile_layer(
    weights: Array, bias: Array, centering: Centering, windows: Windows, images: int
) -> TiledLayer:
    """Lay out a layer of which one sample holds some NHWC `images`.

    The weights are q_w - z_w as int16, of the shape (outputs, height, width, inputs of one group).
    """
    (rows, columns, channels), processor = windows, compiled_code().processor()
    depthwise = weights.shape[3] == 1 and len(weights) == channels > 1
    band_type = np.dtype(np.int16)
    if processor.dot_product and not depthwise and _fits_int8(weights):
        band_type, centering = _as_bytes(processor, centering)
        # sum((x - zero) * w) = sum(x * w) - zero * sum(w)
        bias = bias - int(centering.zero) * weights.sum(axis=(1, 2, 3), dtype=np.int64)
        weights = weights.astype(np.int8)

    is_pointwise = all(
        (each.window, each.stride, each.padding, each.span) == (1, 1, 0, each.size)
        for each in (rows, columns)
    )
    pixels = rows.positions * columns.positions * (images if is_pointwise else 1)
    tile = _best_tile(processor, pixels, len(weights), depthwise)
    block_size, values = tile.channels(processor.lanes), _BAND_BYTES // band_type.itemsize
    if depthwise:
        if not is_pointwise:
            weights, bias, windows = _with_pixels_joined(weights, bias, windows, block_size)
        filters = pack_depthwise(weights, bias, windows, block_size)
    else:
        filters = pack_convolution(weights, bias, windows, block_size, 2 if tile.folded else 1)
    if is_pointwise:
        band = _band_of_pixels(pixels, channels, values // max(channels, len(weights)), tile)
    else:
        band = _band_of_lines(windows, images, values, tile)
    return TiledLayer(filters, tile, depthwise, centering, band_type, band, overhang=channels)


def _fits_int8(weights: Array) -> bool:
    """Weights with a zero point may need nine bits."""
    return bool(weights.min() >= -128 and weights.max() <= 127)


def _as_bytes(processor: Processor, centering: Centering) -> tuple[np.dtype[Any], Centering]:
    """Give the type of the inputs of the processor's dot product, and how codes become that."""
    if processor.dot_product == "sdot":
        return np.dtype(np.int8), Centering(centering.flip ^ 128, centering.zero - 128)
    return np.dtype(np.uint8), centering


def _with_pixels_joined(
    weights: Array, bias: Array, windows: Windows, block_size: int
) -> tuple[Array, Array, Windows]:
    """Let some neighbours count as one pixel of a depthwise layer, whose channels fill no block."""
    columns, fitting = windows.columns, block_size // len(weights)
    if columns.stride > 1 or fitting < 2:
        return weights, bias, windows
    count = max(each for each in range(1, fitting + 1) if columns.positions % each == 0)
    columns = columns._replace(stride=count, positions=columns.positions // count)
    return (
        np.concatenate([weights] * count),
        np.tile(bias, count),
        windows._replace(columns=columns),
    )


def _best_tile(processor: Processor, pixels: int, outputs: int, depthwise: bool) -> Tile:
    """Give the tile that needs the fewest products and reads, with those that it wastes."""

    def cost(tile: Tile) -> float:
        blocks = math.ceil(outputs / tile.channels(processor.lanes))
        step = 3 * tile.pixels * tile.vectors + tile.pixels + tile.vectors
        steps = 0.6 if tile.folded else 1  # half as many, but with more work after them
        return math.ceil(pixels / tile.pixels) * blocks * step * steps

    tiles = (t for t in processor.tiles if not depthwise or (t.vectors == 2 and not t.folded))
    return min(tiles, key=cost)


def _band_of_pixels(pixels: int, channels: int, fitting: int, tile: Tile) -> Band:
    """Give the band of a layer that takes each pixel on its own. About `fitting` go into one."""
    count = max(fitting // tile.pixels, _LEAST_TILES) * tile.pixels
    sizes = {"rows": pixels, "depth": channels, "band_pixels": count}
    return Band(compiled_code().multiply_rows, sizes, np.arange(count) * channels, count * channels)


def _band_of_lines(windows: Windows, images: int, values: int, tile: Tile) -> Band:
    """Give the band of a layer with windows, of about so many `values`."""
    rows, columns, channels = windows
    pitch = columns.span * channels
    # Neighbouring bands share some lines, which with few rows would be most of them.
    least = max(math.ceil(_LEAST_TILES * tile.pixels / columns.positions), 2 * rows.window)
    bands = max(rows.positions // max(values // (pitch * rows.stride), least), 1)
    band_rows = math.ceil(rows.positions / bands)
    down, across = np.arange(band_rows) * rows.stride, np.arange(columns.positions) * columns.stride
    corners = down[:, np.newaxis] * pitch + across * channels
    size = ((band_rows - 1) * rows.stride + rows.reach) * pitch
    sizes = {"windows": windows, "images": images, "band_rows": band_rows}
    return Band(compiled_code().convolve, sizes, corners, size)
