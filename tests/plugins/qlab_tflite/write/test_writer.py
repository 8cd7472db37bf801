import zipfile
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support import corpus, oracle
from support.agreement import assert_identical, assert_same
from support.cases import CASES
from support.draws import Draw
from support.tflite_files import OneOp, fed, load_bytes, metadata, pack, result, saved, unpack


def without_origin(graph):
    """Make a graph look as if it had been built by hand."""
    nodes = [replace(node, origin={}) for node in graph.nodes]
    tensors = {name: replace(tensor, origin={}) for name, tensor in graph.tensors.items()}
    return replace(graph, nodes=nodes, tensors=tensors, origin={})


def beside_the_graph(content):
    model = unpack(content)
    return {
        "description": model.description,
        "metadata": {**metadata(model), b"min_runtime_version": "see test_versions.py"},
        "signatures": [
            (s.signatureKey, [(t.name, t.tensorIndex) for t in (*s.inputs, *s.outputs)])
            for s in model.signatureDefs or ()
        ],
        "subgraphs": [(s.name, len(s.tensors), len(s.operators)) for s in model.subgraphs],
        "custom": [
            bytes(o.customOptions)
            for o in model.subgraphs[0].operators
            if o.customOptions is not None
        ],
    }


@pytest.mark.parametrize("name", [*corpus.TFLITE_EXAMPLES, *corpus.ALL_MODELS])
def test_a_model_reloads_whole(name):
    graph, original = corpus.load(name), corpus.path(name).read_bytes()
    content = saved(graph)
    assert load_bytes(content) == graph
    assert beside_the_graph(content) == beside_the_graph(original)
    assert len(content) < 1.1 * len(original) + 1000
    if zipfile.is_zipfile(corpus.path(name)):
        with (
            zipfile.ZipFile(corpus.path(name)) as old,
            zipfile.ZipFile(BytesIO(content)) as new,
        ):
            assert {n: new.read(n) for n in new.namelist()} == {
                n: old.read(n) for n in old.namelist()
            }


@pytest.mark.parametrize(
    "name", [*corpus.TFLITE_EXAMPLES, *corpus.RUNNABLE_MODELS, *corpus.CUSTOM_OP_MODELS[1:]]
)
def test_litert_gives_the_same_outputs_once_saved(name):
    graph, kernels = corpus.load(name), "xnnpack" if "selfie" in name else "reference"
    calls = corpus.varied_inputs(graph, 5 if name in corpus.STATEFUL_MODELS else 1)
    expected = oracle.outputs(corpus.file_for_litert(name), calls, kernels)
    for each in (graph, qlab.transform(graph, "remove-trivial-activation").graph):
        content = saved(each)
        assert load_bytes(content) == each
        for found, wanted in zip(oracle.outputs(content, calls, kernels), expected, strict=True):
            for pair in zip(found, wanted, strict=True):
                assert_identical(*pair)


@pytest.mark.parametrize(
    "name",
    [
        "audio_preprocessor_custom_ops",  # LiteRT lacks its ops
        "arm_ds_cnn_int16x8",
        "person_detect_int8",
        *corpus.STATEFUL_MODELS,
    ],
)
def test_tflite_micro_gives_the_same_outputs_once_saved(name):
    graph = corpus.load(name)
    calls = corpus.varied_inputs(graph, 1)
    files = (saved(graph), corpus.path(name).read_bytes())
    assert_identical(*(oracle.outputs(file, calls, "micro")[0][0] for file in files))


@pytest.mark.parametrize("name", [n for n in CASES if "large" not in n and "LSTM-int8" not in n])
def test_every_op_is_written_from_its_attributes_alone(name):
    for seed in range(2):
        case = CASES[name](Draw(seed))
        files = (saved(without_origin(case.graph())), case.file())
        for pair in zip(*(oracle.outputs(file, [case.feed])[0] for file in files), strict=True):
            assert_identical(*pair)


def test_a_built_graph_gets_what_litert_insists_on():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 3, 3, 1), QuantParams(0.5, 3))
    weights = b.constant(np.int8([[[[2]]], [[[-3]]]]), quant=QuantParams([0.1, 0.2], axis=0))
    y = b.op("conv2d", x, weights, quant=QuantParams(0.25, -5))  # no bias
    dense = b.constant(np.ones((4, 18), np.int8), quant=QuantParams(0.5))
    y = b.op("fully_connected", y, dense, b.constant([40, 0, -40, -400]), quant=QuantParams(1.0, 9))
    graph, codes = (
        b.build(b.op("relu", y, quant=None)),
        np.arange(9, dtype=np.int8).reshape(1, 3, 3, 1),
    )
    assert_same(oracle.outputs(saved(graph), [[codes]])[0][0], qlab.run(graph, codes).outputs[0])


def test_a_rewritten_graph_keeps_its_signature():
    passes = ("expand-dequantize", "move-dequantization-after-relu")
    graph = qlab.transform(qlab.examples.load("digits-mixed"), *passes, subtract="move").graph
    content, x = saved(graph), qlab.examples.samples().x[:1]
    assert_same(oracle.outputs(content, [[x]])[0][0], qlab.run(graph, x).outputs[0])
    model = unpack(saved(qlab.transform(qlab.examples.load("digits-int8"), *passes).graph))
    assert [t.tensorIndex for t in model.signatureDefs[0].outputs] == list(
        model.subgraphs[0].outputs
    )


def test_signatures_follow_their_tensors():
    graph = qlab.examples.load("digits-int8")
    model = unpack(saved(replace(graph, tensors=dict(reversed(list(graph.tensors.items()))))))
    assert model.signatureDefs[0].inputs[0].tensorIndex == model.subgraphs[0].inputs[0] != 0
    assert not unpack(saved(replace(graph, outputs=graph.nodes[0].outputs))).signatureDefs


def test_another_subgraph_is_kept():
    model = unpack(qlab.examples.path("digits-float").read_bytes())
    model.subgraphs.insert(
        0, OneOp("RELU", [fed(np.float32([1]))], [result("float32")]).model().subgraphs[0]
    )
    model.signatureDefs[0].subgraphIndex = 1
    model.operatorCodes.append(OneOp("RELU", [], []).model().operatorCodes[0])
    model.subgraphs[0].operators[0].opcodeIndex = len(model.operatorCodes) - 1
    again = unpack(saved(load_bytes(pack(model))))
    again.subgraphs, again.signatureDefs = again.subgraphs[1:], None
    assert load_bytes(pack(again)) == qlab.examples.load("digits-float")


def one_node(op, dtype="int8", params=QuantParams(1.0), inputs=1, **attrs):  # noqa: B008
    b = qlab.Builder()
    return b.build(b.op(op, *[b.input("x", dtype, (2,), params)] * inputs, **attrs))


@pytest.mark.parametrize(
    ("graph", "name", "message"),
    [
        (one_node("relu"), "model.bin", "End it in .gguf, .onnx or .tflite"),
        (one_node("relu", "int3"), "m.tflite", "no type for 'x', which is int3"),
        (one_node("add", params=None, inputs=2), "m.tflite", "'x', which has no scale"),
        (one_node("add", "float32", None, 2, activation="relu_0_to_1"), "m.tflite", "cannot be"),
        (one_node("add", "float32", None, 2, activation="tanh"), "m.tflite", "not apply tanh"),
        (one_node("concat", inputs=2, axis=0, activation="relu"), "m.tflite", "not apply relu"),
        (one_node("magic", output_types=["int8"], power=3), "m.tflite", "magic_0.*no such op"),
    ],
)
def test_what_cannot_be_written_is_refused_and_nothing_is_lost(graph, name, message, tmp_path):
    (tmp_path / name).write_text("precious")
    with pytest.raises(qlab.Error, match=message):
        qlab.save(graph, tmp_path / name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


def test_a_transposed_convolution_needs_its_output_shape(tmp_path):
    b = qlab.Builder()
    x, weights = b.input("x", "float32", (1, 2, 2, 1)), b.constant(np.ones((1, 2, 2, 1), "float32"))
    graph = b.build(b.op("transpose_conv2d", None, weights, x))
    with pytest.raises(qlab.Error, match="output's shape"):
        qlab.save(graph, tmp_path / "model.tflite")
