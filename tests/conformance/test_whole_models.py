"""Whole models against LiteRT's reference kernels, tensor by tensor."""

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.agreement import assert_identical, assert_same
from support.tflite_files import pack, unpack

RUNNABLE = [*qlab.examples.names(), *corpus.EIGHT_BIT_MODELS, *corpus.FLOAT_MODELS]


def file_for_litert(name):
    """LiteRT refuses a 1-D tensor whose channel axis is not 0, as old converters wrote them."""
    model = unpack(corpus.path(name).read_bytes())
    for tensor in model.subgraphs[0].tensors:
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return pack(model)


@pytest.mark.parametrize("name", RUNNABLE)
def test_every_tensor_equals_litert(name):
    graph = corpus.load(name)
    places = {tensor: index for index, tensor in enumerate(graph.tensors)}
    computed = [tensor for node in graph.nodes for tensor in node.outputs]
    calls = corpus.varied_inputs(graph, 2 if "224" in name else 8)
    expected = oracle.tensors(file_for_litert(name), calls, [places[t] for t in computed])
    runner = qlab.prepare(graph, keep="all")
    for call, tensors in zip(calls, expected, strict=True):
        run = runner(dict(zip(graph.inputs, call, strict=True)))
        assert not run.caveats
        for tensor in computed:
            assert_same(run[tensor], tensors[places[tensor]], f"{graph.producer(tensor)}")


def test_resnet_scores_as_published():
    cifar = corpus.sample("cifar10.npz")
    codes = (cifar["x"].astype(np.int16) - 128).astype(np.int8)
    (scores,) = qlab.run(corpus.load("mlperf_resnet8_int8"), codes).outputs
    assert np.sum(scores.argmax(1) == cifar["y"]) == 441  # 88.2% of 500


@pytest.mark.parametrize(
    ("picture", "scores"), [("person.bmp", [-113, 113]), ("no_person.bmp", [57, -57])]
)
def test_person_detect_gives_its_published_scores(picture, scores):
    x = corpus.sample(picture).view(np.int8).reshape(1, 96, 96, 1)
    assert qlab.run(corpus.load("person_detect_int8"), x).outputs[0].tolist() == [scores]


@pytest.mark.parametrize("name", qlab.examples.names())
def test_bundled_models_classify_as_in_litert(name):
    graph, (x, y) = qlab.examples.load(name), qlab.examples.samples()
    run = qlab.run(graph, x, keep=graph.inputs)
    calls = [[sample[np.newaxis]] for sample in run[graph.inputs[0]]]
    expected = np.concatenate([o[0] for o in oracle.outputs(corpus.path(name).read_bytes(), calls)])
    assert_same(run.outputs[0], expected)
    assert np.mean(expected.argmax(1) == y) > 0.9


@pytest.mark.parametrize(
    ("name", "activations", "by_integer_test", "by_real_test"),
    [
        ("mobilenet_v1_025_128_uint8", 27, 27, 27),
        ("mobilenet_v2_224_uint8", 35, 35, 35),
        ("mobilenet_v2_224_int8", 35, 35, 0),
        ("arm_ds_cnn_int16x8", 9, 0, 0),
    ],
)
def test_counts_of_trivial_activations(name, activations, by_integer_test, by_real_test):
    for test, removed in (("integer", by_integer_test), ("real", by_real_test)):
        trace = qlab.transform(corpus.load(name), "remove-trivial-activation", test=test)
        assert (len(trace.decisions), len(trace.applied)) == (activations, removed)


def test_all_activations_of_mlperf_tiny_are_trivial():
    graphs = [corpus.load(f"mlperf_{name}_int8") for name in ("resnet8", "kws", "vww", "ad")]
    traces = [qlab.transform(graph, "remove-trivial-activation") for graph in graphs]
    assert [d.applied for trace in traces for d in trace.decisions] == [True] * 52


def test_the_ssd_keeps_the_activations_that_clamp():
    trace = qlab.transform(corpus.load("ssd_mobilenet_v1_uint8"), "remove-trivial-activation")
    kept = [[check.value for check in d.checks] for d in trace.decisions if not d.applied]
    assert len(kept) == 8
    assert [121, 238] in kept


@pytest.mark.parametrize("test", ["integer", "real"])
@pytest.mark.parametrize("name", RUNNABLE)
def test_removing_trivial_activations_changes_no_bit(name, test):
    graph = corpus.load(name)
    (call,) = corpus.varied_inputs(graph, 1)
    feed = dict(zip(graph.inputs, call, strict=True))
    before = qlab.run(graph, feed, keep="all")
    changed = qlab.transform(graph, "remove-trivial-activation", test=test).graph
    after = qlab.run(changed, feed, keep="all")
    for tensor in before:
        assert_identical(after[tensor], before[tensor], tensor)
