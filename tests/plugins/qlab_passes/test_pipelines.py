import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support import corpus, oracle
from support.agreement import assert_identical

LAYERS = ("conv2d", "depthwise_conv2d", "fully_connected", "matmul")


def ops(graph):
    return [node.op for node in graph.nodes]


def layers_on_integers(graph):
    return [
        graph.tensors[node.outputs[0]].is_quantized for node in graph.nodes if node.op in LAYERS
    ]


def test_resnet_through_to_integer_runs_in_litert_within_a_point_of_float(tmp_path):
    cifar, graph = corpus.sample("cifar10.npz"), corpus.load("mlperf_resnet8_f32")
    images = np.float32(cifar["x"])
    integer = qlab.transform(graph, "to-integer", data=images[:100]).graph
    qlab.save(integer, tmp_path / "m.tflite")
    run = qlab.run(integer, images, keep=integer.inputs)
    calls = [[codes[np.newaxis]] for codes in run[integer.inputs[0]]]
    outputs = oracle.outputs((tmp_path / "m.tflite").read_bytes(), calls)
    scores = np.concatenate([each[0] for each in outputs])
    assert_identical(run.outputs[0], scores)
    assert abs(np.mean(scores.argmax(1) == cifar["y"]) - 0.878) <= 0.01


@pytest.mark.parametrize("name", ["digits-float", "digits-float16", "mnist_f32.onnx"])
def test_to_integer_leaves_no_float_and_keeps_its_promises(name):
    graph = corpus.load(name)
    data = [call[0] for call in corpus.varied_inputs(graph, 2)]
    trace = qlab.transform(graph, "to-integer", data=iter(data))
    assert not any(tensor.dtype.kind == "f" for tensor in trace.graph.tensors.values())
    assert qlab.verify(trace, data)


def dense(b, weights, *bias):
    return b.op(
        "fully_connected",
        b.input("x", "float32", (1, 2)),
        b.constant(weights),
        *map(b.constant, bias),
    )


def test_batch_norm_and_ranges_from_fake_quant_nodes_by_hand():
    b = qlab.Builder()
    x = b.op("fake_quant", b.input("x", "float32", (1, 2)), b.constant(1.0), b.constant(3.55))
    x = b.op("fully_connected", x, b.constant([[1.0, -0.5]]))
    x = b.op("batch_norm", x, *(b.constant([v]) for v in (6.0, 1.0, 0.5, 4.0)), epsilon=0)
    graph = b.build(b.op("fake_quant", b.op("relu", x), b.constant(0.0), b.constant(5.1)))
    trace = qlab.transform(graph, "to-integer")
    (node,), tensors = trace.graph.nodes, trace.graph.tensors
    x, weights, bias, y = (tensors[name] for name in (*node.inputs, *node.outputs))
    # [1, 3.55] slides to [0, 2.55]. The weights become 3 and -1.5, and the bias -0.5.
    assert [str(x.quant), str(y.quant)] == ["s=0.01 z=-128", "s=0.02 z=-128"]
    assert (weights.data.tolist(), bias.data.tolist()) == ([[127, -64]], [-2117])
    assert node.attrs["activation"] == "none"
    assert qlab.verify(trace)


def test_a_pruned_channel_and_a_huge_bias():
    b = qlab.Builder()
    graph = b.build(dense(b, [[0.0, 0.0], [1.0, -1.0], [1e-9, 0.0]], [0.0, 0.0, 3.0]))
    integer = qlab.transform(graph, "to-integer", data=np.float32([[0, 1], [1, 0]])).graph
    assert integer.tensors[integer.nodes[0].inputs[1]].data[:2].tolist() == [[0, 0], [127, -127]]
    assert qlab.run(integer, [[0.0, 0.0]]).real(graph.outputs[0])[0, 2] == pytest.approx(
        3, abs=0.01
    )


def test_bad_calibration_data():
    b = qlab.Builder()
    graph = b.build(dense(b, [[1.0, 1.0]]))
    with pytest.raises(qlab.Error, match="Sample 1 gives NaN or infinity in 'x'"):
        qlab.transform(graph, "to-integer", data=np.float32([[-1, 0], [np.nan, 0], [3, 0]]))
    with pytest.raises(qlab.Error, match="holds no sample"):
        qlab.transform(graph, "to-integer", data=[])
    assert "range is unknown" in str(qlab.transform(graph, "to-integer"))


@pytest.mark.parametrize(
    ("op", "bounds", "params", "output", "reason"),
    [
        ("relu", [], QuantParams(0.1, -128), "auto", None),
        ("relu", [], QuantParams(0.1, 0), "auto", "lowest code is 0"),
        ("relu", [], QuantParams(0.1, -128), QuantParams(0.2, -128), "s=0.2"),
        ("relu6", [], QuantParams(6.01 / 255, -128), "auto", None),
        ("clip", [-128, 127], QuantParams(0.1), "auto", None),
        ("clip", [-128, 126], QuantParams(0.1), "auto", "code is 126"),
        ("maximum", [-128], QuantParams(0.1), "auto", None),
        ("minimum", [126], QuantParams(0.1), "auto", "code is 126"),
    ],
)
def test_remove_trivial_clamp(op, bounds, params, output, reason):
    b = qlab.Builder()
    constants = [b.constant(np.int8(bound), quant=params) for bound in bounds]
    graph = b.build(b.op(op, b.input("x", "int8", (1,), params), *constants, quant=output))
    trace = qlab.transform(graph, "remove-trivial-clamp")
    assert ops(trace.graph) == [op if reason else "reshape"]  # the output keeps its own name
    assert (reason or "Yes") in str(trace.decisions[0])
    assert qlab.verify(trace)


@pytest.mark.parametrize(("top", "goes", "code"), [(6.01, True, 127), (6.02, False, 126)])
def test_a_clip_before_a_quantizer(top, goes, code):
    b, params = qlab.Builder(), QuantParams(top / 255, -128)
    x = b.op("dequantize", b.input("q", "int8", (1,), QuantParams(0.1)))
    y = b.op("clip", b.op("add", x, x), b.constant(0.0), b.constant(6.0))
    trace = qlab.transform(
        b.build(b.op("quantize", y, quant=params)), "fold-qdq", "remove-trivial-activation"
    )
    assert [node.attrs["activation"] for node in trace.graph.nodes] == ["none" if goes else "relu6"]
    assert qlab.run(trace.graph, [3.5]).outputs[0] == code


def test_fold_qdq_on_real_models():
    resnet, retina = (
        corpus.load(name) for name in ("mlperf_resnet8_quant.onnx", "retinaface_qdq.onnx")
    )
    assert layers_on_integers(qlab.transform(resnet, "fold-qdq").graph) == [True] * 10
    trace = qlab.transform(retina, "fold-qdq")
    folded = [n for n in trace.graph.nodes if n.op in LAYERS and n.attrs["activation"] == "relu"]
    assert len(folded) == sum(layers_on_integers(trace.graph)) == 13
    assert {trace.graph.tensors[node.inputs[2]].type_name for node in folded} == {"int32"}
    assert sum(d.node.op in LAYERS and bool(d.failed) for d in trace.decisions) == 56 - 13


def test_low_precision_on_resnet():
    cifar, graph = corpus.sample("cifar10.npz"), corpus.load("mlperf_resnet8_quant.onnx")
    trace = qlab.transform(graph, "low-precision")
    assert [op for op in ops(trace.graph) if op in LAYERS or "integer" in op] == [
        "conv_integer"
    ] * 9 + ["matmul_integer"]
    before, after = (
        np.mean(qlab.run(g, np.float32(cifar["x"])).outputs[0].argmax(1) == cifar["y"])
        for g in (graph, trace.graph)
    )
    assert abs(before - after) <= 0.01
    shares = qlab.plot.integer_share(trace).axes[0].lines[0].get_ydata()
    assert shares[0] == 0 < 0.9 < shares[-1]


def dequantized(b, name, params=QuantParams(0.1, 5), shape=(1, 2, 2, 2)):  # noqa: B008
    return b.op("dequantize", b.input(name, "int8", shape, params))


BY_CHANNEL, BY_ROW = (QuantParams([0.1, 0.3], [1, 2], axis=axis) for axis in (3, 1))


def int8_weights(b, shape, axis):
    params = QuantParams(np.arange(1, shape[axis] + 1) / 50, axis=axis)
    return b.op(
        "dequantize",
        b.constant(np.arange(np.prod(shape), dtype=np.int8).reshape(shape), quant=params),
    )


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (
            lambda b: b.op("max_pool2d", dequantized(b, "x", BY_CHANNEL), window=2),
            "max_pool2d cast sub mul",
        ),
        (
            lambda b: b.op("max_pool2d", dequantized(b, "x", BY_ROW), window=2),
            "along which the scales vary",
        ),
        (
            lambda b: b.op("average_pool2d", dequantized(b, "x"), window=2),
            "cast average_pool2d sub mul",
        ),
        (
            lambda b: b.op(
                "average_pool2d",
                dequantized(b, "x"),
                window=2,
                padding=(1, 1, 1, 1),
                counts_padding=True,
            ),
            "zero point is 5",
        ),
        (lambda b: b.op("reshape", dequantized(b, "x"), new_shape=[8]), "reshape cast sub mul"),
        (
            lambda b: b.op("transpose", dequantized(b, "x", BY_ROW), b.constant([3, 2, 1, 0])),
            "number of scales is 2",
        ),
        (lambda b: b.op("relu6", dequantized(b, "x", QuantParams(0.07, 5))), "cast clip sub mul"),
        (
            lambda b: b.op("concat", dequantized(b, "x"), dequantized(b, "y", BY_CHANNEL), axis=3),
            "concat cast sub mul",
        ),
        (
            lambda b: b.op("add", dequantized(b, "x"), dequantized(b, "y", BY_CHANNEL)),
            "cast cast sub mul add mul",
        ),
        (
            lambda b: b.op(
                "conv2d", dequantized(b, "x"), int8_weights(b, (3, 2, 2, 2), 0), padding="same"
            ),
            "conv_integer cast mul",
        ),
        (
            lambda b: b.op(
                "depthwise_conv2d", dequantized(b, "x"), int8_weights(b, (1, 2, 2, 4), 3)
            ),
            "conv_integer cast mul",
        ),
        (
            lambda b: b.op(
                "conv2d", dequantized(b, "x", BY_CHANNEL), int8_weights(b, (3, 2, 2, 2), 0)
            ),
            "number of scales is 2",
        ),
        (
            lambda b: b.op("matmul", dequantized(b, "x"), int8_weights(b, (2, 3), 1)),
            "matmul_integer cast mul",
        ),
    ],
)
def test_each_rule_of_low_precision(make, expected):
    b = qlab.Builder()
    trace = qlab.transform(b.build(make(b)), "low-precision")
    if expected.endswith("mul"):
        assert sorted(ops(trace.graph)) == sorted(expected.split())
        assert ops(trace.graph)[-1] == "mul"
        assert qlab.verify(trace)
    else:
        assert expected in str(trace.decisions[-1])
