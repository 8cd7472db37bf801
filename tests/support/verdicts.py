"""What a real runtime does with a one-op model: runs it rightly, gets it wrong, or refuses it."""

from contextlib import suppress

import numpy as np

import qlab
from support import oracle

_ROUNDING = 2  # 8-bit codes. Rounding moves a result no further, and a fault moves it far.


def is_near(found, expected):
    if found.size != expected.size:
        return False
    if expected.dtype == bool:
        return np.array_equal(found.ravel(), expected.ravel())
    if expected.dtype.kind in "fc":
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(found.ravel(), expected.ravel(), 0.02, 0.02 * size, equal_nan=True)
    gaps = np.abs(found.ravel().astype(int) - expected.ravel())
    return gaps.max(initial=0) <= _ROUNDING * (256 if expected.dtype == np.int16 else 1)


def verdict(case, kernels, meant=None):
    """Give (the case's graph, and "runs", "miscomputes" or "refuses").

    The right outputs are `meant`, or else qlab's, which other tests hold to LiteRT's reference.
    """
    graph, expected = case.graph(), meant
    with suppress(qlab.Error), np.errstate(all="ignore"):
        feed = dict(zip(graph.inputs, case.feed, strict=True))
        expected = expected or qlab.run(graph, feed, backend="numpy").outputs
    shaped = expected
    with suppress(oracle.RefusedError):
        shaped = shaped or oracle.outputs(case.file(), [case.feed])[0]
    case = case.with_shapes(shaped or [case.feed[0]] * len(case.outputs))
    try:
        (found,) = oracle.outputs(case.file(), [case.feed], kernels)
    except oracle.RefusedError:
        return case.graph(), "refuses"
    is_right = expected is None or all(map(is_near, found, expected))
    return case.graph(), "runs" if is_right else "miscomputes"
