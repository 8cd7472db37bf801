"""Softmax against LiteRT."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support.agreement import check_random_cases
from support.tflite_files import OneOp, options, result

OUTPUTS = {"float32": (), "uint8": (1 / 256, 0), "int8": (1 / 256, -128)}


@pytest.mark.parametrize("dtype", OUTPUTS)
def test_equals_litert(dtype):
    def make_case(draw):
        shape = (*draw.shape(0, 3), draw.pick(1, 2, 3, 10, 100))
        x = draw.tensor(dtype, shape, near=draw.pick(0.002, 0.03, 0.2, 3))
        table = options("Softmax", beta=draw.pick(1.0, 1.0, 0.3, 2.5))
        return OneOp("SOFTMAX", [x], [result(dtype, *OUTPUTS[dtype])], table)

    check_random_cases(make_case)


def softmax_of_equal_codes(count, output=QuantParams(1 / 256, -128)):  # noqa: B008
    b = qlab.Builder()
    x = b.input("x", "int8", (1, count), QuantParams(0.1))
    return qlab.run(b.build(b.op("softmax", x, quant=output)), np.zeros((1, count))).outputs[0]


@pytest.mark.parametrize(("count", "share"), [(256, 1), (511, 1), (513, 0), (5000, 0)])
def test_many_equal_inputs_where_litert_aborts(count, share):
    assert set(softmax_of_equal_codes(count).ravel()) == {-128 + share}  # round(256 / count)


def test_other_output_parameters_are_refused():
    with pytest.raises(qlab.Error, match="needs the scale 1/256 and the zero point -128"):
        softmax_of_equal_codes(4, QuantParams(1 / 255, -128))
