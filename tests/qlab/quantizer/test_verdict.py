"""What `quantize` says of its result. Each cure that it names is carried out, and must work."""

import ast
import re
import warnings

import numpy as np
import pytest

import qlab
from support import corpus

X, _ = qlab.examples.samples()
DIGITS = qlab.examples.load("digits-float")
RNG = np.random.default_rng(0)


def quietly(graph, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", qlab.QualityWarning)
        return qlab.quantize(graph, data, **options)


def with_complaint(graph, data, **options):
    with pytest.warns(qlab.QualityWarning) as told:
        result = qlab.quantize(graph, data, **options)
    (warning,) = told
    assert warning.filename == __file__
    return result, str(warning.message)


def suggested(option, complaint):
    spelt = re.search(rf"{option}=(\[.*?\]|{{.*?}}}}|'\w+')", complaint)[1]
    return {option: ast.literal_eval(spelt)}


def decibels(twin, graph, data):
    exact, found = qlab.run(twin, data).outputs[0], qlab.run(graph, data).real(graph.outputs[0])
    return 10 * np.log10(np.sum(exact**2) / max(np.sum((found - exact) ** 2), 1e-20))


def dense(b, x, weights):
    return b.op("fully_connected", x, b.constant(np.float32(weights)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_bits": 4},
        {"activations": "int16"},
        {"float_edges": True},
        {"skip": ["conv2d_0"]},
        {"calibrator": "percentile"},
    ],
    ids=str,
)
def test_a_good_model_gets_no_word(options):
    assert decibels(DIGITS, quietly(DIGITS, X[:60], **options), X[60:]) > 20


@pytest.mark.parametrize("cure", ["activations", "skip"])
def test_an_outlier_channel_that_the_next_layer_ignores(cure):
    b = qlab.Builder()
    wide = dense(b, b.input("x", "float32", (1, 4)), np.diag([1000, 1, 1, 1]))
    twin = b.build(dense(b, wide, [[0, 1, 2, 3], [0, -1, 1, 2]]))
    data = np.float32(RNG.normal(size=(32, 4)))
    options = {"bias_correction": False}
    poor, complaint = with_complaint(twin, data, **options)
    assert f"SQNR of {decibels(twin, poor, data):.1f} dB" in complaint
    assert "at the output of fully_connected_0" in complaint
    assert "so wide" in complaint
    cured = quietly(twin, data, **options, **suggested(cure, complaint))
    assert decibels(twin, cured, data) > 20


def test_a_range_that_clips():
    overrides = {"conv2d_0": {"output_range": (0, 0.05)}}
    _, complaint = with_complaint(DIGITS, X[:40], overrides=overrides, bias_correction=False)
    assert "at the output of conv2d_0" in complaint
    assert "cuts off values" in complaint


@pytest.mark.parametrize(
    ("weights", "options", "cause"),
    [
        ([[1000, 0, 0], [0, 1, 2], [0, 2, -1]], {"per_channel": False}, "share one scale"),
        ([[3, 1, 1], [3, 1, -1], [3, -1, 1]], {"weight_bits": 2}, "have too few bits"),
    ],
)
def test_coarse_weights(weights, options, cause):
    b = qlab.Builder()
    twin = b.build(dense(b, b.input("x", "float32", (1, 3)), weights))
    data = np.float32(RNG.normal(size=(32, 3)) * [0, 1, 1])
    options |= {"weight_rounding": "nearest"}
    _, complaint = with_complaint(twin, data, **options)
    assert f"at fully_connected_0, whose weights {cause}" in complaint
    cured = quietly(twin, data, **options, **suggested("overrides", complaint))
    assert decibels(twin, cured, data) > 20


def test_layers_behind_an_op_that_cannot_run():
    from support.onnx_files import from_text, load_model

    text = """(float[N, 4] x) => (float[N, 4] y) {
        a = MatMul(x, w)  b = Shrink(a)  c = MatMul(b, w)  y = MatMul(c, w) }"""
    twin = load_model(from_text(text, {"w": np.float32(RNG.normal(size=(4, 4)))}))
    data = np.float32(RNG.normal(size=(8, 4)))
    _, complaint = with_complaint(twin, data)
    assert re.search("partly float: 3 nodes of .*2 layers.*cannot run .*Shrink", complaint)


def test_an_op_with_no_integer_kernel():
    b = qlab.Builder()
    twin = b.build(b.op("sin", dense(b, b.input("x", "float32", (1, 3)), np.eye(3))))
    data = np.float32(RNG.normal(size=(16, 3)))
    _, complaint = with_complaint(twin, data)
    assert "The first is sin_1" in complaint
    assert decibels(twin, quietly(twin, data, **suggested("skip", complaint)), data) > 20


def test_a_model_that_cannot_run_its_own_data():
    b = qlab.Builder()
    rounded = dense(b, b.input("x", "float32", (1, 2)), [[1, 0], [0, 100]])
    # The root of a difference that is just above 0 in float, and below 0 once it is rounded
    inside = b.op("sub", rounded, b.constant(np.float32(0.001)))
    twin = b.build(dense(b, b.op("sqrt", inside), np.eye(2)))
    data, options = np.float32([[0.1, 1], [0.05, 0.5]]), {"bias_correction": False}
    _, complaint = with_complaint(twin, data, skip=["sub_1", "sqrt_2"], **options)
    assert "cannot run its own data" in complaint
    assert "breaks at sqrt_2" in complaint
    cure = suggested("skip", complaint)
    assert decibels(twin, quietly(twin, data, float_edges=True, **cure, **options), data) > 20


def test_resnet_gets_no_word():
    images = np.float32(corpus.sample("cifar10.npz")["x"][:30])
    graph = quietly(corpus.load("mlperf_resnet8_f32"), images)
    assert all(tensor.dtype.kind != "f" for tensor in graph.tensors.values())
