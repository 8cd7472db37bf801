"""The last step of every integer kernel: add the zero point, clamp, and perhaps count."""

import numpy as np

from qlab_numba.compiled.jit import helper, kernel
from qlab_numba.records import TALLY_COPIES, Int32s, Int64s, Sink

_INT16_LOW, _INT16_HIGH = np.int32(-(2**15)), np.int32(2**15 - 1)


@helper
def emit(values: Int32s, count: int, sink: Sink, start: int) -> None:
    """Write clamp(zero_point + values) to the codes from `start` on. It may overwrite `values`."""
    # Subtract the zero point from the bounds, since adding it to the values could overflow.
    zero_point, codes = sink.zero_point, sink.codes[start:]
    low, high = np.int16(sink.low - zero_point), np.int16(sink.high - zero_point)
    for at in range(count):
        # Processors have an instruction for this, and the rest then runs on twice as many lanes.
        saturated = np.int16(min(max(values[at], _INT16_LOW), _INT16_HIGH))
        codes[at] = min(max(saturated, low), high) + zero_point

    bins = sink.bins
    if len(bins):
        first = np.int32(sink.first - zero_point)
        last = np.int32(first + len(bins) // TALLY_COPIES - 1)
        # Neighbours are often equal. In one shared bin, each would wait for the last one's store.
        for at in range(count):
            values[at] = min(max(values[at], first), last) - first
        for at in range(count):
            bins[np.uint32(values[at]) * TALLY_COPIES + at % TALLY_COPIES] += 1


@kernel
def merge_copies(bins: Int64s, totals: Int64s) -> None:
    """totals[value] = the sum of bins[value, copy] over the copies."""
    for at in range(len(totals)):
        total = 0
        for copy in range(TALLY_COPIES):
            total += bins[at * TALLY_COPIES + copy]
        totals[at] = total
