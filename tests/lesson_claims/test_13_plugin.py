import numpy as np
import pytest

import qlab
from support.commands import qlab_command
from support.student import ops


def test_the_changed_rule_replaces_the_old_one(lesson):
    lesson.says('Change its `"=="` to `">="`', "What does it now make of x · x · y?")
    assert ops(lesson.run("def find_cubes").graph).count("cube") == 1
    assert ops(lesson.run("def find_cubes", ('"=="', '">="')).graph) == ["cube", "cube"]


@pytest.mark.parametrize(("codes", "is_silent"), [("q", False), ("q.astype(int)", True)])
def test_mending_the_hasty_kernel(lesson, capsys, codes, is_silent):
    lesson.says("the check falls silent, provided that you widen the codes before you subtract")
    lesson.run("def hasty_cube", ("(q * x", f"(({codes} - x.quant.zero_point) * x"))
    assert (capsys.readouterr().out == "") == is_silent


def test_the_rule_drops_a_fused_relu(lesson):
    def graphs(draw):
        x = draw.tensor("float32", (4,))
        return draw.build(draw.op("mul", draw.op("mul", x, x), x, activation="relu"))

    lesson.says("it drops a ReLU that is fused into the second `mul`")
    lesson.run("def find_cubes")
    with pytest.raises(AssertionError, match="find-cubes"):
        qlab.testing.check_pass("find-cubes", graphs)


def test_the_bare_shift_errs_downward(lesson):
    lesson.says("errs by one code in many of its values, and always downward")
    lesson.run("bare_shift = ", ("qlab.plot.growth", ""))
    digits, images = lesson["digits"], lesson["images"][:5]
    (name,) = digits.node("conv2d_0").outputs
    ours, chip = (
        qlab.run(digits, images, arithmetic=each, keep=[name])[name].astype(int)
        for each in ("litert-reference", "my-chip")
    )
    assert np.unique(chip - ours).tolist() == [-1, 0]


def test_the_package_has_the_file_that_the_lesson_names(lesson, tmp_path, monkeypatch):
    lesson.says("qlab new-plugin my-chip cd my-chip", "`src/my_chip/__init__.py`, where a **hook**")
    monkeypatch.chdir(tmp_path)
    assert qlab_command("new-plugin", "my-chip").status == 0
    assert "@qlab.hookimpl" in (tmp_path / "my-chip/src/my_chip/__init__.py").read_text("utf-8")
