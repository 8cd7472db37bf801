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


def test_log_softmax_on_codes_is_the_float_answer_and_says_that_litert_may_differ():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 2), QuantParams(np.log(3)))
    run = qlab.run(
        b.build(b.op("log_softmax", x, quant=QuantParams(1 / 16, 127))), np.int8([[0, 1]])
    )
    assert run.outputs[0].tolist() == [[127 - 22, 127 - 5]]  # 16 * log(1/4) and 16 * log(3/4)
    assert run.caveats
