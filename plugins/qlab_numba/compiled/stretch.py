"""The loop that runs one node after another, with no Python between them."""

import numpy as np

from qlab_numba.compiler import Buffer, Value, Variable, call, loop

_BUFFERS = 4  # x, second, y and scratch


def run_calls(calls: Buffer, count: Value, regions: Value, samples: Value) -> Value:
    """Make `count` calls. Give 0, unless one of them has met a value that it cannot take.

    A call is a row of numbers. The first two are the span of its table. Then each buffer has four:
    a region, an offset in it, its bytes for each sample, and its other bytes. `regions` points to
    the addresses of the arena, the inputs and the outputs, which alone change from run to run.
    """
    calls, failed = calls.view(np.int64), Variable(0)
    addresses, row_length = Buffer.at(regions, np.int64), 2 + 4 * _BUFFERS
    for index in loop(count):
        row, buffers = calls[index * row_length :], []
        for at in range(2, row_length, 4):
            start, size = addresses[row[at]] + row[at + 1], samples * row[at + 2] + row[at + 3]
            buffers.append(Buffer(start, start + size, np.dtype(np.uint8)))
        failed.value |= call(Buffer(row[0], row[1], calls.dtype), *buffers, samples)
    return failed.value
