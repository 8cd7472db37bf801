"""One kernel for max pools, average pools and the mean of an image."""

import numpy as np

from qlab_numba.compiled.jit import helper, kernel
from qlab_numba.compiled.rescale import rescale, round_to_int32
from qlab_numba.compiled.sinks import emit
from qlab_numba.records import (
    AVERAGE,
    LANES,
    LARGEST,
    RESCALED_SUM,
    Centering,
    InputBytes,
    Int32s,
    Scaling,
    Sink,
    Windows,
)


@helper
def _fold_window(
    totals: Int32s,
    image: InputBytes,
    flip: np.uint8,
    windows: Windows,
    top: int,
    left: int,
    kind: int,
) -> int:
    """Sum the bytes of one window, or find the largest. Give how many cells are on the image."""
    rows, columns, channels = windows
    for channel in range(channels):
        totals[channel] = 0
    cells = 0
    for row in range(top, top + rows.reach, rows.dilation):
        for column in range(left, left + columns.reach, columns.dilation):
            if 0 <= row < rows.size and 0 <= column < columns.size:
                cell = image[(row * columns.size + column) * channels :]
                cells += 1
                for channel in range(channels):
                    total, code = totals[channel], np.int32(cell[channel] ^ flip)
                    totals[channel] = max(total, code) if kind == LARGEST else total + code
    return cells


@kernel
def pool(
    centering: Centering,
    windows: Windows,
    kind: int,
    mode: int,
    scaling: Scaling,
    x: InputBytes,
    sink: Sink,
) -> None:
    """q_y = clamp(z_y + f(q_x - z_x)), where f is the largest, the average or a rescaled sum."""
    rows, columns, channels = windows
    image_size, row_size = rows.size * columns.size * channels, columns.positions * channels
    results = np.empty(row_size + LANES, np.int32)
    for row in range(len(x) // image_size * rows.positions):
        image = x[row // rows.positions * image_size :]
        top = row % rows.positions * rows.stride - rows.padding
        for column in range(columns.positions):
            left, totals = column * columns.stride - columns.padding, results[column * channels :]
            cells = _fold_window(totals, image, centering.flip, windows, top, left, kind)
            zero = centering.zero if kind == LARGEST else centering.zero * cells
            for channel in range(channels):
                total = np.int32(totals[channel] - zero)
                totals[channel] = round_to_int32(total / cells, mode) if kind == AVERAGE else total
        if kind == RESCALED_SUM:
            rescale(results, row_size, scaling)
        emit(results, row_size, sink, row * row_size)
