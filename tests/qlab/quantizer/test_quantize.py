"""`qlab.quantize`, with LiteRT's reference kernels as the judge of the saved file."""

import numpy as np
import pytest

import qlab
from support import corpus
from support.agreement import decibels, outputs_in_litert

X, Y = qlab.examples.samples()
DIGITS = qlab.examples.load("digits-float")
LAYERS = ("conv2d", "depthwise_conv2d", "fully_connected")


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
        ([[1.0]], {"overrides": {0: {"bits": 4}}}, "no option for a single node 'bits'"),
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


@pytest.mark.parametrize("name", ["digits-int8", "digits-qdq"])
def test_a_model_that_is_integer_already(name):
    graph = qlab.examples.load(name)
    with pytest.raises(qlab.Error, match="no float node to quantize"):
        qlab.quantize(graph, corpus.varied_inputs(graph, 1)[0][0])


def around_dense_layers(middle):
    """Give x -> dense -> middle -> dense, where both layers pass their values on unchanged."""
    b = qlab.Builder()

    def unchanged(x, size):
        return b.op("fully_connected", x, b.constant(np.eye(size), dtype="float32"))

    x, size = middle(b, unchanged(b.input("x", "float32", (1, 2)), 2))
    return b.build(unchanged(x, size))


def padded(b, x):
    return b.op("pad", x, b.constant(np.int32([[0, 0], [0, 1]]))), 3


RAMP = np.float32([[-1, 0.5], [2.2, 7], [4.6, 3.4]])


@pytest.mark.parametrize("skip", [[], ["pad_1"]], ids=str)
def test_a_pad_adds_real_zeros(skip, tmp_path):
    graph = qlab.quantize(around_dense_layers(padded), RAMP, skip=skip)
    found = outputs_in_litert(graph, RAMP, tmp_path)
    assert found == pytest.approx(np.pad(RAMP, [(0, 0), (0, 1)]), abs=8 / 255)


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (lambda b, x: b.op("cast", b.op("cast", x, to="int32"), to="float32"), [[2, 3]]),
        (lambda b, x: b.op("floor_div", x, b.constant(2.0)), [[1, 1]]),
        (lambda b, x: b.op("floor_mod", x, b.constant(2.0)), [[0.5, 1.5]]),
    ],
    ids=["cast", "floor_div", "floor_mod"],
)
def test_an_op_that_ignores_scales_gets_real_values(middle, expected, tmp_path):
    x = np.float32([[2.5, 3.5]])
    graph = qlab.quantize(around_dense_layers(lambda b, x: (middle(b, x), 2)), x)
    assert outputs_in_litert(graph, x, tmp_path) == pytest.approx(np.array(expected), abs=0.02)


def test_an_input_that_a_node_reads_twice_becomes_codes():
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 2))
    graph = qlab.quantize(b.build(b.op("mul", x, x)), RAMP)
    assert [(node.op, node.inputs) for node in graph.nodes] == [("mul", ("x", "x"))]


def test_a_layer_with_computed_weights_stays_in_float(tmp_path):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 1, 1, 2))
    twin = b.build(b.op("depthwise_conv2d", x, b.op("abs", x), b.constant([0.0, 0.0])))
    x = RAMP.reshape(3, 1, 1, 2)
    found = outputs_in_litert(qlab.quantize(twin, x, float_edges=True), x, tmp_path)
    assert found == pytest.approx(x * np.abs(x), abs=0.25)


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_a_fixed_range_passes_through_a_reshape_to_a_computed_shape(activations, tmp_path):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 2))
    twin = b.build(b.op("reshape", b.op("logistic", x), b.op("shape", x)))
    graph = qlab.quantize(twin, RAMP, activations=activations)
    assert sorted(node.op for node in graph.nodes) == ["logistic", "reshape", "shape"]
    found = outputs_in_litert(graph, RAMP, tmp_path)
    assert found == pytest.approx(1 / (1 + np.exp(-RAMP)), abs=0.01)


@pytest.mark.parametrize(("bits", "codes"), [(8, [[100, -30]]), (4, [[7, -2]])])
def test_the_codes_of_a_dynamic_range_layer_are_kept_or_rounded_anew(bits, codes):
    b = qlab.Builder()
    weights = b.constant(np.int8([[100, -30]]), quant=qlab.QuantParams(0.01))
    twin = b.build(b.op("fully_connected", b.input("x", "float32", (1, 2)), weights))
    graph = qlab.quantize(twin, RAMP, weight_bits=bits, weight_rounding="nearest")
    assert weights_of(graph)[0].data.tolist() == codes
    assert graph.tensors[graph.outputs[0]].is_quantized


@pytest.mark.parametrize(
    ("node", "own", "message"),
    [
        ("relu_1", {"output_range": (0, 1)}, "becomes part of the layer before it"),
        ("sin_2", {"activations": "int16"}, "stays in float, because its integer kernel"),
        ("softmax_3", {"weight_bits": 4}, "has no weights"),
        ("softmax_3", {"output_range": (0, 2)}, "range is fixed"),
        ("softmax_3", {"float_edges": True}, "no option for a single node 'float_edges'"),
    ],
)
def test_an_override_is_never_passed_over_in_silence(node, own, message):
    b = qlab.Builder()
    x = b.op("fully_connected", b.input("x", "float32", (1, 2)), b.constant([[1.0, 2.0]] * 2))
    twin = b.build(b.op("softmax", b.op("sin", b.op("relu", x))))
    with pytest.raises(qlab.Error, match=message):
        qlab.quantize(twin, RAMP, overrides={node: own})


@pytest.mark.parametrize(
    "make",
    [
        lambda b, x: b.op("hard_swish", x),
        lambda b, x: b.op("elu", x),
        lambda b, x: b.op("relu_n1_to_1", x),
        lambda b, x: b.op("space_to_depth", x, block=2),
        lambda b, x: b.op("gather", b.constant([1.0, 2.0]), b.op("arg_max", x, b.constant(1))),
        lambda b, x: b.op("select", b.op("greater", x, b.constant(0.5)), x, b.constant(0.0)),
        lambda b, x: b.op(
            "transpose_conv2d", b.constant(np.int32([1, 2, 2, 1])), b.constant([[[[2.0]]]]), x
        ),
    ],
)
def test_types_that_litert_lacks_are_not_written(make, tmp_path):
    b = qlab.Builder()
    twin = b.build(make(b, b.input("x", "float32", (1, 2, 2, 1))))
    x = np.float32([-2, 0.25, 3, 1]).reshape(1, 2, 2, 1)
    graph = qlab.quantize(twin, x, activations="int16", weight_bits=4)
    exact = qlab.run(twin, x).outputs[0]
    assert outputs_in_litert(graph, x, tmp_path) == pytest.approx(exact, abs=1e-3)


def test_the_codes_have_the_names_of_the_floats_that_they_stand_for():
    twin = qlab.examples.load("digits-float")
    graph = qlab.quantize(twin, qlab.examples.samples().x[:20])
    for node in graph.nodes:
        was = twin.node(node.name)
        assert (node.inputs, node.outputs) == (was.inputs, was.outputs)
