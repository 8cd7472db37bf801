"""The last step of every integer kernel: add the zero point, clamp, and perhaps count."""

import numpy as np

from qlab_numba.compiled.jit import helper
from qlab_numba.records import TALLY_COPIES, Int32s, Sink


@helper
def emit(values: Int32s, count: int, sink: Sink, start: int) -> None:
    """Write clamp(zero_point + values) to the codes from `start` on. It may spoil `values`."""
    # The bounds move in place of the values, to which adding the zero point could overflow.
    zero_point, codes = sink.zero_point, sink.codes[start:]
    low, high = np.int32(sink.low - zero_point), np.int32(sink.high - zero_point)
    for at in range(count):
        codes[at] = min(max(values[at], low), high) + zero_point

    bins = sink.bins
    if len(bins):
        first = np.int32(sink.first - zero_point)
        last = np.int32(first + len(bins) // TALLY_COPIES - 1)
        # Neighbours are often equal. In one shared bin, each would wait for the last one's store.
        for at in range(count):
            values[at] = min(max(values[at], first), last) - first
        for at in range(count):
            bins[np.uint32(values[at]) * TALLY_COPIES + at % TALLY_COPIES] += 1
