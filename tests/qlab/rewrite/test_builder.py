import numpy as np
import pytest

import qlab
from qlab import QuantParams


def test_types_and_shapes_come_from_the_definitions():
    b = qlab.Builder()
    q = b.input("q", "uint8", (1, 4), quant=QuantParams(scale=0.05, zero_point=10))
    y = b.op("relu", b.op("mul", b.op("cast", q, to="float32"), b.constant(np.float32(0.5))))
    assert b.build(outputs=[y]).tensors[y].describe() == "float32[1,4]"
    assert b.build(outputs=[y], infer=False).tensors[y].describe() == "unknown"
    for infer in (True, False):
        run = qlab.run(b.build([y], infer=infer), np.uint8([[0, 1, 2, 255]]))
        assert run[y].tolist() == [[0, 0.5, 1, 127.5]]


def test_an_unknown_size_is_carried_along():
    b = qlab.Builder()
    y = b.op("max_pool2d", b.input("x", "int8", (None, 8, 8, 3), QuantParams(2.0)), window=3)
    assert b.build(y).tensors[y].describe() == "int8[?,6,6,3] s=2 z=0"


def test_python_numbers_become_32_bit():
    b = qlab.Builder()
    graph = b.build([b.constant(0.5), b.constant([1]), b.constant([7], dtype="int4")])
    assert [graph.tensors[name].type_name for name in graph.outputs] == ["float32", "int32", "int4"]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda b: b.op("rellu", "x"), "no op 'rellu'. Did you mean 'relu'"),
        (lambda b: b.op("add", "x", "x", activaton="relu"), "Did you mean 'activation'"),
        (lambda b: b.op("add", "x", "x", activation="relu7"), "no activation 'relu7'"),
        (lambda b: b.op("add", "x"), r"1 input, but the op is add\(a, b\)"),
        (lambda b: b.op("add", "x", 1.0), r"constant\(data\) turns numbers into a tensor"),
        (lambda b: b.op("relu", "y"), "no tensor 'y'"),
        (lambda b: b.op("cast", "x"), "'to' is missing"),
        (lambda b: b.op("cast", "x", to="int9000"), "no type 'int9000'"),
        (lambda b: b.op("max_pool2d", "x", window=0), "must be 1 or more"),
        (lambda b: b.input("x", "int8", (1,)), "already a tensor named 'x'"),
        (lambda b: b.input("y", "int8", 4), "tuple of sizes"),
        (lambda b: b.input("y", "int8", (1,), quant=0.1), "must be a qlab.QuantParams"),
        (lambda b: b.constant([300], dtype="int8"), "from -128 to 127"),
        (lambda b: b.constant([[1], [1, 2]]), "rectangular"),
    ],
)
def test_slips(slip, message):
    b = qlab.Builder()
    b.input("x", "float32", (1, 4))
    with pytest.raises(qlab.Error, match=message):
        slip(b)
