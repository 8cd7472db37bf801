"""The kernels that take each value on its own. They are plain loops, which LLVM vectorizes."""

import numpy as np

from qlab_numba.compiled.jit import kernel
from qlab_numba.compiled.rescale import round_to_int32
from qlab_numba.compiled.sinks import emit
from qlab_numba.records import (
    FAR_OUTSIDE,
    Bytes,
    Centering,
    Float32s,
    InputBytes,
    InputFloats,
    Int32s,
    Sink,
)

_STRIP = 2048
_LIMIT = np.float32(FAR_OUTSIDE)


@kernel
def look_up(first: InputBytes, second: InputBytes, table: Int32s, sink: Sink) -> None:
    """q_y = clamp(table[first, second]). With no `second`, the table has one column."""
    values = np.empty(_STRIP, np.int32)
    for start in range(0, len(first), _STRIP):
        count, rows, columns = min(_STRIP, len(first) - start), first[start:], second[start:]
        if len(second):
            for at in range(count):
                values[at] = table[np.uint32(rows[at] * 256 + columns[at])]
        else:
            for at in range(count):
                values[at] = table[rows[at]]
        emit(values, count, sink, start)


@kernel
def clamp(x: InputBytes, flip: np.uint8, low: np.uint8, high: np.uint8, y: Bytes) -> None:
    """q_y = min(max(q_x, low), high), where the bounds are flipped as the bytes are."""
    for at in range(len(x)):
        y[at] = min(max(np.uint8(x[at] ^ flip), low), high) ^ flip


@kernel
def quantize(x: InputFloats, factor: np.float32, divides: bool, mode: int, sink: Sink) -> bool:
    """q_y = clamp(z_y + round(x / factor)), or x * factor. Tell whether there was a NaN."""
    values, has_nan = np.empty(_STRIP, np.int32), False
    for start in range(0, len(x), _STRIP):
        count, reals = min(_STRIP, len(x) - start), x[start:]
        for at in range(count):
            steps = reals[at] / factor if divides else reals[at] * factor
            has_nan |= steps != steps
            steps = steps if steps < _LIMIT else _LIMIT  # which takes the place of NaN too
            values[at] = round_to_int32(steps if steps > -_LIMIT else -_LIMIT, mode)
        emit(values, count, sink, start)
    return has_nan


@kernel
def dequantize(x: InputBytes, centering: Centering, scale: np.float32, y: Float32s) -> None:
    """y = scale * (q_x - z_x). The difference is an exact float32, so this rounds just once."""
    for at in range(len(x)):
        y[at] = scale * np.float32(np.int32((x[at] ^ centering.flip) - centering.zero))
