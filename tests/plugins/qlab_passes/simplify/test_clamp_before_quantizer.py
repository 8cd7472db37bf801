"""A float clamp goes where the quantizer after it saturates at the same values."""

import numpy as np
import pytest

import qlab


def clamped(op, top, zero_point, *, is_output=False):
    b = qlab.Builder()
    bounds = {"clip": (0, 6), "minimum": (6,)}.get(op, ())
    x = b.op(op, b.input("x", "float32", (1, 999)), *(b.constant(np.float32(v)) for v in bounds))
    y = b.op("quantize", x, to="int8", quant=qlab.QuantParams(top / 255, zero_point))
    return b.build([y, x] if is_output else y)


@pytest.mark.parametrize(
    ("op", "top", "zero_point", "goes"),
    [
        ("clip", 6.01, -128, True),  # 6 is 254.58 steps, which rounds to the last code
        ("clip", 6.02, -128, False),  # 254.15 steps
        ("clip", 6, -127, False),
        ("relu6", 5, -128, True),
        ("relu", 50, -128, True),
        ("minimum", 6, 0, True),
    ],
)
def test_it_goes_only_if_no_code_changes(op, top, zero_point, goes):
    graph, x = clamped(op, top, zero_point), np.linspace(-9, 9, 999, dtype=np.float32)[None]
    after = qlab.transform(graph, "remove-trivial-clamp").graph
    assert len(after.nodes) == 2 - goes
    np.testing.assert_array_equal(qlab.run(after, x).outputs[0], qlab.run(graph, x).outputs[0])


def test_it_stays_if_its_floats_are_needed():
    graph = clamped("clip", 6, -128, is_output=True)
    assert len(qlab.transform(graph, "remove-trivial-clamp").graph.nodes) == 2
