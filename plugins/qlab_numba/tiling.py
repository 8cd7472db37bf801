"""Cutting a layer's work into bands, strips and tiles that suit the processor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qlab import Array
from qlab_numba.loading import compiled_code
from qlab_numba.memory import CACHE_LINE, rounded_up
from qlab_numba.packing import pack_convolution, pack_depthwise
from qlab_numba.processors import Processor, Tile
from qlab_numba.records import SLACK, Centering, Layer, Windows

_BAND_BYTES = 1 << 15
_STRIP_BYTES = 1 << 14  # so that it is still in the first-level cache when it is rescaled
_LEAST_TILES = 4  # in a strip, so that weights from far away are used more than once

Finished = Callable[[Any, int], tuple[Any, int]]
"""(the code that finishes a strip, an output's bytes) -> the layer's code and scratch size"""


def tile_layer(
    weights: Array, bias: Array, centering: Centering, windows: Windows, images: int
) -> Finished:
    """Pack and compile a layer, all but its last stage. One sample holds some NHWC `images`.

    The weights are q_w - z_w, of the shape (outputs, height, width, inputs of one group).
    """
    code, (rows, columns, channels) = compiled_code(), windows
    processor, outputs = code.processor(), len(weights)
    depthwise = weights.shape[3] == 1 and outputs == channels > 1
    band_type = np.dtype(np.int16)
    if processor.dot_product and not depthwise and _fits_int8(weights):
        band_type, centering = _as_bytes(processor, centering)
        # sum((x - zero) * w) = sum(x * w) - zero * sum(w)
        bias = bias - int(centering.zero) * weights.sum(axis=(1, 2, 3), dtype=np.int64)

    is_pointwise = all(s.window == s.stride == 1 and s.span == s.size for s in (rows, columns))
    is_pointwise &= rows.padding == columns.padding == 0
    pixels = rows.positions * columns.positions * (images if is_pointwise else 1)
    tile = _best_tile(processor, pixels, outputs, depthwise)
    block_size, pack = (
        tile.vectors * processor.lanes,
        pack_depthwise if depthwise else pack_convolution,
    )
    stored = weights.astype(np.int16 if band_type == np.int16 else np.int8, copy=False)
    filters = pack(stored, bias, windows, block_size)
    sum_tiles = code.bind(
        code.sum_tiles, filters=filters, tile=tile, band_type=band_type, depthwise=depthwise
    )

    strip_pixels = max(_STRIP_BYTES // (4 * outputs * tile.pixels), _LEAST_TILES) * tile.pixels
    if is_pointwise:
        corners, band_size = np.arange(strip_pixels) * channels, strip_pixels * channels
        loop, sizes = code.multiply_rows, {"rows": pixels, "depth": channels}
    else:
        band_rows, corners, band_size = _band(windows, band_type, tile)
        loop, sizes = code.convolve, {"windows": windows, "images": images, "band_rows": band_rows}
    # A last tile that is not full reads the first window again. Its results are never used.
    corners = np.append(corners, [0] * tile.pixels).astype(np.int64)
    # A step may read past the band's end, but only with weights of 0.
    strip_start = rounded_up((band_size + channels) * band_type.itemsize + SLACK, CACHE_LINE)

    def finished(rescale_strip: Any, output_bytes: int) -> tuple[Any, int]:
        layer = Layer(
            centering=centering,
            band_type=band_type,
            band_size=band_size,
            corners=corners,
            strip_start=strip_start,
            strip_pixels=strip_pixels,
            outputs=outputs,
            output_bytes=output_bytes,
            sum_tiles=sum_tiles,
            rescale_strip=rescale_strip,
        )
        return code.bind(
            loop, layer=layer, **sizes
        ), strip_start + 4 * strip_pixels * outputs + SLACK

    return finished


def _fits_int8(weights: Array) -> bool:
    """Weights with a zero point may need nine bits."""
    return bool(weights.min() >= -128 and weights.max() <= 127)


def _as_bytes(processor: Processor, centering: Centering) -> tuple[np.dtype[Any], Centering]:
    """Give the type of the inputs of the processor's dot product, and how codes become that."""
    if processor.dot_product == "sdot":
        return np.dtype(np.int8), Centering(centering.flip ^ 128, centering.zero - 128)
    return np.dtype(np.uint8), centering


def _best_tile(processor: Processor, pixels: int, outputs: int, depthwise: bool) -> Tile:
    """Give the tile that needs the fewest products and reads, with those that it wastes."""

    def cost(tile: Tile) -> int:
        tiles = math.ceil(pixels / tile.pixels) * math.ceil(
            outputs / tile.vectors / processor.lanes
        )
        return tiles * (3 * tile.pixels * tile.vectors + tile.pixels + tile.vectors)

    return min((t for t in processor.tiles if t.vectors == 2 or not depthwise), key=cost)


def _band(windows: Windows, band_type: np.dtype[Any], tile: Tile) -> tuple[int, Array, int]:
    """Give the output rows of a band, where in it the window of each pixel starts, and its size."""
    rows, columns, channels = windows
    pitch = columns.span * channels
    fitting = _BAND_BYTES // (pitch * rows.stride * band_type.itemsize)
    least = max(math.ceil(_LEAST_TILES * tile.pixels / columns.positions), 4)
    band_rows = math.ceil(rows.positions / max(rows.positions // max(fitting, least), 1))
    down, across = np.arange(band_rows) * rows.stride, np.arange(columns.positions) * columns.stride
    corners = down[:, np.newaxis] * pitch + across * channels
    return band_rows, corners, ((band_rows - 1) * rows.stride + rows.reach) * pitch
