import numpy as np

import qlab
from support.student import row


def test_the_line_turns_about_the_zero_point(lesson):
    view = lesson.run("widgets.dequantizer")
    lesson.says("Where does the line cross zero?", "Which code keeps its real value?")
    assert view.set(zero_point=30, code=30, scale=0.1).scene.verdict.endswith("= 0.")

    lesson.says("Find settings under which no code means a positive value")
    assert row(view.set(zero_point=127), "range").endswith("to 0")


def test_only_the_zero_point_0_never_wraps(lesson):
    lesson.says("*subtract in int8 too* above, and find the only zero point that is safe")
    view = lesson.run("widgets.dequantizer")
    assert "subtract in int8 too" in view.controls["wrap"].description
    for zero_point in (-1, 0, 1):
        wrong = row(view.set(wrap=True, zero_point=zero_point), "in int8")
        assert wrong.endswith(f": {abs(zero_point)} of 256")


def test_any_node_on_constants_runs_once(lesson):
    lesson.says("qlab does it for any node that reads only constants")
    b = qlab.Builder()
    fixed = b.op("tanh", b.op("mul", b.constant([1.0, 2.0]), b.constant(3.0)))
    runner = qlab.prepare(b.build(b.op("add", b.input("x", "float32", (2,)), fixed)), keep="all")
    assert np.shares_memory(runner([0.0, 0.0])[fixed], runner([1.0, 1.0])[fixed])
