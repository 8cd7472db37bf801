"""`qlab.quantize`, with LiteRT's reference kernels as the judge of the saved file."""

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.agreement import assert_identical

X, Y = qlab.examples.samples()
DIGITS = qlab.examples.load("digits-float")
LAYERS = ("conv2d", "depthwise_conv2d", "fully_connected")


def outputs_in_litert(graph, x, folder):
    """Save the model, check qlab's run of the file against LiteRT's, and give the real outputs."""
    qlab.save(graph, path := folder / "model.tflite")
    saved = qlab.load(path)
    assert not any(tensor.quant_fault for tensor in saved.tensors.values())
    run = qlab.run(saved, x, keep=saved.inputs)
    calls = [[sample[np.newaxis]] for sample in run[saved.inputs[0]]]
    theirs = np.concatenate([each[0] for each in oracle.outputs(path.read_bytes(), calls)])
    assert_identical(run.outputs[0], theirs)
    return run.real(saved.outputs[0])


def decibels(found, exact):
    return 10 * np.log10(np.sum(exact**2) / np.sum((found - exact) ** 2))


def weights_of(graph):
    return [graph.tensors[node.inputs[1]] for node in graph.nodes if node.op in LAYERS]


@pytest.mark.parametrize(
    ("bits", "top_1", "agreement", "sqnr"), [(8, 0.86, 0.96, 23), (4, 0.85, 0.91, 0)]
)
def test_resnet(bits, top_1, agreement, sqnr, tmp_path):
    cifar, twin = corpus.sample("cifar10.npz"), corpus.load("mlperf_resnet8_f32")
    x, labels = np.float32(cifar["x"]), cifar["y"][100:]
    graph = qlab.quantize(twin, x[:100], weight_bits=bits)
    assert {weights.type_name for weights in weights_of(graph)} == {f"int{bits}"}
    found, exact = outputs_in_litert(graph, x[100:], tmp_path), qlab.run(twin, x[100:]).outputs[0]
    figures = [np.mean(found.argmax(1) == each) for each in (labels, exact.argmax(1))]
    assert figures[0] >= top_1
    assert figures[1] >= agreement
    assert decibels(found, exact) >= sqnr


@pytest.mark.parametrize("name", ["mlperf_vww_f32", "mlperf_ad_f32"])
@pytest.mark.parametrize("options", [{}, {"weight_bits": 4, "activations": "int16"}], ids=str)
def test_the_other_float_models(name, options, tmp_path):
    twin = corpus.load(name)
    x = np.abs(np.concatenate([call[0] for call in corpus.varied_inputs(twin, 6)]))
    graph = qlab.quantize(twin, x, **options)
    assert not any(tensor.dtype.kind == "f" for tensor in graph.tensors.values())
    assert decibels(outputs_in_litert(graph, x, tmp_path), qlab.run(twin, x).outputs[0]) > 15


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 30),
        ({"activations": "int16"}, 42),
        ({"per_channel": False}, 28),
        ({"weight_bits": 4, "per_channel": False}, 22),
        ({"weight_bits": 3}, 16),
        ({"calibrator": "percentile", "float_edges": True}, 28),
        ({"calibrator": "mse", "skip": ["conv2d_2"]}, 28),
        ({"calibrator": "entropy", "overrides": {"conv2d_5": {"activations": "int16"}}}, 28),
    ],
    ids=str,
)
def test_each_option_gives_a_file_that_litert_runs(options, least, tmp_path):
    found = outputs_in_litert(qlab.quantize(DIGITS, X[:60], **options), X[60:160], tmp_path)
    assert decibels(found, qlab.run(DIGITS, X[60:160]).outputs[0]) > least


def test_overrides_and_skip_reach_their_nodes():
    overrides = {0: {"weight_bits": 8, "per_channel": False, "output_range": (0, 2.55)}}
    graph = qlab.quantize(DIGITS, X[:20], weight_bits=4, overrides=overrides, skip="conv2d_2")
    first, *others = weights_of(graph)
    assert (first.type_name, first.quant.per_channel) == ("int8", False)
    assert [each.type_name for each in others] == [
        "int4",
        "float32",
        "int4",
        "int4",
        "int4",
        "int4",
    ]
    assert str(graph.tensors[graph.node("conv2d_0").outputs[0]].quant) == "s=0.01 z=-128"
    assert graph.tensors[graph.inputs[0]].is_quantized
    assert graph.tensors[graph.outputs[0]].is_quantized


def test_depthwise_weights_stay_unpacked_beside_int16():
    graph = qlab.quantize(DIGITS, X[:20], weight_bits=4, activations="int16")
    assert [each.type_name for each in weights_of(graph)[:3]] == ["int4", "int8", "int4"]
    assert np.abs(weights_of(graph)[1].data).max() == 7


@pytest.mark.parametrize("shape", [(1, 3), (1, 2, 3)])
def test_a_product_with_a_constant_is_a_dense_layer(shape, tmp_path):
    b, rng = qlab.Builder(), np.random.default_rng(0)
    matrix = b.constant(rng.normal(size=(3, 5)), dtype="float32")
    twin = b.build(b.op("matmul", b.input("x", "float32", shape), matrix))
    x = np.float32(rng.normal(size=(50, *shape[1:])))
    graph = qlab.quantize(twin, x, weight_bits=4)
    assert [weights.type_name for weights in weights_of(graph)] == ["int4"]
    assert decibels(outputs_in_litert(graph, x, tmp_path), qlab.run(twin, x).outputs[0]) > 18


def dense(weights, bias):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, len(weights[0])))
    return b.build(b.op("fully_connected", x, b.constant(weights), b.constant(bias), name="y"))


@pytest.mark.parametrize(
    "options", [{}, {"weight_bits": 4}, {"per_channel": False}, {"activations": "int16"}], ids=str
)
def test_a_huge_bias_widens_the_scale_and_comes_back(options, tmp_path):
    x = np.float32([[0], [127.5]])  # the input's scale is 0.5, and the weight's would be 1e-9
    graph = qlab.quantize(dense([[127e-9]], [3.0]), x, **options)
    assert outputs_in_litert(graph, x, tmp_path).ravel() == pytest.approx([3, 3], abs=0.01)


def test_a_pruned_channel():
    graph = qlab.quantize(dense([[0.0, 0.0], [1.0, -1.0]], [0.0, 0.0]), np.eye(2))
    assert weights_of(graph)[0].data.tolist() == [[0, 0], [127, -127]]
    assert not weights_of(graph)[0].quant_fault


@pytest.mark.parametrize("calibrator", ["minmax", "percentile", "mse", "entropy"])
@pytest.mark.parametrize("size", [0, 1e-42, 1e-25, 1e18])
def test_no_scale_is_zero_or_infinite(size, calibrator):
    twin = dense([[float(size), -size]], [0.0])
    graph = qlab.quantize(twin, np.eye(2) * size, weight_bits=4, calibrator=calibrator)
    assert not any(tensor.quant_fault for tensor in graph.tensors.values())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[-1.0], [np.nan], [3.0]], {}, "Sample 1 gives NaN or infinity in 'x'"),
        ([[0.0]] * 70 + [[3e38]], {}, "Sample 70 gives NaN or infinity in 'y'"),
        (np.zeros((0, 1)), {}, "holds no sample"),
        (iter([]), {}, "holds no sample"),
        (None, {}, "needs data"),
        ([[1.0]], {"skip": ["fully_conected_0"]}, "Did you mean 'fully_connected_0'"),
        ([[1.0]], {"overrides": {"nope": {}}}, "no node 'nope'"),
        ([[1.0]], {"overrides": {0: {"bits": 4}}}, "no option 'bits'"),
        ([[1.0]], {"overrides": {0: 4}}, "must map nodes to options"),
        ([[1.0]], {"overrides": {0: {"output_range": (2, 1)}}}, "from low to high"),
        ([[1.0]], {"weight_bits": 16}, "no weight_bits setting 16"),
        ([[1.0]], {"calibrator": "kl"}, "no calibrator 'kl'"),
        (
            [[1.0]],
            {"calibrator": qlab.Calibrator("mine", lambda *_: (0, np.nan))},
            "mine gave the impossible",
        ),
    ],
)
def test_slips(data, options, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.quantize(dense([[2.0]], [0.0]), data, **options)


def test_a_model_that_is_integer_already():
    with pytest.raises(qlab.Error, match="no float node to quantize"):
        qlab.quantize(qlab.examples.load("digits-int8"), X[:2])
