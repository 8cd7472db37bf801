"""Changes of shape against LiteRT."""

import pytest

import qlab
from support.agreement import check_random_cases
from support.draws import like
from support.tflite_files import OneOp, options, stored


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
def test_reshape_equals_litert(dtype):
    def make_case(draw):
        x = draw.tensor(dtype, draw.shape())
        sizes = [*draw.rng.permutation(x.values.shape).tolist(), *[1] * draw.integer(0, 1)]
        if draw.flag():
            sizes[draw.integer(0, len(sizes) - 1)] = -1
        if draw.flag():
            return OneOp("RESHAPE", [x], [like(x)], options("Reshape", newShape=sizes))
        return OneOp("RESHAPE", [x, stored(sizes)], [like(x)])

    check_random_cases(make_case)


@pytest.mark.parametrize("sizes", [(5,), (-1, 4), (-1, -1), (-2, -3)])
def test_a_shape_that_the_values_do_not_fill(sizes):
    b = qlab.Builder()
    with pytest.raises(qlab.Error, match="6 values of the shape .* do not fill"):
        b.build(b.op("reshape", b.input("x", "float32", (2, 3)), new_shape=sizes))
