"""The shortcuts give the codes of the stages, which are held to the runtimes elsewhere."""

import numpy as np
import pytest

from qlab.quant import RESCALES, Clamp, Multiplier
from qlab_ops.fast_paths.merged_rounding import merged_requantizer


@pytest.mark.parametrize("rule", ["double", "up"])
@pytest.mark.parametrize(("zero_point", "low"), [(-128, -128), (5, 5), (5, -128), (127, -128)])
def test_one_shift_equals_two_roundings(rule, zero_point, low):
    rng = np.random.default_rng(0)
    reals = [0.999, 0.5, 0.25, 2.0**-9, 2.0**-31, 2.0**-32, 2.0**-40, *rng.uniform(0, 0.1, 4)]
    multiplier, bias = Multiplier.from_real(reals), rng.integers(-9, 9, len(reals))
    # Small sums hit ties, and the largest come next to the ends of an int32.
    sums = rng.integers(-(2**31) + 9, 2**31 - 9, (7001, len(reals))) >> rng.integers(
        0, 31, (7001, 1)
    )
    clamp = Clamp(low, 127, -128, 127)
    requantize = merged_requantizer(
        RESCALES[rule], multiplier, bias, zero_point, clamp, np.dtype("int8")
    )
    expected = np.clip(RESCALES[rule](sums + bias, multiplier) + zero_point, low, 127)
    np.testing.assert_array_equal(requantize(sums.astype(np.float64)), expected)
