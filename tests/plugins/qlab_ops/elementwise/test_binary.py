"""Element-wise arithmetic: cases worked by hand."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams


def test_add_with_a_multiplier_above_one_where_litert_aborts():
    # The output's step is 2^-22 of the inputs', so any sum but 0 saturates.
    b = qlab.Builder()
    x, y = (b.input(name, "int8", (4,), QuantParams(1.0)) for name in "xy")
    graph = b.build(b.op("add", x, y, quant=QuantParams(2.0**-22, 5)))
    feed = {"x": np.int8([1, 127, -128, 0]), "y": np.int8([-1, 127, -128, 1])}
    assert qlab.run(graph, feed).outputs[0].tolist() == [5, 127, -128, 127]


def test_shapes_that_do_not_broadcast():
    b = qlab.Builder()
    with pytest.raises(qlab.Error, match=r"\(2, 3\) and \(2,\) do not broadcast"):
        b.build(b.op("add", b.input("a", "float32", (2, 3)), b.input("b", "float32", (2,))))


def test_a_quantized_sum_needs_output_parameters():
    b = qlab.Builder()
    x = b.input("x", "int8", (2,), QuantParams(1.0))
    with pytest.raises(qlab.Error, match="has no scale and zero point; give it some with quant="):
        qlab.prepare(b.build(b.op("add", x, x)))
