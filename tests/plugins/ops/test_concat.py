"""Concatenation against LiteRT."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support.agreement import check_random_cases
from support.tflite_files import OneOp, fed, options, result


@pytest.mark.parametrize(
    ("dtype", "rescales"),
    [("float32", False), ("int8", False), ("int16", False), ("int32", False), ("uint8", True)],
)
def test_equals_litert(dtype, rescales):
    def make_case(draw):
        shape, shared = list(draw.shape(largest=9)), draw.params(dtype)
        axis, parts = draw.integer(-len(shape), len(shape) - 1), []
        for _ in range(draw.integer(1, 4)):
            shape[axis] = draw.integer(1, 9)
            params = draw.pick(shared, draw.params(dtype)) if rescales else shared
            parts.append(fed(draw.values(dtype, shape), *params))
        table = options("Concatenation", axis=axis)
        return OneOp("CONCATENATION", parts, [result(dtype, *shared)], table)

    check_random_cases(make_case)


def test_a_wide_input_crushes_a_narrow_one():
    b, wide = qlab.Builder(), QuantParams(640 / 255, -128)
    box, scores = b.input("box", "int8", (1,), wide), b.input("s", "int8", (2,), QuantParams(0.01))
    graph = b.build(b.op("concat", box, scores))
    run = qlab.run(graph, {"box": [640.0], "s": [0.9, 0.1]})
    assert run.outputs[0].tolist() == [127, -128, -128]


def test_shapes_must_agree_on_the_other_axes():
    b = qlab.Builder()
    parts = [b.constant(np.zeros(shape, np.float32)) for shape in ((1, 2), (2, 2))]
    with pytest.raises(qlab.Error, match="may differ only along axis 1"):
        b.build(b.op("concat", *parts, axis=1))
