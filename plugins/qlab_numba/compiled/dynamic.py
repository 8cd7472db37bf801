"""Layers whose input gets its scale and zero point at run time, from its own range."""

from typing import Any

import numpy as np

from qlab_numba.compiler import (
    Buffer,
    Value,
    Variable,
    call,
    constant,
    in_separate_vectors,
    in_vectors,
    intrinsic,
    loop,
    maximum,
    minimum,
)
from qlab_numba.compiler.machine_code import processor


def find_parameters(
    x: Buffer, second: Buffer, y: Buffer, scratch: Buffer, samples: Value, *, size: Value
) -> Value:
    """y[sample] = (s, z), with s = (max - min) / 255 and z = round(-min / s).

    Tell whether some sample has a NaN, or a range too wide or too narrow for a float32 scale.
    """
    x, y, width = x.view(np.float32), y.view(np.float32), 4 * processor().lanes
    failed = Variable(constant(0, bool))
    for sample in loop(samples):
        lows, highs = (Variable(constant(0, np.float32, width)) for _ in range(2))
        for at, lanes in in_vectors(size, width):
            reals = x.load(sample * size + at, lanes)
            failed.value |= (~reals.equals(reals)).any()
            lows.value, highs.value = minimum(lows.value, reals), maximum(highs.value, reals)
        low, high = lows.value.reduced(minimum), highs.value.reduced(maximum)
        scale = (high - low) / 255
        failed.value |= ~((scale > 0) & (scale < np.inf))
        y[2 * sample], y[2 * sample + 1] = scale, _rounded((0 - low) / scale).clip(0, 255)
    return failed.value


def take_parameter(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    value_type: np.dtype[Any],
) -> None:
    """y = the s of each pair (s, z) as a float32, or its z as a uint8."""
    pairs, y = x.view(np.float32), y.view(value_type)
    for sample in loop(samples):
        y[sample] = pairs[2 * sample] if value_type.kind == "f" else _byte(pairs[2 * sample + 1])


def quantize_dynamically(
    x: Buffer, second: Buffer, y: Buffer, scratch: Buffer, samples: Value, *, size: Value
) -> None:
    """q_y = clamp(z + round(x / s)), where `second` has (s, z) for each sample."""
    x, pairs = x.view(np.float32), second.view(np.float32)
    for sample in loop(samples):
        scale, zero_point = pairs[2 * sample], pairs[2 * sample + 1]
        for at, lanes in in_vectors(size, 2 * processor().lanes):
            steps = _rounded(x.load(sample * size + at, lanes) / scale)
            y[sample * size + at] = _byte((steps + zero_point).clip(0, 255))


def multiply_less_zero_point(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    multiply: Buffer,
    rows: Value,
    columns: Value,
    flip: Value,
    column_sums: Buffer,
) -> None:
    """y = (q_x - z_x) @ w = q_x @ w - z_x * sum(w), where `second` has z_x for each sample."""
    call(multiply, x, second, y, scratch, samples)
    for row in loop(samples * rows):
        sums, zero_point = y.view(np.int32)[row * columns :], second[row // rows] ^ flip
        for at, lanes in in_separate_vectors(columns, processor().lanes):
            sums[at] = sums.load(at, lanes) - zero_point.to(np.int32) * column_sums.load(at, lanes)


def _rounded(reals: Value) -> Value:
    return intrinsic("llvm.rint.{}", reals)


def _byte(whole: Value) -> Value:
    return whole.to(np.int32).to(np.uint8)
