import numpy as np
import pytest

from qlab.quant import choose_params, dequantize, quantize, representable_range
from support.student import error, row


def test_rounding_trades_against_clipping(lesson):
    view = lesson.run("low=-3.0, high=4.0")
    whole, rounding, clipping = (error(view, part) for part in (None, "rounding", "clipping"))

    lesson.says("Drag **max** down to 1. Which of the two errors grows? Which shrinks?")
    view.set(high=1)
    assert error(view, "clipping") > clipping
    assert error(view, "rounding") < rounding

    lesson.says("all the way out. Nothing is clipped now. Is the error smaller?")
    view.set(low=-100, high=100)  # a slider stops at its end
    assert error(view, "clipping") == 0
    assert error(view) > whole

    lesson.says("One more bit doubles the codes, and so about halves that")
    assert error(view) / error(view.set(bits=4)) == pytest.approx(15 / 7, rel=0.02)


def test_a_symmetric_range_wastes_codes(lesson):
    lesson.says("wastes codes if the data is lopsided: tick *symmetric*", "*after a ReLU*")
    view = lesson.run("low=-3.0, high=4.0").set(distribution="after a ReLU")
    assert error(view) < error(view.set(symmetric=True))
    assert row(view, "parameters").endswith("z=0")


@pytest.mark.parametrize(("low", "high"), [(-8, 8), (-3, 1), (-0.1, 7)])
def test_half_a_step(lesson, low, high):
    lesson.says("the error is at most half a step", "is shifted by up to half a step")
    params = choose_params(low, high, "int3")
    half, ends = 0.50001 * params.scale, representable_range(params, "int3")
    assert ends == pytest.approx((low, high), abs=half)
    values = np.linspace(*ends, 500)
    assert dequantize(quantize(values, params, "int3"), params) == pytest.approx(values, abs=half)


def test_clipping_outliers_pays_only_with_few_bits(lesson):
    lesson.says("4,000 values lie within ±2, and three lie far out", "it pays to clip them")
    view = lesson.run("with outliers")
    assert error(view) > 2 * error(view.set(low=-2, high=2))

    lesson.says("At 8 bits the steps are so fine that it does not")
    assert "the 3 outside" in row(view.set(bits=8), "clipping")
    assert error(view) > 2 * error(view.set(low=-8, high=6))


def test_the_real_weights_need_five_bits(lesson):
    lesson.says("the 960 weights", "spread about 0.3", "before the error passes 0.03")
    view = lesson.run("dense = graph.node")
    assert (lesson["data"].size, round(float(lesson["data"].std()), 1)) == (960, 0.3)
    assert error(view.set(bits=5)) < 0.03 < error(view.set(bits=4))
