"""Pools against LiteRT."""

import pytest

from support.agreement import check_random_cases
from support.draws import like
from support.tflite_files import PADDINGS, OneOp, options


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int16"])
@pytest.mark.parametrize("code", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_equals_litert(code, dtype):
    check_random_cases(lambda draw: pool_case(draw, code, dtype))


def pool_case(draw, code, dtype):
    window, stride = draw.shape(2, 2, 5), draw.shape(2, 2, 3)
    padding = draw.pick("same", "valid")
    image = [draw.integer(size if padding == "valid" else 1, 12) for size in window]
    x = draw.tensor(dtype, (draw.pick(1, 2), *image, draw.integer(1, 9)))
    table = options(
        "Pool2D",
        padding=PADDINGS[padding],
        strideH=stride[0],
        strideW=stride[1],
        filterHeight=window[0],
        filterWidth=window[1],
        fusedActivationFunction=draw.activation(),
    )
    return OneOp(code, [x], [like(x)], table)
