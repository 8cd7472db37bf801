"""The compiled layers against the NumPy ones, which the conformance tests hold to the runtimes."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.quant import RESCALES
from support.agreement import TRIALS, assert_identical
from support.draws import Draw

OPS = ("conv2d", "depthwise_conv2d", "fully_connected")
WIDTHS = (1, 2, 3, 7, 8, 15, 16, 17, 24, 33)  # around the sizes of a vector and of a tile


def rounding_by(rule):
    return qlab.Arithmetic("test", "one rule", dict.fromkeys(OPS, qlab.Rounding(rule)))


def layer(op, x, weights, bias, params, w_type=None, y_type=None, **attrs):
    b = qlab.Builder()
    inputs = [
        b.input("x", x.dtype, x.shape, params[0]),
        b.constant(weights, quant=params[1], dtype=w_type),
        None if bias is None else b.constant(np.asarray(bias, np.int32)),
    ]
    return b.build(b.op(op, *inputs, quant=params[2], dtype=y_type, **attrs))


def random_shapes(draw, op):
    """Give the shapes of the input and the weights, the weights' channel axis, and attributes."""
    batch, depth, outputs = draw.integer(1, 3), draw.pick(*WIDTHS), draw.pick(*WIDTHS)
    if op == "fully_connected":
        attrs = {"transposed": draw.flag(), "keep_dims": draw.flag()}
        shape = (depth, outputs) if attrs["transposed"] else (outputs, depth)
        return (*draw.shape(0, 2), depth), shape, int(attrs["transposed"]), attrs

    window, dilation = draw.shape(2, 2, 4), draw.shape(2, 2, draw.pick(1, 3))
    cells = tuple(draw.integer(0, 5) for _ in range(4))
    padding = draw.pick("valid", "same", "same_lower", cells)
    least = [1, 1] if "same" in padding else (np.subtract(window, 1) * dilation + 1).tolist()
    image = [size + draw.integer(0, 7) for size in least]
    attrs = {"stride": draw.shape(2, 2, 4), "dilation": dilation, "padding": padding}
    if op == "conv2d":
        groups = draw.pick(1, 1, 1, 2, 5)
        channels, outputs = depth * groups, outputs * groups
    else:
        channels, outputs, depth = depth, depth * draw.pick(1, 1, 1, 2, 3), 1
    if draw.flag():
        return (batch, channels, *image), (outputs, depth, *window), 0, attrs | {"layout": "NCHW"}
    if op == "conv2d":
        return (batch, *image, channels), (outputs, *window, depth), 0, attrs
    return (batch, *image, channels), (1, *window, outputs), 3, attrs


def random_layer(draw, op, usual_types=False):
    x_shape, w_shape, axis, attrs = random_shapes(draw, op)
    x_type, y_type = draw.pick("int8", "uint8"), draw.pick("int8", "uint8")
    w_type, outputs = draw.pick("int8", "uint8", "int4"), w_shape[axis]
    if usual_types:
        w_type = y_type = x_type
    low, high = qlab.quant.code_range(w_type)
    weights = draw.values(w_type.replace("4", "8"), w_shape, low, high)
    count = draw.pick(1, outputs)
    zeros = [draw.pick(low, high, 0, draw.integer(low, high)) for _ in range(count)]
    w_params = QuantParams([draw.scale(0.01) for _ in range(count)], zeros, axis)
    y_params = QuantParams(*draw.params(y_type, near=0.0005 * (high - low) * draw.pick(1, 10)))
    params = QuantParams(*draw.params(x_type)), w_params, y_params
    bias = draw.values("int32", outputs, -5000, 5000) if draw.flag() else None
    x, attrs["activation"] = draw.values(x_type, x_shape), draw.pick("none", "relu", "relu6")
    return layer(op, x, weights, bias, params, w_type, y_type, **attrs), {"x": x}


@pytest.mark.parametrize("op", OPS)
def test_odd_shapes_types_and_layouts(op, check):
    for seed in range(4 * TRIALS):
        draw = Draw(seed)
        check(*random_layer(draw, op), rounding_by(draw.pick(*RESCALES.values())))


@pytest.mark.parametrize("arithmetic", qlab.current_registry().arithmetics)
@pytest.mark.parametrize("op", OPS)
def test_every_profile(op, arithmetic, check):
    for seed in range(TRIALS // 4):
        check(*random_layer(Draw(seed), op, usual_types=True), arithmetic)


@pytest.mark.parametrize("rule", RESCALES)
def test_every_size_of_multiplier_on_ties_and_extreme_sums(rule, check):
    # With weights of 1, the sums are the 256 codes around each bias.
    x, draw = np.arange(-128, 128).astype(np.int8).reshape(-1, 1), Draw(0)
    fractions = (1, 1.5, 1.3, 2 - 2**-23)
    scales = np.array([f * 2.0**exponent for exponent in range(-40, 30) for f in fractions])
    near_a_tie = np.clip(np.rint(2.5 / scales), 0, 2**31 - 1)
    anywhere = draw.values("int32", len(scales), -(2**31), 2**31 - 1)
    params = QuantParams(1.0), QuantParams(scales, 0, 0), QuantParams(1.0, -7)
    for bias in (0, near_a_tie, -near_a_tie, anywhere, 2**30, 2**31 - 1, -(2**31)):
        weights, biases = np.ones((len(scales), 1), np.int8), np.broadcast_to(bias, scales.shape)
        graph = layer("fully_connected", x, weights, biases, params)
        check(graph, {"x": x}, rounding_by(RESCALES[rule]))


def test_the_sum_wraps_around_as_an_int32_does():
    x, weights = np.full((1, 40_000), 255, np.uint8), np.array([[255], [0]], np.uint8)
    params = QuantParams(1.0), QuantParams([1.0, 1.0], [0, 255], 0), QuantParams(2.0**24, 128)
    graph = layer("fully_connected", x, weights.repeat(40_000, axis=1), None, params)
    run = qlab.run(graph, x, backend="numba")
    assert "/numba/" in run.kernels["fully_connected_0"]
    # 40,000 * 255 * 255 - 2^32 = -1,693,967,296, which is -100.97 times 2^24.
    assert run.outputs[0].tolist() == [[128 - 101, 128 + 101]]


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "stride"),
    [
        ("conv2d", (2, 70, 61, 19), (21, 3, 3, 19), 1),
        ("conv2d", (3, 41, 300, 17), (5, 1, 2, 17), 3),
        ("conv2d", (700, 3, 3, 11), (3, 3, 3, 11), 2),
        ("depthwise_conv2d", (2, 45, 47, 50), (1, 5, 3, 50), 2),
        ("depthwise_conv2d", (2, 90, 90, 8), (1, 3, 3, 8), 1),
    ],
)
def test_inputs_that_take_many_bands_and_strips(op, x_shape, w_shape, stride, check):
    draw = Draw(0)
    x, weights = draw.values("int8", x_shape), draw.values("int8", w_shape)
    params = QuantParams(0.1, 127), QuantParams(0.01), QuantParams(2.0, 3)
    check(layer(op, x, weights, None, params, stride=(stride, stride), padding="same"), {"x": x})


def test_steps_that_are_never_taken_may_be_huge(check):
    x, weights = Draw(0).values("int8", (1, 3, 3, 2)), np.ones((2, 1, 1, 2), np.int8)
    huge = (2**31 - 1, 2**31 - 1)
    graph = layer("conv2d", x, weights, None, [QuantParams(1.0)] * 3, stride=huge, dilation=huge)
    check(graph, {"x": x})


def small_conv(x_shape=(1, 4, 4, 2), x_type="int8", scale=1.0, **attrs):
    x, weights = np.ones(x_shape, x_type), np.ones((3, 1, 1, 2), np.int8)
    params = QuantParams(scale), QuantParams(1.0), QuantParams(1.0)
    return layer("conv2d", x, weights, None, params, **attrs)


def test_a_rule_that_only_shares_a_name_is_left_to_numpy(declined):
    impostor = replace(RESCALES["double"], stages=(("halved", lambda x, _: x // 2),))
    assert "not a built-in one" in declined(small_conv(), rounding_by(impostor))
    x = np.full((1, 4, 4, 2), 5, np.int8)
    run = qlab.run(small_conv(), x, arithmetic=rounding_by(impostor), backend="numba")
    assert_identical(run.outputs[0], np.full((1, 4, 4, 3), 5, np.int8))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"x_type": "int16"}, "takes int16 as the input"),
        ({"x_shape": (0, 4, 4, 2)}, "an empty input"),
        ({"scale": 2.0**40}, "would shift every bit out"),
        ({"padding": (10**6,) * 4, "stride": (10**6,) * 2}, "too many"),
    ],
)
def test_it_says_why_it_declines(options, reason, declined):
    with qlab.set_limits(tensor_bytes=1e15):  # or the limit would speak first
        assert reason in declined(small_conv(**options))


def test_a_layer_that_the_runtime_computes_in_float_is_left_to_numpy(declined):
    assert "'via float' is not compiled" in declined(small_conv(y_type="uint8"), "onnxruntime")


def test_weights_that_arrive_at_run_time_are_left_to_numpy(declined):
    b, params = qlab.Builder(), QuantParams(1.0)
    inputs = b.input("x", "int8", (1, 4), params), b.input("w", "int8", (3, 4), params)
    assert "constant weights" in declined(b.build(b.op("fully_connected", *inputs, quant=params)))


def test_a_fault_is_reported_in_the_numpy_kernels_words():
    x, weights = np.ones((1, 4), np.int8), np.ones((3, 4), np.int8)
    params = QuantParams(1.0), QuantParams([1.0] * 4, 0, axis=1), QuantParams(1.0)
    with pytest.raises(qlab.Error, match="scales along axis 1"):
        qlab.run(layer("fully_connected", x, weights, None, params), x, backend="numba")
