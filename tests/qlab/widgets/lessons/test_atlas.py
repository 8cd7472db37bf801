"""What the atlas draws, read back in the units of its own axes, against figures by hand."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import widgets
from support.lessons import ATLAS, cells_of
from support.views import marks, positions, sweep

REGISTERED = qlab.Registry().passes
PASSES = [name for name, each in REGISTERED.items() if isinstance(each, qlab.Pass)]
BEFORE, AFTER, CHANGE = range(3)


def on(view, side, name):
    return [mark for mark in marks(view, name) if mark.axes is view.figure.axes[side]]


def unit(view, side, *, upward=False):
    """Give the number that stands at 1 on an axis."""
    numbers = [float(mark.get_text()) for mark in on(view, side, "number")]
    low, high = numbers[2:] if upward else numbers[:2]
    assert low == -high
    return high


def bars(view, side, name):
    ends = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in on(view, side, name)]
    return np.multiply(ends, unit(view, side))


def points(view, side, name):
    x = np.concatenate([[], *(line.get_xdata() for line in on(view, side, name))])
    return x[~np.isnan(x)] * unit(view, side)


def titles(view, side):
    return [mark.get_text() for mark in on(view, side, None)]


def shown_with(build, rule="remove-trivial-clamp", **controls):
    example = qlab.pass_example(**controls)(build)
    with qlab.register(replace(REGISTERED[rule], name="mine", example=example)):
        return widgets.atlas("mine")


def test_a_range_is_drawn_against_its_clamp():
    view = widgets.atlas("remove-trivial-activation")
    for scale, zero_point, top in [(0.02, -128, 5.1), (0.04, -128, 6), (0.04, -28, 6)]:
        view.set(scale=scale, zero_point=zero_point)
        whole = scale * (-128 - zero_point), scale * (127 - zero_point)
        for side in (BEFORE, AFTER):
            np.testing.assert_allclose(bars(view, side, "range"), [(-3.84, 3.81), whole], atol=1e-6)
            np.testing.assert_allclose(bars(view, side, "used")[1], (0, top), atol=1e-6)
            np.testing.assert_allclose(points(view, side, "values"), (-3.84, 3.81, 0, top), 1e-6)
        np.testing.assert_allclose(points(view, BEFORE, "bounds"), (0, 6))
        assert len(points(view, AFTER, "bounds")) == (2 if top == 6 else 0)
        assert ("? Yes." in view.words.value) == (top < 6)


def test_the_change_is_drawn_over_the_old_output():
    view = widgets.atlas("change-range", high=3)
    old = points(view, CHANGE, "change")
    change = on(view, CHANGE, "change")[0].get_ydata() * unit(view, CHANGE, upward=True)
    assert (old.min(), old.max()) == pytest.approx((0, 6))
    # Each side rounds by up to half of its step.
    np.testing.assert_allclose(change, np.minimum(old, 3) - old, atol=(0.05 + 3 / 255) / 2)
    assert dict(view.scene.facts)["the output"] == "moves by up to 3"


def test_a_mask_does_not_squeeze_the_outputs_into_one_dot():
    view = widgets.atlas("take-masks-out-of-biases")
    assert unit(view, BEFORE) >= 1000
    assert unit(view, CHANGE) == 1  # a softmax's shares


def test_among_many_values_the_outlier_is_drawn():
    assert points(widgets.atlas("observe-ranges", outlier=9), CHANGE, "change").max() == 9


@pytest.mark.parametrize(
    ("op", "inputs", "params", "bounds", "used"),
    [
        ("clip", ("x", -20, 70), qlab.QuantParams(0.1, 10), [-3, 6], (-3, 6)),
        ("clip", ("x", None, 70), None, [70], (-128, 70)),
        ("maximum", ("x", 20), qlab.QuantParams(0.1, 10), [1], (1, 11.7)),
        ("minimum", (20, "x"), None, [20], (-128, 20)),
    ],
)
def test_constant_bounds_are_drawn_as_a_clamp(op, inputs, params, bounds, used):
    def build():
        b = qlab.Builder()
        b.input("x", "int8", (1, 4), params)
        names = [
            b.constant(each, dtype="int8", quant=params) if isinstance(each, int) else each
            for each in inputs
        ]
        return b.build(b.op(op, *names, quant=params))

    view = shown_with(build)
    np.testing.assert_allclose(points(view, BEFORE, "bounds"), bounds, 1e-6)
    np.testing.assert_allclose(bars(view, BEFORE, "used")[1], used, 1e-6)
    np.testing.assert_allclose(points(view, BEFORE, "values")[2:], used, 1e-6)


def test_an_infinite_range_runs_to_the_edge():
    view = widgets.atlas("choose-parameters", high="infinite")
    ((low, high),) = bars(view, BEFORE, "range")
    assert low == 2
    assert 8 < high < math.inf


def test_tensors_without_room_are_named_and_the_clamp_is_not_among_them():
    def build():
        b = qlab.Builder()
        x = b.input("x", "float32", (1, 4))
        for place in range(8):
            x = b.op("neg", x, name=f"n{place}")
        return b.build(b.op("relu6", x, name="y"))

    view = shown_with(build)
    drawn = [title.partition(":")[0] for title in titles(view, BEFORE)]
    assert drawn == ["x", "n0", "n1", "n2", "n3", "n7", "y"]
    assert dict(view.scene.facts)["not plotted"] == "n4, n5 and n6"


def test_a_third_party_pass_appears_and_a_new_nan_counts_as_a_change():
    @qlab.pass_example(low=qlab.Slider(1, -1, 1), declines={"low": 0})
    def example(low):
        """Try <this>."""
        b = qlab.Builder()
        x = b.op("add", b.input("x", "float32", (1, 4)), b.constant(float(low)))
        return b.build(b.op("abs", x))

    @qlab.rule("wrong", guarantee="bit-exact", ops=["abs"], example=example)
    def wrong(graph, node):
        added = graph.tensors[graph.producer(node.inputs[0]).inputs[1]].data.item()
        b = qlab.PatchBuilder(graph)
        patch = b.replace(node, b.op("sqrt", b.op("mul", node.inputs[0], b.constant(1.0))))
        return qlab.Decision(node, "take a root", [qlab.Check("it", added, ">", 0)], patch)

    with qlab.register(wrong):
        view = widgets.atlas("wrong")
        assert "Try &lt;this&gt;." in view.children[0].children[0].value
        assert dict(view.scene.facts)["the output"] == "moves by up to inf"
        assert view.set(**view.presets["it declines"]).scene.verdict == "Take a root? No."
        assert view.children[0].children[-1].value == "<b>Take a root? No.</b>"
        assert repr(eval(view.code)) == repr(view)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: widgets.atlas("to-integer"), "is a pipeline. Name one of its passes"),
        (lambda: widgets.atlas("fold-constant"), "fold-constants"),
        (lambda: widgets.atlas("fold-constants", scale=1), "index"),
        (lambda: widgets.atlas("fold-constants", index=9), "from 0 to 5"),
        (lambda: qlab.Slider(3, 0, 2), "cannot start at 3"),
        (lambda: qlab.Slider(0.5, 0, 1), "needs a step"),
        (lambda: qlab.Slider(0.5, 0, 1, 0), "above 0"),
        (lambda: qlab.Menu("int8"), "a tuple of words"),
        (lambda: qlab.pass_example(scale=0.5)(len), "must be a qlab.Slider"),
        (lambda: qlab.pass_example(declines={"b": 1}, a=qlab.Slider(0, 0, 1))(len), "'b'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(qlab.Error, match=message):
        call()


def test_a_pass_with_no_example_says_how_to_give_it_one():
    bare = replace(REGISTERED["fold-constants"], example=None)
    with qlab.register(bare), pytest.raises(qlab.Error, match=r"@qlab\.pass_example"):
        widgets.atlas("fold-constants")


def test_the_notebook_shows_every_pass_once_and_names_it_under_each_of_its_stages():
    text = "\n".join(cell["source"] for cell in cells_of(ATLAS))
    assert sorted(re.findall(r'^qlab\.widgets\.atlas\("([\w-]+)"', text, re.M)) == sorted(PASSES)
    told = []
    for pipeline in (each for each in REGISTERED.values() if isinstance(each, qlab.Pipeline)):
        chapter = text.split(f"\n## The pipeline `{pipeline.name}`\n")[1].split("\n## ")[0]
        sections = [part.partition("\n") for part in chapter.split("\n### ")[1:]]
        # A stage that an earlier chapter has told of is not told again.
        stages = dict(stage for stage in pipeline.stages.items() if stage not in told)
        told += stages.items()
        assert [title.lower() for title, _, _ in sections] == list(stages)
        for (_, _, words), names in zip(sections, stages.values(), strict=True):
            assert all(f"`{name}`" in words for name in names)


@pytest.mark.large
@pytest.mark.parametrize("name", PASSES)
def test_every_setting_gives_a_picture_and_a_line_of_python_that_gives_the_same(name):
    view = widgets.atlas(name)
    assert "not plotted" not in dict(view.scene.facts)
    for _ in sweep(view):
        assert view.scene.decision
        for side in (BEFORE, AFTER):
            assert titles(view, side)
            assert np.abs(points(view, side, "values")).max(initial=0) < 1.08 * unit(view, side)
    ends = {key: positions(control)[-1] for key, control in view.controls.items()}
    for settings in (ends, *view.presets.values()):
        again = eval(view.set(**settings).code)
        assert (repr(again), again.picture.value) == (repr(view), view.picture.value)
        assert again.drawing.value == view.drawing.value
