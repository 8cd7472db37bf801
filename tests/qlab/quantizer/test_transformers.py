"""Quantizing a small transformer, with static and with dynamic scales. Runtimes judge the files."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import qlab
from qlab.quantizer.trial import Trial
from support import oracle

pytest.importorskip("onnx")
import onnx

from support.onnx_files import from_text, load_model, saved
from support.transformers import decibels, small_transformer, token_batch

pytestmark = pytest.mark.filterwarnings("error::qlab.QualityWarning")

DATA, OTHER = token_batch(0), token_batch(1, count=3, length=9)
MODES = pytest.mark.parametrize("activations", ["int8", "dynamic"])


@cache
def twin():
    return load_model(small_transformer())


@cache
def quantized(activations="int8", **options):
    return qlab.quantize(twin(), DATA, activations=activations, **options)


def in_the_runtime(graph, data=OTHER):
    return oracle.outputs(saved(graph), [list(data.values())], "onnx")[0][0]


def quality(graph):
    return decibels(in_the_runtime(twin()), in_the_runtime(graph))


def one_sample(data):
    return {name: values[:1] for name, values in data.items()}


@MODES
def test_the_defaults_are_good_and_every_matrix_is_in_integers(activations):
    graph = quantized(activations)
    assert quality(graph) > 28
    file = onnx.load_model_from_string(saved(graph)).graph
    matrices = [each for each in file.initializer if len(each.dims) > 1]
    assert len(matrices) == 7
    assert {each.data_type for each in matrices} <= {onnx.TensorProto.INT8, onnx.TensorProto.UINT8}
    kinds = [node.op_type for node in file.node]
    assert kinds.count("MatMulInteger") == 6
    assert kinds.count("DynamicQuantizeLinear") == (4 if activations == "dynamic" else 0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activations": "dynamic"},
        {"activations": "int16"},
        {"per_channel": False, "activations": "dynamic"},
        {"weight_bits": 4},
        {"weight_bits": 4, "activations": "dynamic"},
    ],
    ids=str,
)
def test_qlab_gives_what_the_runtime_gives_before_saving_and_after_loading(options):
    graph, sample = quantized(**options), one_sample(OTHER)
    for each in (graph, load_model(saved(graph))):
        assert decibels(in_the_runtime(graph, sample), qlab.run(each, sample)["y"]) > 50


def test_the_naive_way_and_the_unsmoothed_one_are_poor_and_say_so():
    with pytest.warns(qlab.QualityWarning) as caught:
        naive = qlab.quantize(twin(), DATA, float_parts=False, float_edges=True)
    assert "It loses most at" in str(caught[-1].message)
    assert quality(naive) < 20
    assert naive.tensors["g"].type_name == naive.tensors["stream"].type_name == "int8"
    with pytest.warns(qlab.QualityWarning, match="poor.*outliers.*alpha='auto'"):
        assert quality(qlab.quantize(twin(), DATA, alpha="off")) < 20


@MODES
def test_hidden_tokens_change_nothing(activations):
    sample = one_sample(OTHER) | {"mask": np.int64([[1] * 5 + [0] * 4])}
    changed = sample | {"ids": np.where(sample["mask"], sample["ids"], 7)}
    graph = quantized(activations)
    first, second = (in_the_runtime(graph, each)[:, :5] for each in (sample, changed))
    # A dynamic range takes the padding in.
    assert np.array_equal(first, second) if activations == "int8" else decibels(first, second) > 30


def test_the_trace_says_why_with_the_measured_number():
    trace = qlab.transform(twin(), "to-integer", data=DATA)
    (decision,) = (d for d in trace.decisions if d.action == "keep g in float")
    # Codes are spread over the planted channel, which is 60 times as wide as a typical one.
    assert decision.applied
    assert 256 / 120 < decision.checks[0].value < 256 / 30
    assert "typical channel" in decision.reason


def test_float_parts_are_notes_in_info_and_audit():
    graph = quantized()
    assert any("Left in float on purpose" in note for note in qlab.info(graph).notes)
    findings = qlab.audit(graph, "planned-float").findings
    listed = {graph.node(name).op for each in findings for name in each.numbers["nodes"]}
    assert {"layer_norm", "attention", "gelu"} <= listed
    assert "fully_connected" not in listed
    for each in (graph, load_model(saved(graph)), quantized("dynamic")):
        assert {finding.severity for finding in qlab.audit(each).findings} <= {"info"}


@MODES
def test_explain_shows_the_integer_sum_of_a_layer_that_gives_floats(activations):
    graph, sample = quantized(activations), one_sample(OTHER)
    steps = {s.label: s.value for s in qlab.explain(graph, sample, "q1", (0, 2, 5)).steps}
    scales = steps["the input's scale"] * steps["the weights' scale"]
    bias = graph.tensors[graph.node("q1").inputs[2]].data[5]
    assert isinstance(steps["accumulator"], int)
    assert steps["accumulator"] * scales + bias == pytest.approx(steps["fully_connected"], 1e-5)


@MODES
@pytest.mark.parametrize("reloaded", [False, True])
def test_compare_and_profile_take_the_result(activations, reloaded):
    graph = load_model(saved(quantized(activations))) if reloaded else quantized(activations)
    comparison = qlab.compare(twin(), graph, OTHER)
    assert comparison.sqnr == pytest.approx(quality(graph), abs=2)
    # The factors of SmoothQuant are no error.
    assert min(layer.own_sqnr for layer in comparison.layers) > 25
    assert sum(layer.cause != "none" for layer in comparison.layers) >= 7
    assert qlab.profile(graph, OTHER).samples == 3


def test_only_what_a_layer_reads_gets_a_range():
    tensors = qlab.transform(twin(), "to-integer", data=DATA, alpha="off").graph.tensors
    assert tensors["g"].real_range
    assert tensors["up"].real_range is None
    assert "up" not in dict(qlab.profile(twin(), DATA, leave_out=["up"]).items())


def test_padding_is_not_judged():
    trial = Trial.of(twin(), DATA)
    kept = trial.without_padding(trial.expected)
    assert [len(each["y"]) for each in kept] == DATA["mask"].sum(axis=1).tolist()


@MODES
def test_a_layer_that_is_skipped_stays_float(activations):
    graph = qlab.quantize(twin(), DATA, activations=activations, skip=["down0", "rows"])
    assert graph.tensors["wd"].type_name == graph.tensors["table"].type_name == "float32"
    assert quality(graph) > 28


def test_dynamic_scales_need_no_data_and_clip_nothing():
    stored = {"k": np.float32(np.random.default_rng(0).normal(size=(4, 2, 3, 3)))}
    stored |= {"b": np.float32([1, 2, 3, 4]), "w": stored["k"].reshape(4, 18)}
    text = """(float[N, 2, 3, 3] x) => (float[N, 18] y) {
        c = Conv(x, k, b)  r = Relu(c)  f = Flatten(r)  y = Gemm(f, w) }"""
    model = load_model(from_text(text, stored))
    graph = qlab.quantize(model, None, activations="dynamic")
    for size in (1, 1000):
        data = {"x": np.float32(np.random.default_rng(1).normal(size=(1, 2, 3, 3)) * size)}
        found = in_the_runtime(graph, data)
        assert decibels(in_the_runtime(model, data), found) > 30
        np.testing.assert_allclose(qlab.run(graph, data)["y"], found, rtol=1e-5, atol=1e-5 * size)
    assert "ConvInteger" in [n.op_type for n in onnx.load_from_string(saved(graph)).graph.node]


def tflite_block():
    """An RMS normalization, spelt out as in a .tflite file, and two layers behind an embedding."""
    rng, b = np.random.default_rng(0), qlab.Builder()
    wide = np.where(np.arange(16) == 3, 60, 1)
    table, up, down = (rng.normal(size=(n, 16)) for n in (50, 16, 16))
    x = b.op("gather", b.constant(np.float32(table)), b.input("ids", "int32", (1, 12)))
    square = b.op("mean", b.op("mul", x, x), b.constant([2]), keep_dims=True)
    normal = b.op("mul", b.op("mul", x, b.op("rsqrt", square)), b.constant(np.float32(wide)))
    hidden = b.op("fully_connected", normal, b.constant(np.float32(up / wide)), keep_dims=True)
    y = b.op("fully_connected", b.op("gelu", hidden), b.constant(np.float32(down)), keep_dims=True)
    return b.build(b.op("add", y, x, name="y"))


@MODES
@pytest.mark.parametrize("kernels", ["reference", "xnnpack"])
def test_a_tflite_file(activations, kernels, tmp_path):
    model, ids = tflite_block(), np.int32(one_sample(token_batch(2))["ids"])
    graph = qlab.quantize(model, np.int32(DATA["ids"]), activations=activations)
    files = [tmp_path / "float.tflite", tmp_path / "quantized.tflite"]
    for each, file in zip((model, graph), files, strict=True):
        qlab.save(each, file)
    exact, found = (oracle.outputs(file.read_bytes(), [[ids]], kernels)[0][0] for file in files)
    assert decibels(exact, found) > 28
    loaded = qlab.load(files[1])
    stored = [t for t in loaded.tensors.values() if t.data is not None and t.data.ndim > 1]
    assert [tensor.type_name for tensor in stored] == ["int8"] * 3
    if kernels == "reference":
        assert min(layer.own_sqnr for layer in qlab.compare(model, loaded, ids).layers) > 25
        assert decibels(found, qlab.run(loaded, ids).outputs[0]) > 60


def test_a_runtime_without_dynamic_layers_is_named():
    model = replace(qlab.examples.load("digits-float"), arithmetic="tflite-micro")
    with pytest.warns(qlab.QualityWarning, match="partly float.*in tflite-micro"):
        qlab.quantize(model, None, activations="dynamic")
