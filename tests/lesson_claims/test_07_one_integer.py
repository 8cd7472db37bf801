import numpy as np
import pytest

import qlab
from qlab.quant import RESCALES, Multiplier
from support import oracle
from support.student import misses, press
from support.tflite_files import saved


@pytest.mark.parametrize(
    ("words", "bias", "code"),
    [("The real kernel says 9", 1, 9), ("the clamp made that the lowest code", 2**31 - 1, -128)],
)
def test_litert_gives_the_same_code(lesson, words, bias, code):
    lesson.says(words)
    ((theirs,),) = oracle.outputs(saved(lesson["layer"](bias)), [[lesson["pixel"]]])
    assert theirs.item() == code


def test_only_rounding_twice_misses(lesson):
    lesson.says("How often is `double`, the rule that rounds twice, off? In which direction?")
    quarter = Multiplier.from_real(0.25)
    assert misses(RESCALES["double"], range(5, 45), quarter).tolist() == [0.75] * 10

    lesson.says("Switch to `single`, which rounds once. Do any dots leave the band?")
    assert misses(RESCALES["single"], range(-40, 45), quarter).size == 0


def test_small_multipliers_miss_less(lesson):
    def count(multiplier):
        return misses(RESCALES["double"], range(20_000), Multiplier.from_real(multiplier)).size

    lesson.says("On the whole, the smaller the multiplier, the rarer the miss")
    counts = [count(np.pi / 2**power) for power in range(3, 12)]
    assert counts == sorted(set(counts), reverse=True)

    lesson.says("Round numbers such as 0.2 and 0.1 break the trend")
    assert count(0.1) < count(np.pi / 100) < count(np.pi / 16) < count(0.2)

    lesson.says("is then one off: press *just below a tie*")
    view = press(lesson.run("widgets.fixed_point"), "just below a tie")
    assert view.scene.verdict == "The product is 75.499481, and the rule double gives 76."


def test_the_real_model(lesson):
    view, graph = lesson.run("widgets.explainer"), lesson["graph"]
    lesson.says("The digits model's layers have multipliers from 0.0005 to 0.006")
    layers = [node for node in graph.nodes if node.op.endswith(("conv2d", "connected"))]
    each = np.concatenate([qlab.plan(graph, n.name).multipliers["output"].real for n in layers])
    assert (round(each.min(), 4), round(each.max(), 3)) == (0.0005, 0.006)

    lesson.says("the two roundings miss the nearest code")
    story = qlab.explain(graph, lesson["x"], node="conv2d_0", index=(0, 2, 1, 0))
    assert view.scene.verdict.startswith(f"conv2d_0[0, 2, 1, 0] is {story.value},")
    assert abs(story.value - story.exact_code) > 0.5

    lesson.says("`add_3`, which has to bring two scales together first, and at `softmax_12`")
    assert {"a: multiplier", "b: multiplier"} <= set(dict(view.set(node="add_3").scene.facts))
    assert view.set(node="softmax_12").scene.verdict.startswith("softmax_12[")
