import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.quant import ROUNDING_MODES
from support.agreement import TRIALS, assert_identical
from support.draws import Draw, every_code

PROFILES = list(qlab.current_registry().arithmetics)


def one_op(op, feed, params, y_params=None, **attrs):
    b = qlab.Builder()
    inputs = [
        b.input(n, x.dtype, x.shape, p) for (n, x), p in zip(feed.items(), params, strict=True)
    ]
    return b.build(b.op(op, *inputs, quant=y_params, **attrs))


def some_params(draw, dtype):
    return QuantParams(*draw.params(dtype, near=draw.pick(0.05, 0.05, 1e-4, 20)))


@pytest.mark.parametrize("arithmetic", PROFILES)
@pytest.mark.parametrize("op", ["add", "sub", "mul", "squared_difference"])
def test_two_inputs_that_broadcast(op, arithmetic, check):
    for seed in range(TRIALS // 4):
        draw = Draw(seed)
        dtype, shapes = draw.pick("int8", "uint8"), draw.broadcasting_shapes()
        shapes = ((), ()) if seed == 0 else ((3, 2001), (3, 2001)) if seed == 1 else shapes
        feed = {name: draw.values(dtype, shape) for name, shape in zip("ab", shapes, strict=True)}
        *params, y_params = (some_params(draw, dtype) for _ in range(3))
        check(one_op(op, feed, params, y_params), feed, arithmetic)


@pytest.mark.parametrize("arithmetic", PROFILES)
@pytest.mark.parametrize("op", ["relu", "relu6", "relu_n1_to_1", "leaky_relu", "quantize"])
def test_every_code_of_one_input(op, arithmetic, check):
    for seed in range(TRIALS // 4):
        draw = Draw(seed)
        dtype = draw.pick("int8", "uint8")
        feed, params = {"x": every_code(dtype)[:, seed % 3 :]}, some_params(draw, dtype)
        attrs = {"to": draw.pick("int8", "uint8")} if op == "quantize" else {}
        # With the input's own parameters, a ReLU is a plain clamp.
        y_params = (
            params if draw.flag() and not attrs else some_params(draw, attrs.get("to", dtype))
        )
        check(one_op(op, feed, [params], y_params, **attrs), feed, arithmetic)


def test_views_in_any_order(check):
    draw, params = Draw(0), QuantParams(0.1, 3)
    turned = draw.values("int8", (2, 4, 5, 3)).transpose(0, 3, 1, 2)
    for a in (turned, turned[::-1], np.broadcast_to(np.int8(7), turned.shape)):
        feed = {"a": a, "b": draw.values("int8", a.shape)}
        check(one_op("add", feed, [params] * 2, params), feed)
        check(one_op("relu", {"a": a}, [params], params), feed)
        check(one_op("dequantize", {"a": a}, [params]), feed)


@pytest.mark.parametrize("method", ["reference", "reciprocal"])
@pytest.mark.parametrize("mode", ROUNDING_MODES)
def test_quantize_on_and_beside_every_tie(mode, method, check):
    rounding = qlab.Rounding(mode=mode, method=method)
    for dtype, scale in (("int8", 0.25), ("uint8", 0.3), ("int8", 1e-30), ("uint8", 1e30)):
        halves = np.arange(-601, 602, dtype=np.float32) * np.float32(scale / 2)
        extremes = np.float32([np.inf, -np.inf, 3e38, -3e38, 1e-45, -1e-45, -0.0])
        x = np.hstack([halves, np.nextafter(halves, 1e38), np.nextafter(halves, -1e38), extremes])
        graph = one_op("quantize", {"x": x}, [None], QuantParams(scale, 100), to=dtype)
        check(graph, {"x": x}, qlab.Arithmetic("test", "one mode", {"quantize": rounding}))


def test_quantize_says_where_a_nan_is():
    x = np.zeros((2, 3000), np.float32)
    x[1, 77] = np.nan
    graph = one_op("quantize", {"x": x}, [None], QuantParams(0.1))
    with pytest.raises(qlab.Error, match=r"\(1, 77\) is NaN"):
        qlab.run(graph, x, backend="numba")


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_dequantize_every_code(dtype, check):
    feed = {"x": every_code(dtype)}
    for scale in (0.1, 1e-44, 3e38):
        for zero_point in (*qlab.quant.code_range(dtype), 5):
            check(one_op("dequantize", feed, [QuantParams(scale, zero_point)]), feed)


@pytest.mark.parametrize("op", ["quantized_relu", "quantized_relu6"])
def test_a_relu_whose_range_arrives_with_the_codes(op):
    feed = {"x": every_code("uint8")[:, 1:], "low": np.float32(-10), "high": np.float32(10)}
    runner = qlab.prepare(one_op(op, feed, [None] * 3), backend="numba")
    # 0 is at 127.5 of 255 steps, and 6 at 204. Both round apart from the lower end, and up.
    for low, first, last in ((-10, 128, 205), (0, 0, 153)):
        run = runner(feed | {"low": np.float32(low)})
        assert "/numba/" in run.kernels[f"{op}_0"]
        assert_identical(run.outputs[0], feed["x"].clip(first, last if "6" in op else 255))
        assert [bound.item() for bound in run.outputs[1:]] == [low, 10]


def test_what_is_left_to_numpy(declined):
    x, params = np.ones((2, 3), np.int8), QuantParams(0.1)
    per_channel = QuantParams([0.1, 0.2], 0, axis=0)
    assert "per channel" in declined(one_op("dequantize", {"x": x}, [per_channel]))
    assert "empty" in declined(one_op("relu", {"x": x[:0]}, [params], params))
    assert "float32" in declined(one_op("relu", {"x": x.astype(np.float32)}, [None]))
