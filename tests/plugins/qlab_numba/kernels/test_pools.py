import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.quant import RESCALES, ROUNDING_MODES
from support.agreement import TRIALS
from support.draws import Draw


def pool(op, x, params, **attrs):
    b = qlab.Builder()
    return b.build(b.op(op, b.input("x", x.dtype, x.shape, params), **attrs))


@pytest.mark.parametrize("mode", ROUNDING_MODES)
@pytest.mark.parametrize("op", ["average_pool2d", "max_pool2d"])
def test_odd_windows_in_both_layouts(op, mode, check):
    arithmetic = qlab.Arithmetic("test", "one mode", {op: qlab.Rounding(mode=mode)})
    for seed in range(TRIALS // 2):
        draw = Draw(seed)
        dtype, window = draw.pick("int8", "uint8"), draw.shape(2, 2, 4)
        dilation, layout = draw.shape(2, 2, draw.pick(1, 2)), draw.pick("NHWC", "NCHW")
        image = [(n - 1) * d + draw.integer(2, 9) for n, d in zip(window, dilation, strict=True)]
        x = draw.values(dtype, (draw.integer(1, 2), *image, draw.pick(1, 3, 8, 37)))
        x = x.transpose(0, 3, 1, 2).copy() if layout == "NCHW" else x
        cells = tuple(draw.integer(0, size - 1) for size in window * 2)
        graph = pool(
            op,
            x,
            QuantParams(*draw.params(dtype)),
            window=window,
            stride=draw.shape(2, 2, 3),
            dilation=dilation,
            padding=draw.pick("valid", "same", "same_lower", cells),
            ceil=draw.flag(),
            layout=layout,
            activation=draw.pick("none", "relu6"),
        )
        check(graph, {"x": x}, arithmetic)


def test_a_window_that_lies_wholly_on_the_padding(check, declined):
    x, attrs = Draw(0).values("int8", (1, 2, 2, 3)), {"window": (2, 2), "padding": (3, 0, 0, 3)}
    check(pool("max_pool2d", x, QuantParams(1.0), **attrs), {"x": x})
    assert "wholly on the padding" in declined(pool("average_pool2d", x, QuantParams(1.0), **attrs))


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_onnx_runtimes_pools(layout, check, declined):
    x, attrs = Draw(0).values("uint8", (2, 5, 5, 5)), {"layout": layout, "window": (5, 5)}
    same, other = QuantParams(0.1, 30), QuantParams(0.03, 100)
    check(pool("average_pool2d", x, same, quant=other, **attrs), {"x": x}, "onnxruntime")
    check(pool("max_pool2d", x, same, **attrs), {"x": x}, "onnxruntime")
    assert "rescales" in declined(pool("max_pool2d", x, same, quant=other, **attrs), "onnxruntime")
    in_float = pool("average_pool2d", x, same, layout=layout, window=(2, 2))
    assert "does not rescale an integer sum" in declined(in_float, "onnxruntime")


def mean(draw, x, axes):
    b, dtype = qlab.Builder(), x.dtype.name
    inputs = b.input("x", dtype, x.shape, QuantParams(*draw.params(dtype))), b.constant(axes)
    params = QuantParams(*draw.params(dtype))
    return b.build(b.op("mean", *inputs, quant=params, keep_dims=draw.flag()))


@pytest.mark.parametrize("rule", RESCALES)
def test_the_mean_of_an_image(rule, check):
    arithmetic = qlab.Arithmetic("test", "one rule", {"mean": qlab.Rounding(RESCALES[rule])})
    for seed in range(TRIALS // 4):
        draw = Draw(seed)
        x = draw.values(draw.pick("int8", "uint8"), (*draw.shape(3, 3), draw.pick(1, 9, 300)))
        check(mean(draw, x, draw.pick([1, 2], [-2, 1], [2, 3])), {"x": x}, arithmetic)


def test_other_means_are_left_to_numpy(declined):
    assert "height and width" in declined(mean(Draw(0), np.ones((1, 2, 3, 4), np.int8), [1, 3]))
