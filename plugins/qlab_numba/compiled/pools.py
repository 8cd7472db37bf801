"""One loop for max pools, average pools and the mean of an image."""

import numpy as np

from qlab_numba.compiled.rescale import rescaler, rounded
from qlab_numba.compiled.sinks import emit
from qlab_numba.compiler import Buffer, Value, Variable, constant, in_vectors, loop, maximum, when
from qlab_numba.compiler.machine_code import processor
from qlab_numba.records import Centering, Scaling, Sink, Windows


def pool(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    centering: Centering,
    windows: Windows,
    images: Value,
    largest: bool,
    mode: str,
    scaling: Scaling | None,
    sink: Sink | None,
) -> None:
    """q_y = clamp(z_y + f(q_x - z_x)), where f is the largest, a rescaled sum, or the average."""
    rows, columns, channels = windows
    zero = centering.zero.to(np.int32)

    def result(image: Buffer, top: Value, left: Value, lanes: int) -> Value:
        total, cells = Variable(constant(0, np.int32, lanes)), Variable(constant(0, np.int32))
        for down in loop(rows.reach, rows.dilation):
            for across in loop(columns.reach, columns.dilation):
                row, column = top + down, left + across
                with when((row >= 0) & (row < rows.size) & (column >= 0) & (column < columns.size)):
                    cell = image.load((row * columns.size + column) * channels, lanes)
                    codes = (cell ^ centering.flip).to(np.int32)
                    total.value = maximum(total.value, codes) if largest else total.value + codes
                    cells.value += 1
        sums: Value = total.value - (zero if largest else zero * cells.value)
        if largest:
            return sums
        if scaling:
            return rescaler(scaling, 0, lanes)(sums)
        return rounded(sums.to(np.float64) / cells.value.to(np.float64), mode)

    for row in loop(samples * images * rows.positions):
        image = x[row // rows.positions * rows.size * columns.size * channels :]
        top = row % rows.positions * rows.stride - rows.padding
        for column in loop(columns.positions):
            left, pixel = (
                column * columns.stride - columns.padding,
                row * columns.positions + column,
            )
            for channel, lanes in in_vectors(channels, processor().lanes):
                emit(y, pixel * channels + channel, result(image[channel:], top, left, lanes), sink)
