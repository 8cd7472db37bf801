"""The compiled layers against the NumPy ones, which the conformance tests hold to the runtimes."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.quant import RESCALES
from support.agreement import TRIALS, assert_identical
from support.draws import Draw
from support.random_layers import OPS, layer, random_layer, rounding_by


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
        ("depthwise_conv2d", (2, 9, 20, 3), (1, 2, 3, 3), 1),  # several pixels share a vector
    ],
)
def test_inputs_that_take_many_bands(op, x_shape, w_shape, stride, check):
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
