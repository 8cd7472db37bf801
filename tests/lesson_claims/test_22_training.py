import re

import numpy as np
import pytest

from support.student import row
from support.views import marks


def test_one_weight(lesson):
    lesson.says("It is 0. A nudge does not change the code", "about 70% of its time at 1")
    lesson.says("flips back and forth for ever", "half a step past the last level")
    lesson.run("def error(w)")
    assert lesson["error"](0.201) == lesson["error"](0.2)
    lesson.run("def train(")
    codes = lesson["train"](0.2, 0.7, 1000)
    assert (np.mean(codes), set(codes[-10:])) == (pytest.approx(0.7, abs=0.02), {0, 1})
    assert set(lesson["train"](1.6, -1, 100)) == {1} != set(lesson["train"](1.4, -1, 100))


@pytest.mark.large
def test_the_training(lesson):
    lesson.says("The weights that flip lie at the borders", "The loss jumps about")
    view = lesson.run("widgets.training")
    places, heights = marks(view, "flipping")[0].get_xy().T
    assert np.average(np.abs(np.abs(places) - 0.5), weights=heights) < 0.1
    assert (np.diff(view.figure.axes[3].lines[0].get_ydata()) > 0).sum() > 2
    assert int(re.search(r"at step (\d+)", row(view, "held-back loss"))[1]) > 0

    lesson.says("wins back several dB, but so short a run does not catch up with GPTQ")
    lesson.run("def sqnr(")
    nearest, trained, gptq = map(lesson["sqnr"], (lesson["nearest"], view.graph, lesson["gptq"]))
    assert nearest + 2 < trained < gptq

    lesson.says("no state is as good as the first")
    lesson.run("learning_rate=50")
    assert lesson["wild"] == lesson["nearest"]
