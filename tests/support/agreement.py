"""Holding qlab to a real runtime."""

import os

import numpy as np

import qlab
from support import oracle
from support.draws import Draw

# More trials find rarer ties: QLAB_TRIALS=2000 make test
TRIALS = int(os.environ.get("QLAB_TRIALS", "40"))
ARITHMETICS = {"reference": "litert-reference", "micro": "tflite-micro", "xnnpack": "xnnpack"}


def assert_same(found, expected, what=""):
    """Integers must be equal. Floats may differ by the error of summing in another order."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.kind in "fc":
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5 * size, err_msg=what)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=what)


def assert_identical(found, expected, what=""):
    np.testing.assert_array_equal(found, expected, err_msg=what, strict=True)


def check_one_op(case, *, compare=assert_same, what=""):
    """Compare a one-op model with LiteRT's reference, and a batch with single runs."""
    (expected,) = oracle.outputs(case.file(), [case.feed])
    graph = case.graph()
    feed = dict(zip(graph.inputs, case.feed, strict=True))
    run = qlab.run(graph, feed)
    assert not any("is not known" in caveat for caveat in run.caveats.values()), what
    for found, wanted in zip(run.outputs, expected, strict=True):
        compare(found, wanted, what)
    _check_batch(graph, feed, what)


def _check_batch(graph, feed, what):
    batched = {name for name, array in feed.items() if array.shape[:1] == (1,)}
    if not batched:
        return
    other = {name: np.flip(array) if name in batched else array for name, array in feed.items()}
    both = {n: np.concatenate([feed[n], other[n]]) if n in batched else feed[n] for n in feed}
    runner = qlab.prepare(graph)
    singles = [runner(feed).outputs, runner(other).outputs]
    runner.reset()
    for found, *parts in zip(runner(both).outputs, *singles, strict=True):
        assert_identical(found, np.concatenate([np.atleast_1d(p) for p in parts]), what)


def check_random_cases(make_case, *, trials=TRIALS, **how):
    """Run `make_case(draw)` with many seeds."""
    for seed in range(trials):
        check_one_op(make_case(Draw(seed)), what=f"seed {seed}", **how)
