"""The last step of every integer kernel: clamp and add the zero point, or count the values."""

import numpy as np

from qlab_numba.compiler import Buffer, Value, in_separate_vectors, loop
from qlab_numba.compiler.machine_code import processor
from qlab_numba.records import TALLY_COPIES, Sink


def emit(y: Buffer, at: Value | int, values: Value, sink: Sink | None) -> None:
    """Write the codes of int32 values from y[at] on. With no sink, write the values themselves."""
    if sink is None:
        y.view(np.int32)[at] = values
        return
    # Processors have an instruction for this, and the rest then runs on twice as many lanes.
    saturated = values.clip(-(2**15), 2**15 - 1).to(np.int16)
    y[at] = (saturated.clip(sink.low, sink.high) + sink.zero_point).to(np.uint8)


def count_and_clamp(
    values: Buffer, count: Value, y: Buffer, bins: Buffer, first: Value, last: Value, *, sink: Sink
) -> None:
    """Write the codes of int32 values, and add 1 to bins[clamp(value, first, last) - first].

    Neighbours are often equal. In one shared bin, each would wait for the last one's store. So each
    bin has several copies, which the lanes take in turn.
    """
    values, bins, width = values.view(np.int32), bins.view(np.int64), 2 * processor().lanes
    first, last, rest = first.to(np.int32), last.to(np.int32), count % width
    for at, lanes in in_separate_vectors(count, width):
        some = values.load(at, lanes)
        emit(y, at, some, sink)
        values[at] = (some.clip(first, last) - first) * TALLY_COPIES
    for at in loop(rest):
        bins[values[at]] += 1
    for at in loop(count - rest, 2 * TALLY_COPIES):
        for lane in range(2 * TALLY_COPIES):
            place = values[rest + at + lane].to(np.int64) + lane % TALLY_COPIES
            bins[place] += 1
