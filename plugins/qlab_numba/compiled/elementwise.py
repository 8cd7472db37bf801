"""The loops that take each value on its own. `size` is the number of values in one sample."""

from typing import Any

import numpy as np

from qlab_numba.compiled.rescale import rounded
from qlab_numba.compiled.sinks import emit
from qlab_numba.compiler import Buffer, Value, Variable, constant, in_vectors, loop
from qlab_numba.compiler.machine_code import processor
from qlab_numba.records import Centering, Sink


def look_up(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    size: Value,
    table: Buffer,
    has_second: bool,
) -> None:
    """y = table[x], or table[x, second]."""
    y = y.view(table.dtype)
    for start, count in in_vectors(samples * size, 8):
        for step in range(count):  # one by one, since processors gather no bytes
            index = x[start + step].to(np.int64)
            if has_second:
                index = (index << 8) | second[start + step].to(np.int64)
            y[start + step] = table[index]


def clamp(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    size: Value,
    flip: Value,
    low: Value,
    high: Value,
) -> None:
    """q_y = min(max(q_x, low), high), where the bounds are flipped as the bytes are."""
    for at, lanes in in_vectors(samples * size, 4 * processor().lanes):
        y[at] = (x.load(at, lanes) ^ flip).clip(low, high) ^ flip


def quantize(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    size: Value,
    factor: Value,
    divides: bool,
    mode: str,
    sink: Sink | None,
) -> Value:
    """q_y = clamp(z_y + round(x / factor)), or x * factor. Tell whether there was a NaN."""
    has_nan = Variable(constant(0, bool))
    for at, lanes in in_vectors(samples * size, 2 * processor().lanes):
        reals = x.view(np.float32).load(at, lanes)
        steps = reals / factor if divides else reals * factor
        has_nan.value |= (~steps.equals(steps)).any()
        emit(y, at, rounded(steps, mode), sink)
    return has_nan.value


def dequantize(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    size: Value,
    centering: Centering,
    scale: Value,
) -> None:
    """y = scale * (q_x - z_x). The difference is an exact float32, so this rounds just once."""
    for at, lanes in in_vectors(samples * size, processor().lanes):
        steps = (x.load(at, lanes) ^ centering.flip).to(np.int32) - centering.zero.to(np.int32)
        y.view(np.float32)[at] = steps.to(np.float32) * scale


def transpose(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    matrices: Value,
    rows: Value,
    columns: Value,
    value_type: np.dtype[Any],
) -> None:
    """y[matrix, column, row] = x[matrix, row, column]."""
    x, y = x.view(value_type), y.view(value_type)
    for start in loop(samples * matrices * rows * columns, rows * columns):
        for column in loop(columns):
            for row in loop(rows):
                y[start + column * rows + row] = x[start + row * columns + column]
