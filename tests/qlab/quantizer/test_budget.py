"""`max_bytes`, judged by the size of the saved file and by the runtime that loads it."""

import re

import numpy as np
import pytest

import qlab
from support import corpus, oracle

X = qlab.examples.samples()[0][:40]
DIGITS = qlab.examples.load("digits-float")


def content(graph, folder, suffix=".tflite"):
    qlab.save(graph, path := folder / f"model{suffix}")
    return path.read_bytes()


def narrow_layers(graph):
    return {
        n.name for n in graph.nodes if any(graph.tensors[t].bits == 4 for t in n.present_inputs)
    }


def test_the_least_that_is_named_can_be_had_and_no_less(tmp_path):
    with pytest.raises(qlab.Error, match="The least is") as refusal:
        qlab.quantize(DIGITS, X, max_bytes=1000)
    least = int(re.search(r"least is ([\d,]+\d)", str(refusal.value))[1].replace(",", ""))
    assert len(content(qlab.quantize(DIGITS, X, max_bytes=least), tmp_path)) == least
    with pytest.raises(qlab.Error, match=f"The least is {least:,}"):
        qlab.quantize(DIGITS, X, max_bytes=least - 1)


def test_a_roomy_budget_changes_nothing(tmp_path):
    free = content(qlab.quantize(DIGITS, X), tmp_path)
    assert content(qlab.quantize(DIGITS, X, max_bytes=len(free)), tmp_path) == free


def test_the_layer_that_comes_to_no_harm_is_the_one_that_shrinks(tmp_path):
    rng, b = np.random.default_rng(0), qlab.Builder()
    on_the_grid = rng.integers(-7, 8, (32, 32)) / 16
    on_the_grid[:, 0] = 7 / 16  # so that 4 bits hold this layer exactly
    x = b.input("x", "float32", (1, 32))
    for weights in (rng.normal(size=(32, 32)), on_the_grid, rng.normal(size=(32, 32))):
        x = b.op("fully_connected", x, b.constant(np.float32(weights)))
    twin, data = b.build(x), np.float32(rng.normal(size=(64, 32)))
    most = len(content(qlab.quantize(twin, data), tmp_path)) - 400
    graph = qlab.quantize(twin, data, max_bytes=most)
    assert len(content(graph, tmp_path)) <= most
    assert narrow_layers(graph) == {"fully_connected_1"}
    kept = {"fully_connected_1": {"weight_bits": 8}}
    others = narrow_layers(qlab.quantize(twin, data, max_bytes=most, overrides=kept))
    assert others in ({"fully_connected_0"}, {"fully_connected_2"})


@pytest.mark.parametrize("most", [0, -5, "62k", True, float("nan"), float("inf")])
def test_a_budget_that_is_no_number_of_bytes(most):
    with pytest.raises(qlab.Error, match="must be a number of bytes"):
        qlab.quantize(DIGITS, X, max_bytes=most)


def test_an_onnx_model_fits_too(tmp_path):
    pytest.importorskip("onnx")
    twin = corpus.load("mnist_f32.onnx")
    data = np.abs(np.concatenate([call[0] for call in corpus.varied_inputs(twin, 32)]))
    most = len(content(qlab.quantize(twin, data), tmp_path, ".onnx")) - 2500
    graph = qlab.quantize(twin, data, max_bytes=most, float_edges=True)
    assert narrow_layers(graph)
    saved = content(graph, tmp_path, ".onnx")
    assert len(saved) <= most
    assert oracle.outputs(saved, [[data[:1]]], "onnx")[0][0].shape == (1, 10)


@pytest.mark.large
def test_resnet_fits_a_microcontroller(tmp_path):
    images, twin = np.float32(corpus.sample("cifar10.npz")["x"]), corpus.load("mlperf_resnet8_f32")
    data, unseen = images[:100], images[100:]
    graph = qlab.quantize(twin, data, max_bytes=62_000, target="tflite-micro")
    saved = content(graph, tmp_path)
    assert len(saved) <= 62_000

    given, answer = (graph.tensors[names[0]].quant for names in (graph.inputs, graph.outputs))
    codes = np.int8(np.rint(unseen / given.scale) + given.zero_point)
    found = np.concatenate([y for (y,) in oracle.outputs(saved, codes[:, None, None], "micro")])
    float_file = corpus.path("mlperf_resnet8_f32").read_bytes()
    exact = np.concatenate([y for (y,) in oracle.outputs(float_file, unseen[:, None, None])])
    errors = (np.float64(found) - answer.zero_point) * answer.scale - exact
    assert 10 * np.log10(np.sum(exact**2) / np.sum(errors**2)) >= 21
