"""Softmax: cases worked by hand."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams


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
