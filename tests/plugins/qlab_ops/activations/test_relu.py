"""The ReLU family: cases worked by hand."""

import numpy as np

import qlab
from qlab import QuantParams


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
