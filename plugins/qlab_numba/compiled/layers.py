"""Convolutions, depthwise convolutions and dense layers, in pieces that fit the cache.

A *band* holds some lines of the input: padded, and in the type that the dot product takes. The
loops here fill one band after another, and hand each to the loop over its tiles.
"""

import numpy as np

from qlab_numba.compiler import Buffer, Value, call, constant, in_vectors, loop, minimum, when
from qlab_numba.compiler.machine_code import processor
from qlab_numba.records import Layer, Windows


def convolve(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    layer: Layer,
    windows: Windows,
    images: Value,
    band_rows: Value,
) -> None:
    """q_y = clamp(z_y + round((sum((q_x - z_x) * weights) + bias) * multiplier)), over windows."""
    rows, columns, channels = windows
    band = scratch.view(layer.band_type)
    pitch, margin = columns.span * channels, columns.padding * channels
    length = minimum(columns.size * channels, pitch - margin)  # no window may reach the last ones
    lines = (band_rows - 1) * rows.stride + rows.reach
    _pad(band, lines * pitch, layer)  # the side margins are never written again
    for image in loop(samples * images):
        for first_row in loop(rows.positions, band_rows):
            count = minimum(band_rows, rows.positions - first_row)
            for line in loop((count - 1) * rows.stride + rows.reach):
                row = first_row * rows.stride - rows.padding + line
                target, is_on_image = band[line * pitch + margin :], (row >= 0) & (row < rows.size)
                with when(is_on_image):
                    source = x[(image * rows.size + row) * columns.size * channels :]
                    _convert(source, target, length, layer)
                with when(~is_on_image):
                    _pad(target, length, layer)
            first_pixel = (image * rows.positions + first_row) * columns.positions
            _compute_band(scratch, count * columns.positions, y, first_pixel, layer)


def multiply_rows(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    layer: Layer,
    rows: Value,
    depth: Value,
    band_pixels: Value,
) -> None:
    """The same for a dense layer or a window of one pixel. A band may then span many samples."""
    for first in loop(samples * rows, band_pixels):
        count = minimum(band_pixels, samples * rows - first)
        _convert(x[first * depth :], scratch.view(layer.band_type), count * depth, layer)
        _compute_band(scratch, count, y, first, layer)


def _convert(codes: Buffer, band: Buffer, count: Value, layer: Layer) -> None:
    """Copy codes into the band. As int16 they lose their zero point, and as bytes they keep one."""
    for at, lanes in in_vectors(count, 4 * processor().lanes // band.dtype.itemsize):
        values = (codes.load(at, lanes) ^ layer.centering.flip).to(band.dtype)
        band[at] = values - layer.centering.zero if band.dtype == np.int16 else values


def _pad(band: Buffer, count: Value | int, layer: Layer) -> None:
    """Fill a part of the band with what stands for the real value 0."""
    zero = constant(0, np.int16) if band.dtype == np.int16 else layer.centering.zero.to(band.dtype)
    for at, lanes in in_vectors(count, 4 * processor().lanes // band.dtype.itemsize):
        band[at] = zero.repeated(lanes)


def _compute_band(band: Buffer, pixels: Value, y: Buffer, first: Value, layer: Layer) -> None:
    """Turn a band into the outputs from the pixel `first` on."""
    call(layer.compute_tiles, band, layer.corners, pixels, y[first * layer.pixel_bytes :])
