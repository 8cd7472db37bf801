import json
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from qlab.quant import representable_range
from support import corpus

X, Y = qlab.examples.samples()


def with_tensor(graph, tensor):
    return replace(graph, tensors={**graph.tensors, tensor.name: tensor})


def scaled_range(factor):
    def damage(graph, node):
        output = graph.tensors[node.outputs[0]]
        span = np.multiply(representable_range(output.quant, "int8"), factor)
        return qlab.transform(graph, "change-range", overrides={node: {"output_range": span}}).graph

    return damage


def coarse_weights(graph, node):
    weights = graph.tensors[node.inputs[1]]
    return with_tensor(graph, replace(weights, data=np.int8(np.round(weights.data / 63) * 63)))


def wrong_zero_point(graph, node):
    output = graph.tensors[node.outputs[0]]
    return with_tensor(graph, replace(output, quant=QuantParams(output.quant.scale, 115)))


DAMAGES = {
    "narrow": (scaled_range(1 / 10), "clipping"),
    "wide": (scaled_range(40), "activation rounding"),
    "coarse": (coarse_weights, "weight rounding"),
    "zero point": (wrong_zero_point, "clipping"),
}


@pytest.mark.parametrize("kind", DAMAGES)
@pytest.mark.parametrize(
    ("twin", "model", "layer"),
    [
        ("mlperf_resnet8_f32", "mlperf_resnet8_int8", "conv2d_1"),
        ("mlperf_resnet8_f32", "mlperf_resnet8_int8", "conv2d_9"),
        ("digits-float", "digits-int8", "depthwise_conv2d_1"),
    ],
)
def test_the_damaged_layer_ranks_first_with_its_cause(twin, model, layer, kind):
    graph, (damage, cause) = corpus.load(model), DAMAGES[kind]
    data = X[:40] if "digits" in model else corpus.sample("cifar10.npz")["x"][:12]
    found = qlab.compare(corpus.load(twin), damage(graph, graph.node(layer)), data)
    assert found.ranking[0].name == layer
    assert found[layer].cause == cause
    assert cause in found.verdict


def test_a_pool_points_to_the_layer_whose_range_it_keeps():
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 8, 8, 1))
    twin = b.build(b.op("average_pool2d", b.op("add", x, x), window=8))
    data = np.random.default_rng(0).normal(size=(20, 8, 8, 1))
    verdict = qlab.compare(twin, qlab.quantize(twin, data), data).verdict
    assert verdict.startswith("average_pool2d_1 alone")
    assert verdict.endswith("It only keeps the range of add_0, so look there.")


def test_the_three_causes_by_hand():
    b = qlab.Builder()
    twin = b.build(b.op("fully_connected", b.input("x", "float32", (1, 1)), b.constant([[1.1]])))
    b = qlab.Builder()
    x = b.input("q", "int8", (1, 1), QuantParams(1.0))
    weights = b.constant(np.int8([[1]]), quant=QuantParams(1.0))
    graph = b.build(b.op("fully_connected", x, weights, quant=QuantParams(0.75)))
    # 10 should give 11. The weight makes that 10, and 13 steps 9.75. 100 should give 110, but the
    # range ends at 95.25.
    found = qlab.compare(twin, graph, np.float32([[10], [100]]))
    signal, layer = 11**2 + 110**2, found[0]
    assert list(layer.errors.values()) == pytest.approx(
        np.array([1, 0.25**2, 14.75**2]) / signal, rel=1e-4
    )
    expected = 10 * np.log10(signal / (1.25**2 + 14.75**2))
    figures = [layer.own_sqnr, layer.accumulated_sqnr, layer.output_sqnr, found.sqnr]
    assert figures == pytest.approx([expected] * 4, rel=1e-5)


def test_a_metric_ranks_and_the_whole_models_figures_are_true():
    twin, graph = corpus.load("digits-float"), corpus.load("digits-int8")
    graph = scaled_range(1 / 20)(graph, graph.node("conv2d_2"))
    found = qlab.compare(twin, graph, X, metric=lambda scores: np.mean(scores.argmax(1) == Y))
    exact, scores = qlab.run(twin, X).outputs[0], qlab.run(graph, X).real(graph.outputs[0])
    assert (found.float_score, found.score) == tuple(
        np.mean(s.argmax(1) == Y) for s in (exact, scores)
    )
    assert found.sqnr == pytest.approx(
        10 * np.log10((exact**2).sum() / ((scores - exact) ** 2).sum())
    )
    assert found.ranking[0].name == "conv2d_2"
    assert found["conv2d_2"].score < found.float_score
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["ranking"][0] == "conv2d_2"
    bars = [bar for bar in qlab.plot.ranking(found).axes[0].patches if bar.get_gid() == "clipping"]
    assert bars[0].get_width() > 0.95


def test_fused_and_reordered_nodes_still_match():
    rng, b = np.random.default_rng(0), qlab.Builder()
    x = b.input("x", "float32", (1, 6))
    left, right = (
        b.op("fully_connected", x, b.constant(rng.normal(size=(4, 6)), dtype="float32"))
        for _ in "lr"
    )
    normed = b.op("batch_norm", left, *(b.constant([v] * 4) for v in (2.0, 1.0, 0.5, 4.0)))
    twin = b.build(b.op("mul", b.op("relu", normed), b.op("tanh", right)))
    data = rng.normal(size=(200, 6))
    graph = qlab.quantize(twin, data, float_edges=True)
    found = qlab.compare(twin, replace(graph, nodes=graph.nodes[::-1]), data)
    assert len(found.ranking) == 5  # the input's quantize, two layers, tanh and mul
    assert min(layer.own_sqnr for layer in found.layers) > 25


def test_a_qdq_model_beside_its_float_source():
    twin = corpus.load("mlperf_vww_f32.onnx")
    data = np.abs(np.concatenate([call[0] for call in corpus.varied_inputs(twin, 2)]))
    graph = qlab.quantize(twin, data, bias_correction=False)
    qdq = corpus.saved_and_loaded(graph, ".onnx")
    direct, found = (qlab.compare(twin, each, data) for each in (graph, qdq))
    own = [[layer.own_sqnr for layer in each.layers[:5]] for each in (direct, found)]
    assert own[1] == pytest.approx(own[0], abs=0.1)


def test_a_twin_with_channels_first_gives_the_same_figures():
    graph = corpus.load("mlperf_vww_int8")
    data = corpus.sample("cifar10.npz")["x"][:2].repeat(3, 1).repeat(3, 2) / 255
    same, other = (
        [layer.own_sqnr for layer in qlab.compare(corpus.load(twin), graph, data).layers]
        for twin in ("mlperf_vww_f32", "mlperf_vww_f32.onnx")
    )
    assert other == pytest.approx(same, abs=0.1)


def test_a_twin_with_channels_last_is_lined_up():
    found = qlab.compare(corpus.load("digits-float"), corpus.load("digits-qdq"), X[:20])
    assert min(layer.own_sqnr for layer in found.layers) > 25  # a wrong order gives about 5


def test_rescaled_channels_are_not_taken_for_a_fault():
    twin, graph = corpus.load("mlperf_resnet8_f32"), corpus.load("mlperf_resnet8_quant.onnx")
    found = qlab.compare(twin, graph, np.float32(corpus.sample("cifar10.npz")["x"][:4]))
    assert found.layers[0].cause == "none"  # its input is turned, and holds whole pixels exactly
    assert "channels rescaled" in found.verdict


def test_a_fixed_range_is_not_to_be_narrowed():
    b = qlab.Builder()
    twin = b.build(b.op("softmax", b.input("x", "float32", (1, 100))))
    data = np.random.default_rng(0).normal(size=(20, 100))
    assert "range is fixed" in qlab.compare(twin, qlab.quantize(twin, data), data).verdict


@pytest.mark.parametrize(
    ("twin", "model", "message"),
    [
        ("digits-float", "digits-mixed", "do not match.*nothing like fully_connected_5"),
        ("digits-int8", "digits-float", "swapped"),
        ("mnist_lstm_int8", "mnist_lstm_int8", "keeps state"),
    ],
)
def test_models_that_do_not_match(twin, model, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.compare(corpus.load(twin), corpus.load(model), X[:2])


def test_a_pool_is_not_blamed_for_the_range_that_it_keeps():
    twin, graph = corpus.load("mlperf_resnet8_f32"), corpus.load("mlperf_resnet8_int8")
    graph = scaled_range(12)(graph, graph.node("add_11"))
    found = qlab.compare(twin, graph, corpus.sample("cifar10.npz")["x"][:8])
    assert [node.name for node in found.ranking[:2]] == ["add_11", "average_pool2d_12"]
