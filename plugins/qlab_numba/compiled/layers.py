"""One kernel for convolutions, depthwise convolutions and dense layers.

It takes the output rows of all samples as one long list, and works on pieces that fit the cache:

1. A *band* holds the input lines under some output rows: padded, and less their zero point.
2. A *strip* holds the int32 sums of some of the band's pixels, which are computed tile by tile.
3. The strip is rescaled, clamped and stored as codes.
"""

import numpy as np

from qlab_numba.compiled.jit import helper, kernel
from qlab_numba.compiled.rescale import rescale
from qlab_numba.compiled.sinks import emit
from qlab_numba.compiled.tiles import sum_across_channels, sum_within_channels
from qlab_numba.records import (
    TILE_CHANNELS,
    TILE_PIXELS,
    Centering,
    Filters,
    InputBytes,
    Int16s,
    Int64s,
    Scaling,
    Sink,
    Sweep,
    Windows,
)

_BAND_VALUES = 1 << 15  # of int16, for the second-level cache
_STRIP_VALUES = 1 << 11  # of int32, for the first-level cache
_LEAST_TILES = 4  # in a strip, so that weights from far away are used more than once


@helper
def _top_line(rows: Sweep, row: int) -> int:
    """Return the first line under an output row, with all padded samples one below the other."""
    return row // rows.positions * rows.span + row % rows.positions * rows.stride


@helper
def _fill_band(
    band: Int16s, x: InputBytes, centering: Centering, windows: Windows, top: int, bottom: int
) -> None:
    """Copy q - z of some lines into the band. Its side margins are never written, and stay 0."""
    rows, columns, channels = windows
    pitch, margin = columns.span * channels, columns.padding * channels
    length = min(columns.size * channels, pitch - margin)  # no window may reach the last columns
    for line in range(top, bottom):
        sample, row = line // rows.span, line % rows.span - rows.padding
        target = band[(line - top) * pitch + margin :]
        if 0 <= row < rows.size:
            source = x[(sample * rows.size + row) * columns.size * channels :]
            for at in range(length):
                target[at] = (source[at] ^ centering.flip) - centering.zero
        else:
            for at in range(length):
                target[at] = 0


@helper
def _find_corners(corners: Int64s, windows: Windows, first_row: int, end_row: int) -> None:
    """Note where in the band the window of each pixel starts."""
    rows, columns, channels = windows
    top, pixel = _top_line(rows, first_row), 0
    for row in range(first_row, end_row):
        corner = (_top_line(rows, row) - top) * columns.span * channels
        for _ in range(columns.positions):
            corners[pixel] = corner
            pixel, corner = pixel + 1, corner + columns.stride * channels


@kernel
def convolve(
    centering: Centering,
    windows: Windows,
    filters: Filters,
    scaling: Scaling,
    x: InputBytes,
    sink: Sink,
) -> None:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * weights) + bias) * multiplier))."""
    rows, columns, channels = windows
    all_rows = len(x) // (rows.size * columns.size * channels) * rows.positions
    pitch = columns.span * channels
    band_rows = max(_BAND_VALUES * rows.positions // (pitch * rows.span), TILE_PIXELS)
    band_rows = max(min(band_rows // TILE_PIXELS * TILE_PIXELS, all_rows), 1)
    strip_pixels = max(_STRIP_VALUES // (filters.outputs * TILE_PIXELS), _LEAST_TILES) * TILE_PIXELS

    # Each buffer has room for a last tile that is not full. Its results are never used.
    # From one sample's last row to the next one's first, the window moves by its whole reach.
    crossings = (band_rows + rows.positions - 2) // rows.positions
    lines = (band_rows - 1) * rows.stride + crossings * max(rows.reach - rows.stride, 0)
    band = np.zeros((lines + rows.reach) * pitch + channels + TILE_CHANNELS, np.int16)
    corners = np.zeros(band_rows * columns.positions + TILE_PIXELS, np.int64)
    sums = np.empty(strip_pixels * filters.outputs + TILE_CHANNELS, np.int32)

    for first_row in range(0, all_rows, band_rows):
        end_row = min(first_row + band_rows, all_rows)
        top, bottom = _top_line(rows, first_row), _top_line(rows, end_row - 1) + rows.reach
        _fill_band(band, x, centering, windows, top, bottom)
        _find_corners(corners, windows, first_row, end_row)
        pixels = (end_row - first_row) * columns.positions
        for pixel in range(0, pixels, strip_pixels):
            count = min(strip_pixels, pixels - pixel)
            if filters.depthwise:
                sum_within_channels(band, corners[pixel:], count, filters, sums)
            else:
                sum_across_channels(band, corners[pixel:], count, filters, sums)
            rescale(sums, count * filters.outputs, scaling)
            start = (first_row * columns.positions + pixel) * filters.outputs
            emit(sums, count * filters.outputs, sink, start)
