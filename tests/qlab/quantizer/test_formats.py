import json
from concurrent.futures import ThreadPoolExecutor

import gguf
import ml_dtypes
import numpy as np
import pytest

import qlab
from qlab.quantizer.format_budget import Rung, climb
from qlab_ptq import least_squares

RNG = np.random.default_rng(0)
W = RNG.normal(size=(8, 64)).astype(np.float32)
# Inputs that move together, a few of them large.
X = (
    RNG.normal(size=(600, 12)) @ RNG.normal(size=(12, 64)) + RNG.normal(size=(600, 64))
) * np.where(np.arange(64) % 16, 1, 12)
X = X.astype(np.float32)
Q4_0 = gguf.GGMLQuantizationType.Q4_0
W_Q4_0 = gguf.dequantize(gguf.quantize(W, Q4_0), Q4_0)

pytestmark = pytest.mark.filterwarnings("error::qlab.QualityWarning")


def dense(weights=W, *, with_gain=False, **attrs):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 64))
    x = b.op("mul", x, b.constant(np.ones(64, np.float32))) if with_gain else x
    return b.build(b.op("fully_connected", x, b.constant(weights, name="w"), name="y", **attrs))


def outputs(graph, x=X):
    return qlab.run(graph, x).real(graph.outputs[0])


def formats(graph):
    return [each.format for each in qlab.info(graph).nodes if each.format]


def weights_only(graph, name, data=None, **options):
    return qlab.quantize(graph, data, weights=name, activations="float", **options)


def test_nearest_weights_are_those_of_the_gguf_package_in_either_layout():
    for graph in (dense(), dense(W.T.copy(), transposed=True)):
        small = weights_only(graph, "q4_0", X, weight_rounding="nearest")
        np.testing.assert_allclose(outputs(small), X @ W_Q4_0.T, atol=1e-3)


def test_fp8_weights_and_activations_by_ml_dtypes():
    def rounded(values, scale):
        return (values / scale).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn).astype("f4") * scale

    graph = qlab.quantize(dense(), X[:8], activations="float8_e4m3fn")
    x = rounded(X, np.abs(X[:8]).max() / 448)
    w = rounded(W, np.abs(W).max(axis=1, keepdims=True) / 448)
    np.testing.assert_allclose(outputs(graph), x @ w.T, atol=1e-3)

    # 464 is the tie between 448 and the level that would follow.
    codes, steps = graph.select("op:quantize")[0].outputs[0], X / (np.abs(X[:8]).max() / 448)
    for executor in (None, ThreadPoolExecutor(2)):
        seen = qlab.profile(graph, X, executor)[codes]
        assert (seen.below, seen.above) == ((steps < -464).sum(), (steps > 464).sum())
        assert seen.harm == seen.clipped / X.size > 0
        assert (seen.highest, seen.codes_used) == (X.max(), len(np.unique(x)))


@pytest.mark.parametrize("name", ["q4_0", "q4_1", "iq4_nl", "nvfp4", "uint4_block16"])
def test_each_rounding_beats_the_one_before_on_unseen_data(name):
    def error(rounding):
        small = weights_only(dense(with_gain=True), name, X[:400], weight_rounding=rounding)
        assert formats(small) == [name]
        return np.square(outputs(small, X[400:]) - X[400:] @ W.T).mean()

    nearest, importance, awq, gptq = map(error, ("nearest", "importance", "awq", "gptq"))
    assert max(awq, gptq) < importance <= nearest
    assert error("auto") < nearest / 2


@pytest.mark.parametrize(
    "options", [{"weight_bits": 4}, {"weights": "nf4", "activations": "float"}]
)
def test_a_layer_wider_than_a_slice_is_still_fitted(options, monkeypatch):
    monkeypatch.setattr(least_squares, "_WIDEST_SLICE", 24)
    nearest, gptq = (
        np.square(outputs(graph, X[400:]) - X[400:] @ W.T).mean()
        for rounding in ("nearest", "gptq")
        for graph in [qlab.quantize(dense(), X[:400], weight_rounding=rounding, **options)]
    )
    assert gptq < 0.7 * nearest


def test_the_blocks_of_a_convolution_run_along_what_a_filter_reads():
    b, filters = qlab.Builder(), W.reshape(8, 2, 2, 16)
    x = b.input("x", "float32", (1, 2, 2, 16))
    graph = b.build(b.op("conv2d", x, b.constant(filters), padding="valid"))
    small = weights_only(graph, "q4_0", weight_rounding="nearest")
    found = outputs(small, X.reshape(-1, 2, 2, 16)).reshape(-1, 8)
    np.testing.assert_allclose(found, X @ W_Q4_0.T, atol=1e-3)


def test_integer_kernels_get_the_formats_that_they_take():
    by_name, by_bits = (
        qlab.quantize(dense(), X, **options)
        for options in ({"weights": "INT4_tensor"}, {"weight_bits": 4, "per_channel": False})
    )
    assert (by_name.nodes, by_name.tensors) == (by_bits.nodes, by_bits.tensors)
    assert [node.op for node in by_name.nodes] == ["fully_connected"]


def test_a_tied_table_is_stored_once_and_keeps_eight_bits():
    b = qlab.Builder()
    table = b.constant(W, name="table")
    rows = b.op("gather", table, b.input("ids", "int32", (1,)), name="lookup")
    hidden = b.op("fully_connected", rows, b.constant(X[:64]), name="hidden")
    graph = b.build(b.op("fully_connected", hidden, table, name="head"))
    ids = np.arange(8, dtype=np.int32)
    assert formats(weights_only(graph, "q4_0", ids)) == ["q8_0", "q4_0", "q8_0"]
    named = weights_only(graph, "q4_0", overrides={"head": {"weights": "q5_0"}})
    assert formats(named) == ["q5_0", "q4_0", "q5_0"]
    assert qlab.info(named).weight_bytes == 16 * 22 + 128 * 18
    assert formats(weights_only(graph, "q4_0", skip=["head"])) == ["q4_0"]


def test_a_format_that_does_not_fit_is_reported():
    with pytest.warns(qlab.QualityWarning, match="0, is q5_0, because q4_k does not divide"):
        assert formats(weights_only(dense(), "q4_k")) == ["q5_0"]
    with pytest.warns(qlab.QualityWarning, match="stays float, because the largest weight is inf"):
        assert formats(weights_only(dense(W + np.float32("inf")), "nf4")) == []


def test_weights_that_no_pass_encodes_are_reported():
    b = qlab.Builder()
    rows = b.op("fully_connected", b.input("x", "float32", (1, 64)), b.constant(W))
    graph = b.build(b.op("matmul", rows, b.constant(W.reshape(2, 8, 32)), name="stacked"))
    with pytest.warns(qlab.QualityWarning, match="1 of 2 layers did not get .* stays float"):
        weights_only(graph, "nf4")
    assert formats(weights_only(graph, "nf4", skip="stacked")) == ["nf4"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "q4_0", "weight_bits": 5}, "disagree"),
        ({"weights": "q9"}, "no number format 'q9'"),
        ({"activations": "fp8"}, "no activations setting 'fp8'"),
        ({"weights": "nf4", "overrides": {"y": {"output_range": (0, 1)}}}, "output_range"),
        ({"weights": "nf4", "weight_rounding": "best"}, "no weight_rounding setting"),
        ({"weights": "nf4", "data": None}, "needs data"),
        ({"weights": "nf4", "data": X * np.float32("inf")}, "NaN or infinity"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.quantize(dense(), **{"data": X} | options)


def test_explain_and_compare_by_hand():
    small = weights_only(dense(), "q4_0", weight_rounding="nearest")
    steps = dict(qlab.explain(small, X[0], "y", (0, 3)).steps)
    assert np.array_equal(steps["the weights that they stand for"], W_Q4_0[3])
    codes, scales = steps["the channel's weights, as q4_0 codes"], steps["the scale of each"]
    assert np.array_equal(codes * scales, W_Q4_0[3])
    worst = qlab.compare(dense(), small, X).layers[-1]
    expected = np.square(X @ W.T).sum() / np.square(X @ (W_Q4_0 - W).T).sum()
    assert worst.own_sqnr == pytest.approx(10 * np.log10(expected), abs=0.01)
    assert worst.errors["weight rounding"] == pytest.approx(1 / expected, rel=0.01)


def test_the_audit_finds_blocks_that_an_outlier_has_flattened():
    spiked = W.copy()
    spiked[:3, 5] = 100
    (finding,) = qlab.audit(weights_only(dense(spiked), "q4_0")).findings
    assert (finding.kind, finding.severity) == ("outlier-blocks", "warning")
    assert (finding.numbers["flattened"], finding.numbers["blocks"]) == (3, 16)
    assert not qlab.audit(weights_only(dense(), "q4_0")).findings


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "nf4", "activations": "float8_e5m2"},
        {"weights": "q4_1"},
        {"overrides": {"conv2d_5": {"weights": "mxfp4"}}},
    ],
)
def test_every_tool_takes_the_result(options):
    model, x = qlab.examples.load("digits-float"), qlab.examples.samples().x[:8]
    small = qlab.quantize(model, x, **options)
    seen, audit, info = qlab.profile(small, x), qlab.audit(small), qlab.info(small)
    results = [seen, audit, info, qlab.compare(model, small, x)]
    results += [qlab.explain(small, x[0], node) for node in small.nodes[:6]]
    assert all(json.dumps(each.to_dict()) and repr(each) for each in results)
    assert not {f.kind for f in audit.findings} & {"float-island", "invalid-parameters"}
    words = [text.get_text() for axes in qlab.plot.ranges(small, seen).axes for text in axes.texts]
    assert any(word.startswith(f"{info['conv2d_5'].format} weights") for word in words)


def test_spare_bytes_go_where_they_take_away_most_harm():
    def ladder(*rungs):
        return [Rung(None, size, harm) for size, harm in rungs]

    ladders = {
        "a": ladder((10, 8), (12, 2), (20, 0)),  # 3 for each byte, and then 1/4
        "b": ladder((100, 40), (120, 10)),  # 1.5
        "c": ladder((10, 1), (12, 0)),  # 1/2
    }
    for spare, sizes in [
        (1, [10, 100, 10]),
        (3, [12, 100, 10]),
        (21, [20, 100, 12]),  # b's step does not fit after a's
        (22, [12, 120, 10]),
        (99, [20, 120, 12]),
    ]:
        assert [rung.bytes for rung in climb(ladders, spare).values()] == sizes


def test_a_budget_gives_the_wider_format_to_the_layer_that_matters(tmp_path):
    b = qlab.Builder()
    x, wide = b.input("x", "float32", (1, 64)), np.tile(W, (8, 1))
    faint, loud = (b.op("fully_connected", x, b.constant(wide * size)) for size in (0.1, 1))
    qlab.save(b.build(b.op("add", faint, loud)), path := tmp_path / "model.onnx")
    model = qlab.load(path)
    narrow = qlab.info(weights_only(model, "int4_block32")).file_bytes
    mixed = weights_only(model, "int4_block32", X, max_bytes=narrow + 2500)
    qlab.save(mixed, path)
    assert formats(mixed) == ["int4_block32", "int8"]
    assert path.stat().st_size <= narrow + 2500
    with pytest.raises(qlab.Error, match=f"The least is {narrow // 1000},"):
        weights_only(model, "int4_block32", X, max_bytes=1000)


def test_a_transformer_gets_the_format_in_every_layer_and_can_be_compared():
    model, samples = qlab.examples.load("planted-transformer"), qlab.examples.token_samples()[0]
    x = {name: values[:4] for name, values in samples.items()}
    small = weights_only(model, "q8_0")
    assert "matmul" not in {node.op for node in small.nodes}
    assert set(formats(small)) == {"q8_0"}
    exact, found = (qlab.run(each, x).outputs[0] for each in (model, small))
    expected = 10 * np.log10(np.square(exact).sum() / np.square(found - exact).sum())
    assert qlab.compare(model, small, x).sqnr == pytest.approx(expected, abs=0.1)


def test_the_verdict_names_the_cure_for_an_input_far_from_zero_and_no_option_in_use():
    # The bias takes back what the offset adds, so a weight's least error counts 1,000 times.
    x, b = RNG.normal(size=(200, 64)).astype(np.float32), qlab.Builder()
    x[:, 0] += 1000
    inputs = b.input("x", "float32", (1, 64)), b.constant(W), b.constant(-1000 * W[:, 0])
    model = b.build(b.op("fully_connected", *inputs))
    with pytest.warns(
        qlab.QualityWarning, match="Try weight_rounding='gptq' or a format [^,']*\\. "
    ):
        weights_only(model, "int8_channel", x)
    with pytest.warns(qlab.QualityWarning, match="Try a format with .* or activations='float'"):
        qlab.quantize(model, x, weights="int4_block32", activations="float8_e5m2")


def test_a_format_of_ones_own_is_not_taken_for_the_integers_of_its_name():
    own = qlab.NumberFormat("int4", qlab.quant.IntegerGrid("int4"), scale_rule=lambda x, _: [0.5])
    small = qlab.quantize(dense(), X, weights=own, weight_rounding="nearest", activations="int16")
    np.testing.assert_allclose(outputs(small), X @ (np.rint(2 * W).clip(-8, 7) / 2).T, atol=0.1)


def test_shared_weights_take_the_format_that_one_of_their_layers_gets():
    b = qlab.Builder()
    x, weights = b.input("x", "float32", (1, 64)), b.constant(W)
    graph = b.build([b.op("fully_connected", x, weights, name=name) for name in "ab"])
    small = qlab.quantize(graph, X, overrides={"a": {"weights": "q8_0"}})
    assert formats(small) == ["q8_0", "q8_0"]


def test_layers_that_share_an_input_keep_their_own_calibrators():
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 64))
    graph = b.build([b.op("fully_connected", x, b.constant(W), name=name) for name in "ab"])
    narrow = qlab.Calibrator("narrow", lambda values, codes: (-44.8, 44.8))
    overrides = {"b": {"calibrator": narrow}}
    trace = qlab.transform(
        graph, "quantize-layer-inputs", data=X, activations="float8_e4m3fn", overrides=overrides
    )
    codes = (trace.graph.tensors[node.outputs[0]] for node in trace.graph.select("op:quantize"))
    assert [each.quant.scale for each in codes] == pytest.approx([np.abs(X).max() / 448, 0.1])
