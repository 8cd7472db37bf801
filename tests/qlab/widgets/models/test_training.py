"""The view of training. What it draws is compared with the model that it gives."""

import re

import numpy as np
import pytest

import qlab
from support.student import row
from support.views import curve, marks, sweep

X = np.random.default_rng(0).normal(size=(100, 16)).astype(np.float32)
OPTIONS = {"weight_bits": 2, "weight_rounding": "nearest", "steps": 20, "learning_rate": 0.2}


def two_layers():
    b, weights = qlab.Builder(), np.random.default_rng(1).normal(size=(2, 16, 16))
    x = b.input("x", "float32", (1, 16))
    for name, matrix in zip(("first", "second"), weights.astype(np.float32), strict=True):
        x = b.op("fully_connected", x, b.constant(matrix), name=name)
    return b.build(x)


MODEL = two_layers()


@pytest.fixture(scope="module")
def view():
    return qlab.widgets.training(MODEL, X, **OPTIONS)


def count(text):
    return int(re.search(r"([\d,]+) (of|weight|lie)", text)[1].replace(",", ""))


def drawn(view, name):
    return marks(view, name)[0].get_xy()[:, 1].sum() / 2


def test_each_control(view):
    for settings in sweep(view):
        weights = view.graph.tensors[view.graph.node(settings["layer"]).inputs[1]]
        assert drawn(view, "weights") == weights.data.size
        assert drawn(view, "no gradient") == count(row(view, "no gradient"))
        assert drawn(view, "flipping") == count(row(view, "flipping"))
        assert [mark.get_xdata()[0] for mark in marks(view, "clamp")] == [-1.5, 1.5]
        assert curve(view, "step")[0][0] == settings["step"]
        assert len(marks(view, "scale")) == weights.quant.scale.size
    view.set(step=12)
    assert count(row(view, "no gradient")) > 0 < count(row(view, "flipping"))


@pytest.mark.filterwarnings("ignore::qlab.QualityWarning")
def test_the_best_step_is_the_model_that_finetune_gives(view):
    assert view.graph == qlab.finetune(MODEL, X, **OPTIONS)
    best = int(re.search(r"at step (\d+)", row(view, "held-back loss"))[1])
    start = qlab.quantize(MODEL, X, weight_bits=2, weight_rounding="nearest")
    before, after = (g.tensors[g.node("second").inputs[1]] for g in (start, view.graph))
    view.set(layer="second", step=best)
    assert count(view.scene.verdict) == np.count_nonzero(before.data != after.data) > 0
    assert curve(view, "scale")[1][best] == pytest.approx(
        after.quant.scale[0] / before.quant.scale[0]
    )
    assert count(view.set(step=0).scene.verdict) == 0
