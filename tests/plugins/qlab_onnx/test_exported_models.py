"""Small models in the forms that PyTorch's exporter writes, taken through every tool."""

from functools import cache

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import assert_identical, assert_same, doubts, run_on_both
from support.onnx_files import from_text, load_model, saved

# Each has its weights' shapes, and its text.
MODELS = {
    "sound": (
        {"w": (8, 3, 5), "d": (8, 1, 3), "b": (8,), "u": (8, 4, 3)},
        """(float[N, 3, 40] x) => (float[N, 4, 9] y) <float[8] one = {1, 1, 1, 1, 1, 1, 1, 1}> {
            c = Conv<strides = [2], pads = [2, 1]>(x, w)
            n = BatchNormalization(c, b, b, b, one)
            p = MaxPool<kernel_shape = [2], strides = [2]>(n)
            e = Conv<group = 8, dilations = [2], pads = [2, 2]>(p, d, b)
            a = AveragePool<kernel_shape = [3], strides = [2]>(e)
            y = ConvTranspose<strides = [2]>(a, u)
        }""",
    ),
    "segmenter": (
        {"w": (6, 3, 3, 3), "u": (6, 6, 3, 2), "b": (6,)},
        """(float[N, 3, 8, 8] x) => (float[N, 6, 8, 8] y) <float[4] s = {1, 1, 2, 2}> {
            c = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w, b)
            g = HardSigmoid<alpha = 0.1667>(c)
            t = ConvTranspose<
                strides = [2, 2], dilations = [1, 2], pads = [1, 0, 1, 2], output_padding = [1, 1]
            >(g, u, b)
            r = Resize<
                mode = "linear", coordinate_transformation_mode = "pytorch_half_pixel"
            >(c, , s)
            n = Resize(c, , s)
            y = Sum(t, r, n)
        }""",
    ),
    "detector": (
        {"w": (4, 3, 3, 3)},
        """(float[N, 6, 6, 6] x) => (float[N, 4, 16] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[2] rest = {4, -1}> {
            sizes = Shape(x)
            channels = Gather(sizes, one)
            half = Div(channels, two)
            first = Slice(x, zero, half, one)
            c = Conv(first, w)
            batch = Gather(sizes, zero)
            flat = Concat<axis = 0>(batch, rest)
            rows = Reshape(c, flat)
            y = Sigmoid(rows)
        }""",
    ),
    "transformer": (
        {"g": (6,), "w": (6, 10), "b": (10,), "v": (10, 6)},
        """(float[N, T, 6] x) => (float[N, T, 6] y) {
            n = LayerNormalization(x, g, g)
            m = MatMul(n, w)
            a = Add(m, b)
            h = Gelu(a)
            o = MatMul(h, v)
            y = Add(o, x)
        }""",
    ),
    "shuffler": (
        {"w": (8, 2, 3, 3)},
        """(float[N, 2, 5, 5] x) => (float[N, 2, 10, 10] y, int64[N, 1, 10, 10] best)
        <int64[8] p = {0, 0, 1, 1, 0, 0, 1, 1}> {
            wide = Pad<mode = "reflect">(x, p)
            c = Conv(wide, w)
            y = DepthToSpace<blocksize = 2, mode = "CRD">(c)
            best = ArgMax<axis = 1>(y)
        }""",
    ),
}
LAYERS = ("conv2d", "depthwise_conv2d", "transpose_conv2d", "fully_connected", "matmul")


@cache
def model_and_data(name):
    shapes, text = MODELS[name]
    rng = np.random.default_rng(0)
    model = from_text(text, {n: np.float32(rng.normal(0, 0.3, s)) for n, s in shapes.items()})
    graph = load_model(model)
    shape = [size or 7 for size in graph.tensors["x"].shape[1:]]
    return model.SerializeToString(), graph, np.float32(rng.normal(size=(12, *shape)))


@pytest.mark.parametrize("name", MODELS)
def test_the_float_model_runs_and_is_saved(name):
    content, graph, x = model_and_data(name)
    assert "late_onnx" not in {node.op for node in graph.nodes}
    expected = oracle.outputs(content, [[x]], "onnx")[0][0]
    assert_same(qlab.run(graph, x).outputs[0], expected)
    assert_same(oracle.outputs(saved(graph), [[x]], "onnx")[0][0], expected)


@pytest.mark.parametrize("options", [{}, {"weight_bits": 4}, {"activations": "int16"}], ids=str)
@pytest.mark.parametrize("name", MODELS)
def test_every_layer_is_quantized_and_compared(name, options):
    _, twin, x = model_and_data(name)
    graph = qlab.quantize(twin, x, **options)
    layers = [node for node in graph.nodes if node.op in LAYERS]
    assert len(layers) == sum(node.op in LAYERS for node in twin.nodes)
    for node in layers:
        assert graph.tensors[node.inputs[1]].type_name == f"int{options.get('weight_bits', 8)}"
    assert qlab.compare(twin, graph, x).sqnr > (15 if "weight_bits" in options else 30)

    codes = qlab.run(graph, x, keep=["x"])["x"]
    run = run_on_both(graph, codes)
    assert not doubts(run)
    expected = oracle.outputs(saved(graph), [[codes]], "onnx")[0][0]
    # Ops that the runtime computes in float may tip a near tie, and later layers pass that on.
    step = np.ptp(expected) / 255 if expected.dtype.kind == "f" else 1  # a transformer gives floats
    assert np.abs(run.outputs[0] - np.float64(expected)).mean() < 0.05 * step


@pytest.mark.parametrize("pipeline", ["fold-qdq", "low-precision"])
def test_rows_keep_their_channels_through_the_pipelines(pipeline):
    _, twin, x = model_and_data("sound")
    content = saved(qlab.quantize(twin, x, float_edges=True))
    graph = qlab.transform(load_model(content), pipeline).graph
    for node in graph.nodes:
        assert node.op not in LAYERS[:2] or graph.tensors[node.outputs[0]].is_quantized
    expected = oracle.outputs(content, [[x]], "onnx-unfused")[0][0]
    found = run_on_both(graph, x).outputs[0]
    assert np.abs(found - expected).mean() < np.ptp(expected) / 255


def test_explain_finds_the_window_of_a_row():
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 1, 4), qlab.QuantParams(1.0))
    weights = b.constant(np.int8([[[1, 10]]]), quant=qlab.QuantParams(1.0))
    graph = b.build(b.op("conv2d", x, weights, layout="NCHW", quant=qlab.QuantParams(1.0)))
    assert qlab.explain(graph, np.int8([[[1, 2, 3, 4]]]), 0, (0, 0, 2)).accumulator == 3 + 40


def test_a_row_has_no_height_to_pad():
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 1, 4))
    with pytest.raises(qlab.Error, match="single row"):
        b.build(b.op("max_pool2d", x, window=1, padding=(1, 0, 1, 0), layout="NCHW"))


def test_a_size_that_a_slice_caps_is_not_taken_as_fixed():
    model = from_text(
        """(float[1, T] x) => (float[M] y) <int64[1] zero = {0}, int64[1] one = {1},
        int64[1] most = {4}, float[4] places = {10, 20, 30, 40}> {
            recent = Slice(x, zero, most, one)
            sizes = Shape(recent)
            length = Gather(sizes, one)
            y = Slice(places, zero, length, zero)
        }"""
    )
    graph = load_model(model)
    for length, expected in ((2, [10, 20]), (9, [10, 20, 30, 40])):
        assert_identical(qlab.run(graph, np.zeros((1, length))).outputs[0], np.float32(expected))


def test_samples_of_several_lengths_are_compared():
    _, twin, x = model_and_data("transformer")
    graph, parts = qlab.quantize(twin, x), [x[:4, :3], x[4:]]
    exact, found = (
        np.concatenate([qlab.run(each, part).real("y").ravel() for part in parts])
        for each in (twin, graph)
    )
    expected = 10 * np.log10(np.square(exact).sum() / np.square(found - exact).sum())
    assert qlab.compare(twin, graph, parts).sqnr == pytest.approx(expected, abs=0.01)


def test_a_dynamically_quantized_layer_by_hand():
    twin = from_text(
        "(float[1, 2] x) => (float[1, 1] y) { y = MatMul(x, w) }", {"w": np.float32([[1.1], [2]])}
    )
    model = from_text(
        """(float[1, 2] x) => (float[1, 1] y) <int8[2, 1] w = {2, 4}, float step = {0.5}> {
            codes, scale, zero = DynamicQuantizeLinear(x)
            both = Mul(scale, step)
            sums = MatMulInteger(codes, w, zero)
            wide = Cast<to = 1>(sums)
            y = Mul(wide, both)
        }"""
    )
    # The scale is 1, so 10.25 becomes 10, which costs 0.5. The weight 1.1 is 1, which costs 25.5.
    found = qlab.compare(load_model(twin), load_model(model), np.float32([[255, 10.25]]))
    assert [node.op for node in found.ranking] == ["matmul_integer"]
    errors = list(found[found.ranking[0]].errors.values())
    assert errors == pytest.approx(np.array([25.5**2, 0.5**2, 0]) / 301**2, rel=1e-3)


def test_a_class_token_on_an_open_batch_is_quantized_saved_and_run_again():
    text = """(float[N,3,2] x) => (float[N,4,2] y)
        <float[1,1,2] token = {0.5, -0.25}, int64[2] tail = {1, 2}, float[2] b = {0.1, 0.3}> {
        n = Shape<end=1>(x)  s = Concat<axis=0>(n, tail)  e = Expand(token, s)
        a = Mul(x, b)  c = Concat<axis=1>(e, a)  y = Add(c, b) }"""
    graph, x = load_model(from_text(text)), np.random.default_rng(0).random((8, 3, 2), np.float32)
    assert graph.tensors["e"].describe() == "float32[N,1,2]"
    file = saved(qlab.quantize(graph, x, float_edges=True))
    assert_same(
        qlab.run(load_model(file), x).outputs[0], oracle.outputs(file, [[x]], "onnx-unfused")[0][0]
    )


def test_a_declared_shape_from_before_the_batch_was_opened_is_not_believed():
    text = """(float[N,2] x) => (float[?] y) <float[1,2] a, int64[1] zero = {0}> {
        a = Abs(x)  n = Shape<end=1>(a)  y = Slice(counts, zero, n) }"""
    graph = load_model(from_text(text, {"counts": np.float32(range(9))}))
    assert qlab.run(graph, np.ones((3, 2), np.float32)).outputs[0].tolist() == [0, 1, 2]
