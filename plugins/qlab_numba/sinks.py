"""Turn a function that writes to a `Sink` into a plan.

The plan's `run` gives the codes. Its `tallied` also counts the values from before the clamp.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from qlab import Array, Declined, Error, Plan, Shape, Site
from qlab.quant import Clamp
from qlab_numba.loading import compiled_code
from qlab_numba.records import FAR_OUTSIDE, TALLY_COPIES, Sink

NewOutput: TypeAlias = Callable[[Shape], tuple[Array, Sink]]
"""(shape) -> an empty array for the output, and the sink that writes to it."""

_NO_BINS = np.zeros(0, np.int64)


def clamp_of(plain: Plan) -> Clamp:
    """Return the clamp of a NumPy plan. A plugin's own kernel may have none."""
    if plain.clamp is None or plain.unclamped is None:
        raise Declined("the NumPy kernel does not show its values before the clamp")
    return plain.clamp


def compiled_plan(
    plain: Plan, site: Site, compute: Callable[..., Array], *, zero_point: int
) -> Plan:
    """Return a NumPy plan with its running replaced by `compute(new_output, *input arrays)`."""
    clamp, dtype = clamp_of(plain), site.output.dtype
    zero, low, high = map(np.int16, (zero_point, clamp.low, clamp.high))
    merge_copies = compiled_code().merge_copies

    def new_output(bins: Array, first: np.int32, shape: Shape) -> tuple[Array, Sink]:
        codes = np.empty(math.prod(shape), np.uint8)
        sink = Sink(codes, zero, low, high, bins, first)
        return codes.view(dtype).reshape(shape), sink

    def tallied(counts: Array, first: int, *inputs: Array | None) -> Array:
        if abs(first) + len(counts) > FAR_OUTSIDE // 4:
            raise Error(f"Values that are counted must lie within {FAR_OUTSIDE // 4} of zero.")
        bins = np.zeros(len(counts) * TALLY_COPIES, np.int64)
        output = compute(partial(new_output, bins, np.int32(first)), *inputs)
        merge_copies(bins, totals := np.empty(len(counts), np.int64))
        counts += totals
        return output

    run = partial(compute, partial(new_output, _NO_BINS, np.int32(0)))
    # The kernels work on pieces of a fixed size, so only the output grows with the batch.
    return replace(plain, run=run, tallied=tallied, footprint=dtype.itemsize)
