"""The tabulated error function, against Python's own."""

import math

import numpy as np
import pytest

from qlab_ops.elementwise.error_function import erf, erfc


@pytest.mark.parametrize(("ours", "theirs"), [(erf, math.erf), (erfc, math.erfc)])
def test_it_is_rounded_to_the_nearest_float32(ours, theirs):
    spread = np.random.default_rng(0).uniform(-12, 12, 30_000)
    x = np.float32([*spread, *np.logspace(-40, 38, 99), 0, np.inf, -np.inf, np.nan])
    expected = np.array([theirs(each) for each in x.tolist()])
    found = ours(x)
    np.testing.assert_allclose(found, expected, rtol=2**-24 + 1e-9, atol=2**-149)
    assert found.dtype == np.float32
    np.testing.assert_array_equal(ours(np.float64(x)), expected)
