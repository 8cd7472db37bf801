"""Element-wise arithmetic against LiteRT."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support.agreement import check_random_cases
from support.draws import like
from support.tflite_files import OneOp, fed, options


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8", "int32"])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_arithmetic_equals_litert(op, dtype):
    def make_case(draw):
        inputs = [draw.tensor(dtype, shape) for shape in draw.broadcasting_shapes()]
        output = draw.output(dtype, draw.pick(0.004, 0.2) if op == "Mul" else 0.1)
        table = options(op, fusedActivationFunction=draw.activation())
        return OneOp(op.upper(), inputs, [output], table)

    check_random_cases(make_case)


@pytest.mark.parametrize("dtype", ["float32", "uint8", "int8"])
@pytest.mark.parametrize("code", ["MAXIMUM"])
def test_selection_equals_litert(code, dtype):
    def make_case(draw):
        params = draw.params(dtype)
        inputs = [fed(draw.values(dtype, shape), *params) for shape in draw.broadcasting_shapes()]
        return OneOp(code, inputs, [like(inputs[0])])

    check_random_cases(make_case)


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
