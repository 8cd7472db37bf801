import re

import numpy as np
import pytest

import qlab


def scores(capsys):
    return [int(share) for share in re.findall(r"(\d+)% right", capsys.readouterr().out)]


def test_the_puzzle_and_the_mask(lesson):
    lesson.says("each step has to be about 1.6. That is more than any of the other values")
    lesson.run("after rounding")
    assert round(400.4 / 255, 1) == 1.6 > np.abs(lesson["x"][:3]).max()
    lesson.says("the real scores have all become 0")
    lesson.run("the last token is padding")
    assert lesson["through_int8"](lesson["scores"])[:3].tolist() == [0, 0, 0]


@pytest.mark.large
def test_what_breaks_the_model_and_what_mends_it(lesson, capsys):
    lesson.says("More than a third of the answers are wrong", "the calibrator keeps them")
    lesson.says("Sixteen bits do work")
    for part in ("def show_score", "def quietly_quantized", 'calibrator="percentile"'):
        lesson.run(part)
    exact, naive, clipped, wide = scores(capsys)
    assert exact == wide == 100
    assert max(naive, clipped) < 66


@pytest.mark.large
def test_masked_scores_stay_in_float_in_a_model_that_warns(lesson):
    lesson.says("It warns that the result is poor", "masked scores in float, even with")
    lesson.run("def show_score")
    with pytest.warns(qlab.QualityWarning) as told:
        naive = qlab.quantize(lesson["model"], lesson["data"], float_parts=False)
    assert any("poor" in str(each.message) for each in told)
    assert {naive.tensors[n.inputs[0]].type_name for n in naive.select("op:softmax")} == {"float32"}


def test_the_outliers(lesson):
    lesson.says("Channels 7 and 20", "share two or three codes", "These outliers are planted")
    lesson.says("about 20 times the median channel, where ours are over 150 times")
    lesson.says("peaks at one token, the first, while ours are at every token")
    lesson.run("def show_score")
    lesson.run("worst = ")
    ours, real = lesson["worst"], qlab.examples.minilm_outliers()[0]
    assert (ours.channels, ours.tokens, real.tokens) == ([7, 20], [], [0])
    assert ours.typical_codes in (2, 3)
    assert ours.ratio > 150
    assert real.ratio == pytest.approx(20, abs=2)


def test_the_view(lesson):
    lesson.says("That helps here too", "the next **layer**, whose input has no outliers")
    lesson.run("def show_score")
    view = lesson.run("widgets.outliers")

    def errors(**settings):
        return map(float, re.findall(r"([\d.]+)%", view.set(**settings).scene.verdict))

    (at_0, plain), (at_1, _) = errors(alpha=0), errors(alpha=1)
    assert at_1 < at_0 < plain / 5
    smoothed, plain = errors(alpha=0.5, layer=view.controls["layer"].options[1])
    assert "has no outliers" in repr(view)
    assert smoothed > 0.7 * plain
    view.close()
