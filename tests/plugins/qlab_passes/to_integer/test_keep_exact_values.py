"""What is no measurement stays in float, and all else still becomes codes."""

import warnings

import numpy as np
import pytest

import qlab
from support import oracle

pytest.importorskip("onnx")
from support.onnx_files import from_text, load_model, saved

RNG = np.random.default_rng(0)
DATA = np.float32(RNG.normal(size=(32, 6)))
STORED = {
    "w": np.float32(RNG.normal(size=(6, 6)) / 2),
    "table": np.float32(RNG.normal(size=(1000, 6))),
    "hidden": np.arange(6)[None] > 3,
    "hide": np.float32([[0, 0, 0, 0, 1, 1]]),
    "visible": np.float32([[1, 1, 1, 1, 0, 0]]),
}


def both_in_the_runtime(text, data, tmp_path, stored=STORED):
    """Quantize with no complaint. Give the graph, and ONNX Runtime's outputs before and after."""
    model = from_text(text, {name: x for name, x in stored.items() if name in text})
    with warnings.catch_warnings():
        warnings.simplefilter("error", qlab.QualityWarning)
        graph = qlab.quantize(load_model(model), data, float_edges=True)
    qlab.save(graph, path := tmp_path / "model.onnx")
    files = (model.SerializeToString(), path.read_bytes())
    return graph, *(oracle.outputs(file, [[data]], "onnx")[0][0] for file in files)


def decibels(exact, found):
    return 10 * np.log10(np.sum(exact**2) / max(np.sum((found - exact) ** 2), 1e-20))


def integer_layers(graph):
    layers = [node for node in graph.nodes if node.op in ("fully_connected", "matmul", "conv2d")]
    return [graph.tensors[node.inputs[1]].is_quantized for node in layers]


@pytest.mark.parametrize("fill", ["-1e4", "-1e9", "-3.4028235e38"])
@pytest.mark.parametrize(
    "masking",
    [
        "m = Where(hidden, fill, s)",
        "h = Sub(one, visible)  k = Mul(h, fill)  t = Tanh(s)  m = Add(t, k)",
        "t = Sigmoid(x)  k = Mul(t, fill)  u = Mul(k, hide)  m = Add(s, u)",
    ],
    ids=["selected", "added", "computed"],
)
def test_a_mask_sets_no_range(masking, fill, tmp_path):
    text = f"""(float[N, 6] x) => (float[N, 6] y) {{ fill = Constant<value_float={fill}>()
        one = Constant<value_float=1.0>()  s = MatMul(x, w)  {masking}
        p = Softmax(m)  y = MatMul(p, w) }}"""
    graph, exact, found = both_in_the_runtime(text, DATA, tmp_path)
    assert decibels(exact, found) > 25
    assert integer_layers(graph) == [True, True]


@pytest.mark.filterwarnings("error::qlab.QualityWarning")
@pytest.mark.parametrize("fill", [-1e4, -np.inf])
def test_a_mask_that_is_a_bias_is_set_apart_and_its_layer_goes_to_integers(fill):
    b = qlab.Builder()
    constants = (
        b.constant(STORED["w"]),
        b.constant(np.float32(np.where(STORED["hidden"][0], fill, 1))),
    )
    scores = b.op("fully_connected", b.input("x", "float32", (1, 6)), *constants)
    twin = b.build(b.op("softmax", scores))
    graph = qlab.quantize(twin, DATA)
    assert integer_layers(graph) == [True]
    found = qlab.run(graph, DATA).real(graph.outputs[0])
    assert decibels(qlab.run(twin, DATA).outputs[0], found) > 25
    assert not found[:, 4:].any()


@pytest.mark.filterwarnings("error::qlab.QualityWarning")
@pytest.mark.parametrize("calibrated_with", [-1e4, -3.4028235e38, -np.inf, 0])
def test_a_mask_that_arrives_as_a_float_input(calibrated_with):
    model = from_text(
        """(float[N, 6] x, float[N, 6] mask) => (float[N, 6] y) {
        s = MatMul(x, w)  m = Add(s, mask)  y = Softmax(m) }""",
        {"w": STORED["w"]},
    )
    hidden = np.arange(6) >= RNG.integers(3, 7, (32, 1))
    masks = [np.float32(np.where(hidden, fill, 0)) for fill in (calibrated_with, -1e9)]
    graph = qlab.quantize(load_model(model), {"x": DATA, "mask": masks[0]}, float_edges=True)
    files = (model.SerializeToString(), saved(graph))
    exact, found = (oracle.outputs(file, [[DATA, masks[1]]], "onnx")[0][0] for file in files)
    assert decibels(exact, found) > 25
    assert not found[hidden].any()
    assert integer_layers(graph) == [True]


def test_wide_scores_that_arrive_as_an_input_are_no_mask():
    b = qlab.Builder()
    graph = b.build(b.op("softmax", b.input("x", "float32", (1, 6))))
    assert not qlab.transform(graph, "keep-exact-values", data=80 * DATA).applied


def test_a_large_offset_that_is_no_mask_is_quantized(tmp_path):
    text = """(float[N, 6] x) => (float[N, 6] y) { k = Constant<value_float=-200.0>()
        s = MatMul(x, w)  y = Add(s, k) }"""
    graph, exact, found = both_in_the_runtime(text, DATA, tmp_path)
    assert not any(tensor.float_because for tensor in graph.tensors.values())
    assert decibels(exact, found) > 25


def test_ids_that_arrive_as_floats(tmp_path):
    text = """(float[N] x) => (float[N, 6] y) {
        ids = Cast<to=7>(x)  rows = Gather(table, ids)  y = MatMul(rows, w) }"""
    graph, exact, found = both_in_the_runtime(text, np.float32(range(1, 1000, 37)), tmp_path)
    assert decibels(exact, found) > 25
    assert integer_layers(graph) == [True]


def test_a_class_that_leaves_as_a_float(tmp_path):
    text = """(float[N, 700] x) => (float[N, 1] y) { one = Constant<value_float=1.0>()
        best = ArgMax<axis=1>(x)  number = Cast<to=1>(best)  y = Add(number, one) }"""
    _, _, found = both_in_the_runtime(text, np.float32(np.eye(700)[[3, 350, 699]]), tmp_path)
    assert found.tolist() == [[4], [351], [700]]


def test_sizes_that_are_computed_in_floats(tmp_path):
    text = """(float[N, 1, 50, 70] x) => (float[N, 1, H, W] y) {
        a = Conv(x, kernel)  shape = Shape(a)  real = Cast<to=1>(shape)  big = Mul(real, factors)
        whole = Floor(big)  sizes = Cast<to=7>(whole)  y = Resize(a, , , sizes) }"""
    stored = {"kernel": np.ones((1, 1, 1, 1), "f"), "factors": np.float32([1, 1, 2, 3])}
    data = np.float32(RNG.normal(size=(2, 1, 50, 70)))
    graph, exact, found = both_in_the_runtime(text, data, tmp_path, stored)
    assert found.shape == (2, 1, 100, 210)
    assert decibels(exact, found) > 25
    assert integer_layers(graph) == [True]


@pytest.mark.parametrize("faintness", [0.03, 0.2])
def test_a_layer_normalization_that_is_spelt_out(faintness, tmp_path):
    text = """(float[N, 6] x) => (float[N, 6] y) { eps = Constant<value_float=1e-5>()
        last = Constant<value_ints=[1]>()  a = MatMul(x, w)  mean = ReduceMean(a, last)
        d = Sub(a, mean)  squares = Mul(d, d)  variance = ReduceMean(squares, last)
        safe = Add(variance, eps)  spread = Sqrt(safe)  n = Div(d, spread)  y = MatMul(n, w) }"""
    data = DATA * np.float32([[faintness], *[[1]] * 31])  # one faint sample
    graph, exact, found = both_in_the_runtime(text, data, tmp_path)
    assert decibels(exact[1:], found[1:]) > 25
    (norm,) = graph.select("op:layer_norm")
    assert graph.tensors[norm.outputs[0]].type_name == "float32"
    marked = qlab.transform(load_model(from_text(text, STORED)), "keep-exact-values", data=data)
    assert marked.graph.tensors["variance"].float_because
    assert np.abs(found[0]).max() < 2 * np.abs(exact).max()
    assert integer_layers(graph) == [True, True]


@pytest.mark.filterwarnings("ignore::qlab.QualityWarning")
@pytest.mark.parametrize(
    ("op", "constant", "expected"),
    [("pow", -2, [16, 0.0001]), ("floor_div", 1, [4, 0]), ("floor_mod", 1, [0, 1])],
)
def test_the_other_ops_that_divide(op, constant, expected):
    b = qlab.Builder()
    inputs = b.input("x", "float32", (1, 2)), b.constant(np.float32(constant))
    twin, data = b.build(b.op(op, *inputs[:: 1 if op == "pow" else -1])), np.float32([[0.25, 100]])
    graph = qlab.quantize(twin, data)
    assert qlab.run(graph, data).real(graph.outputs[0])[0] == pytest.approx(expected)


@pytest.mark.parametrize(("smallest", "stays_float"), [(0.01, True), (0.3, True), (0.33, False)])
def test_a_divisor_is_safe_from_four_steps_on(smallest, stays_float):
    b = qlab.Builder()
    twin = b.build(b.op("div", b.constant([1.0]), b.input("x", "float32", (1, 2)), name="y"))
    graph = qlab.transform(twin, "keep-exact-values", data=np.float32([[smallest, 10]])).graph
    assert bool(graph.tensors["y"].float_because) == stays_float
