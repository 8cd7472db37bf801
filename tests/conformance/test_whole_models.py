"""Whole models against LiteRT's reference kernels, tensor by tensor."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import qlab
from support import corpus, oracle
from support.agreement import (
    ARITHMETICS,
    assert_identical,
    assert_same,
    backends_for,
    check_kernels,
    on_each_backend,
)
from support.tflite_files import pack, unpack

pytestmark = pytest.mark.large

RUNNABLE = [*corpus.TFLITE_EXAMPLES, *corpus.RUNNABLE_MODELS]


def litert_tensors(name, calls, nodes, model=None):
    """Give, for each call, what LiteRT's reference kernels compute at these nodes."""
    graph = corpus.load(name)
    computed = {t for node in nodes for t in node.outputs if graph.tensors[t].dtype != object}
    wanted = {index: tensor for index, tensor in enumerate(graph.tensors) if tensor in computed}
    answers = oracle.tensors(model or corpus.file_for_litert(name), calls, wanted)
    return [{wanted[index]: array for index, array in answer.items()} for answer in answers]


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name not in corpus.MIXED_MODELS])
def test_every_tensor_equals_litert(name):
    graph = corpus.load(name)
    large = graph.tensors[graph.inputs[0]].shape[1] > 100
    calls = corpus.varied_inputs(graph, 30 if name in corpus.STATEFUL_MODELS else 2 if large else 8)
    expected = litert_tensors(name, calls, graph.nodes)
    for backend in backends_for(graph):
        runner = qlab.prepare(graph, keep="all", backend=backend)
        for call, tensors in zip(calls, expected, strict=True):
            run = runner(corpus.feed(graph, call))
            assert not run.caveats
            for tensor, values in tensors.items():
                assert_same(run[tensor], values, f"{graph.producer(tensor)} on {backend}")
        check_kernels(run, backend)


@pytest.mark.parametrize("name", corpus.MIXED_MODELS)
def test_each_op_equals_litert_from_its_own_inputs(name):
    graph = corpus.load(name)
    calls = corpus.varied_inputs(graph, 3)
    for call, tensors in zip(calls, litert_tensors(name, calls, graph.nodes), strict=True):
        assert (
            qlab.run(graph, corpus.feed(graph, call)).outputs[0].shape
            == tensors[graph.outputs[0]].shape
        )
        tensors.update(corpus.feed(graph, call))
        for node in graph.nodes:
            fed = {tensor: tensors[tensor] for tensor in node.inputs if tensor in tensors}
            alone = replace(graph, nodes=[node], inputs=list(fed), outputs=node.outputs)
            for backend, run in on_each_backend(alone, fed).items():
                for found, tensor in zip(run.outputs, node.outputs, strict=True):
                    assert_same(found, tensors[tensor], f"{node} on {backend}")


@pytest.mark.parametrize("name", corpus.STATEFUL_MODELS)
def test_state_carries_through_a_batch_and_ends_at_reset(name):
    graph = corpus.load(name)
    calls = corpus.varied_inputs(graph, 20)
    last = (
        graph.nodes[0]
        if "lstm" in name
        else [n for n in graph.nodes if n.op == "fully_connected"][-1]
    )
    (tensor,) = last.outputs
    expected = np.concatenate([tensors[tensor] for tensors in litert_tensors(name, calls, [last])])
    samples = np.concatenate([call[0] for call in calls])
    for backend in backends_for(graph):
        runner = qlab.prepare(graph, outputs=[tensor], backend=backend)
        assert_identical(runner(samples)[tensor], expected)
        assert not np.array_equal(runner(samples)[tensor], expected)
        runner.reset()
        assert_identical(runner(samples)[tensor], expected)


def test_a_model_runs_up_to_its_custom_op():
    name = "selfie_segmentation_f16"
    graph, model = corpus.load(name), unpack(corpus.path(name).read_bytes())
    place, custom = next((i, n) for i, n in enumerate(graph.nodes) if "output_types" in n.attrs)
    wanted = [tensor for tensor in custom.inputs if graph.producer(tensor)]
    subgraph, model.signatureDefs = model.subgraphs[0], None
    subgraph.operators = subgraph.operators[:place]
    subgraph.outputs = [list(graph.tensors).index(tensor) for tensor in wanted]
    (call,) = corpus.varied_inputs(graph, 1)
    (expected,) = litert_tensors(name, [call], graph.nodes[:place], pack(model))
    for run in on_each_backend(graph, call[0], outputs=wanted, keep="all").values():
        for tensor in expected.keys() & set(run):
            assert_same(run[tensor], expected[tensor], tensor)
    with pytest.raises(qlab.Error, match=f"no kernel for the op '{custom.op}'"):
        qlab.run(graph, call[0])


@pytest.mark.parametrize("kernels", ["micro", "xnnpack"])
@pytest.mark.parametrize(
    "name", [*corpus.TINY_MODELS, "digits-int8", "micro_speech_int8", *corpus.STATEFUL_MODELS]
)
def test_a_profile_equals_its_runtime(name, kernels):
    graph, model = corpus.load(name), unpack(corpus.path(name).read_bytes())
    calls = corpus.varied_inputs(graph, 100)
    # A saturated softmax would hide a difference, so what feeds it is compared too.
    wanted = list(
        dict.fromkeys(
            [*graph.outputs, *(n.inputs[0] for n in graph.nodes if n.op in ("softmax", "logistic"))]
        )
    )
    model.subgraphs[0].outputs = [list(graph.tensors).index(tensor) for tensor in wanted]
    samples = np.concatenate([call[0] for call in calls])
    runs = on_each_backend(graph, samples, arithmetic=ARITHMETICS[kernels], outputs=wanted).values()
    if (name, kernels) == ("mnist_lstm_int8", "micro"):  # its LSTM rounds in ways of its own
        assert all(list(run.caveats) == ["lstm_0"] for run in runs)
        return
    for file in (pack(model), corpus.path(name).read_bytes()):
        by_output = list(zip(*oracle.outputs(file, calls, kernels), strict=True))
        for run in runs:
            assert not run.caveats
            for found, parts in zip(run.outputs, by_output, strict=False):
                assert_identical(found, np.concatenate(parts))


def test_arms_int16_model_gives_arms_own_output():
    x, y = (corpus.sample(f"arm_ds_cnn_int16x8_{end}.npy") for end in ("input", "output"))
    assert_identical(qlab.run(corpus.load("arm_ds_cnn_int16x8"), x).outputs[0], y)


@pytest.mark.parametrize("name", ["mobilenet_v2_224_uint8", "mobilenet_v2_224_int8"])
def test_grace_hopper_wears_a_military_uniform(name):
    picture = Image.fromarray(corpus.sample("grace_hopper.bmp")).resize((224, 224))
    assert qlab.run(corpus.load(name), np.asarray(picture)).outputs[0].argmax() == 653


def test_resnet_scores_as_published():
    cifar = corpus.sample("cifar10.npz")
    codes = (cifar["x"].astype(np.int16) - 128).astype(np.int8)
    for run in on_each_backend(corpus.load("mlperf_resnet8_int8"), codes).values():
        assert np.sum(run.outputs[0].argmax(1) == cifar["y"]) == 441  # 88.2% of 500


@pytest.mark.parametrize(
    ("picture", "scores"), [("person.bmp", [-113, 113]), ("no_person.bmp", [57, -57])]
)
def test_person_detect_gives_its_published_scores(picture, scores):
    x = corpus.sample(picture).view(np.int8).reshape(1, 96, 96, 1)
    assert qlab.run(corpus.load("person_detect_int8"), x).outputs[0].tolist() == [scores]


@pytest.mark.parametrize("name", corpus.TFLITE_EXAMPLES)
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
    graphs = map(corpus.load, corpus.TINY_MODELS)
    traces = [qlab.transform(graph, "remove-trivial-activation") for graph in graphs]
    assert [d.applied for trace in traces for d in trace.decisions] == [True] * 52


def test_the_ssd_keeps_the_activations_that_clamp():
    trace = qlab.transform(corpus.load("ssd_mobilenet_v1_uint8"), "remove-trivial-activation")
    kept = [[check.value for check in d.checks] for d in trace.decisions if not d.applied]
    assert len(kept) == 8
    assert [121, 238] in kept


@pytest.mark.parametrize("name", RUNNABLE)
def test_removing_trivial_activations_changes_no_bit(name):
    graph = corpus.load(name)
    feed = corpus.feed(graph, corpus.varied_inputs(graph, 1)[0])
    before = qlab.run(graph, feed, keep="all")
    for test in ("integer", "real"):
        trace = qlab.transform(graph, "remove-trivial-activation", test=test)
        after = qlab.run(trace.graph, feed, keep="all") if trace.applied else {}
        for tensor in after:
            assert_identical(after[tensor], before[tensor], tensor)
