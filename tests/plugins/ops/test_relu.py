"""The ReLU family against LiteRT."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support.agreement import check_random_cases
from support.draws import every_code
from support.tflite_files import OneOp, fed


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
@pytest.mark.parametrize("code", ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"])
def test_equals_litert(code, dtype):
    def make_case(draw):
        x = draw.values(dtype, (1, 50), -9, 9) if dtype == "float32" else every_code(dtype)
        return OneOp(code, [fed(x, *draw.params(dtype))], [draw.output(dtype)])

    check_random_cases(make_case)


def test_negative_codes_can_stand_for_positive_values():
    b = qlab.Builder()
    y = b.op("relu", b.input("x", "int8", (3,), QuantParams(0.5, -128)))
    run = qlab.run(b.build(y), np.int8([-128, -100, 0]))
    assert run[y].tolist() == [-128, -100, 0]
    assert run.real(y).tolist() == [0, 14, 64]


def test_without_output_parameters_it_works_on_raw_codes():
    b = qlab.Builder()
    y = b.op("relu", b.input("x", "int8", (3,), QuantParams(0.5, -128)), quant=None)
    assert qlab.run(b.build(y), np.int8([-100, 0, 7]))[y].tolist() == [0, 0, 7]
