"""The softmax of 8-bit codes in fixed point. The plain kernel in `qlab_ops` explains its steps."""

import numpy as np

from qlab_numba.compiled.sinks import emit
from qlab_numba.compiler import Buffer, Value, Variable, constant, intrinsic, loop, maximum, minimum
from qlab_numba.records import Sink


def softmax(
    x: Buffer,
    second: Buffer,
    y: Buffer,
    scratch: Buffer,
    samples: Value,
    *,
    rows: Value,
    length: Value,
    flip: Value,
    exponentials: Buffer,
    sink: Sink | None,
) -> None:
    """q_y = clamp(z_y + round(256 * e / sum(e))), where e = exponentials[max(q_x) - q_x]."""
    for start in loop(samples * rows * length, length):
        codes, largest, total = x[start:], Variable(constant(0, np.uint8)), Variable(0)
        for at in loop(length):
            largest.value = maximum(largest.value, codes[at] ^ flip)
        for at in loop(length):
            exponential = exponentials[largest.value - (codes[at] ^ flip)]
            total.value += _shift_half_up(exponential, 12)
        bits = 64 - intrinsic("llvm.ctlz.{}", total.value, constant(0, bool))
        fraction = (total.value << maximum(31 - bits, 0)) >> maximum(bits - 31, 0)
        reciprocal = _half_reciprocal(fraction)
        for at in loop(length):
            product = _times(reciprocal, exponentials[largest.value - (codes[at] ^ flip)])
            emit(y, start + at, _shift_half_up(product, bits + 3).to(np.int32), sink)


def _shift_half_up(value: Value, bits: Value | int) -> Value:
    return (value + (1 << (bits - 1))) >> bits


def _times(first: Value, second: Value | int) -> Value:
    return _shift_half_up(first * second, 31)


def _half_reciprocal(x: Value) -> Value:
    """Give 1 / (2 * x) in Q0, for x in [1/2, 1) in Q0, by three Newton steps."""
    estimate = round(12 / 17 * 2**31) + _times(x, round(-8 / 17 * 2**31))
    for _ in range(3):
        estimate += 4 * _times(estimate, 2**29 - _times(x, estimate))
    return minimum(2 * estimate, 2**31 - 1)
