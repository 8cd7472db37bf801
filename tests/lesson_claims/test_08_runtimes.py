import numpy as np

import qlab
from qlab.quant import RESCALES, Multiplier
from support.student import press, row


def test_where_the_rules_part(lesson):
    lesson.says("until the accumulator is positive. Do the two still differ anywhere?")
    quarter, accumulators = Multiplier.from_real(0.25), np.arange(-6, 40)
    double, up, float32 = (RESCALES[r](accumulators, quarter) for r in ("double", "up", "float32"))
    assert (accumulators[double != up] < 0).all()
    assert double[0] != up[0]

    lesson.says("`double` and `float32` differ although the product is no tie")
    assert 5 in accumulators[double != float32]  # 1.25

    lesson.says("Press *just below a tie*. Which rules stay in the grey band?", "whole 256ths")
    view = press(lesson.run("widgets.fixed_point"), "just below a tie")
    assert row(view, "rules that give 75") == "float32, real, single"
    assert row(view, "rules that give 131") == "coarse"  # 33408 / 256 is 130.5


def test_own_and_inherited_errors(lesson):
    lesson.run('against="xnnpack"', ("qlab.plot.growth(found)", ""))
    nodes = {each.node.name: each for each in lesson["found"].nodes}
    lesson.says("The pool differs by up to three codes, with no error of its own")
    assert (nodes["max_pool2d_4"].total.largest, nodes["max_pool2d_4"].own.count) == (3, 0)

    lesson.says("Own errors, the black bars, are rare, and one code at most")
    assert max(each.own.largest for each in nodes.values()) == 1
    assert max(each.own.count / each.own.size for each in nodes.values()) < 0.005

    lesson.says("From `concat_8` on, all that differs is inherited")
    assert [name for name in nodes if nodes[name].own.count][-1] == "conv2d_7"

    lesson.says("TFLite Micro differs from the reference in one op of this model only, the dense")
    micro = qlab.diff(lesson["graph"], lesson["images"][:100], against="tflite-micro")
    assert [each.node.op for each in micro.nodes if each.own.count] == ["fully_connected"]
