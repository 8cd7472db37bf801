import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support.agreement import TRIALS
from support.draws import Draw


def softmax(x, params, **attrs):
    b = qlab.Builder()
    out = QuantParams(1 / 256, int(np.iinfo(x.dtype).min))
    return b.build(b.op("softmax", b.input("x", x.dtype, x.shape, params), quant=out, **attrs))


def test_random_rows(check):
    for seed in range(2 * TRIALS):
        draw = Draw(seed)
        dtype, length = draw.pick("int8", "uint8"), draw.pick(1, 2, 10, 33, 1001)
        x = draw.values(dtype, (*draw.shape(1, 3), length))
        params = QuantParams(draw.pick(0.001, 0.02, 0.1, 0.7, 5.0), draw.integer(0, 100))
        check(softmax(x, params, beta=draw.pick(1.0, 0.3, 2.0)), {"x": x}, "litert-reference")


@pytest.mark.parametrize("length", [1, 2, 255, 256, 257, 511, 512, 4095, 4096, 5000])
def test_equal_codes_which_give_the_largest_sum(length, check):
    x = np.full((1, length), 7, np.int8)
    check(softmax(x, QuantParams(0.1)), {"x": x}, "litert-reference")
