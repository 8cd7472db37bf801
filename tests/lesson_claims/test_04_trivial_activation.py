import numpy as np

from support.student import press


def passed(view):
    return [check.passed for check in view.scene.decision.checks]


def test_both_ends_must_fit(lesson):
    view = lesson.run("scale=0.05, zero_point=0")
    lesson.says("Drag the **zero point** to -128. Why does the pass still say no?")
    assert passed(view.set(zero_point=-128)) == [True, False]

    lesson.says("lower the **scale** until it says yes")
    assert passed(view.set(scale=0.0235)) == [True, True]

    lesson.says("`relu_n1_to_1`, which clamps to [-1, 1]. Which zero point gives the most room?")
    view.set(activation="relu_n1_to_1", scale=1 / 128)
    assert [z for z in (-2, -1, 0, 1) if all(passed(view.set(zero_point=z)))] == [-1, 0]


def test_the_presets_show_where_the_tests_disagree(lesson):
    lesson.says("Below is a range that only the integer test accepts")
    view = lesson.run("scale=6.01 / 255")
    assert view.scene.verdict.endswith("No. The integer test says yes.")

    lesson.says("Press *just too wide* to see the bound leave the stretch that rounds to 127")
    assert "highest code is 126" in press(view, "just too wide").scene.text()

    lesson.says("*[0, 6] in a file* to see float32's error, magnified")
    assert "is 6.0000001" in press(view, "[0, 6] in a file").scene.text()
    assert view.settings["zoom"] > 1000


def test_the_solved_rule_does_no_harm(lesson):
    lesson.says("has two ReLU6. Until it has its checks, it removes both")
    lesson.solve("remove_idle_relu6")
    lesson.run("qlab.transform(graph, remove_idle_relu6)")
    decisions = [(each.node.name, each.applied) for each in lesson["trace"].decisions]
    assert decisions == [("depthwise_conv2d_1", True), ("conv2d_7", False)]
    assert np.array_equal(lesson["before"], lesson["after"])

    lesson.says("`conv2d_7` has to keep its ReLU6 because it shares one range with its two")
    graph = lesson["graph"]
    joined = graph.node("concat_8").inputs
    assert len(joined) == 3
    assert graph.node("conv2d_7").outputs[0] in joined
    assert len({graph.tensors[name].quant for name in joined}) == 1

    lesson.says("Choose `depthwise_conv2d_1` to see one that goes")
    assert lesson.run("widgets.explorer").set(node="depthwise_conv2d_1").scene.decision.applied
