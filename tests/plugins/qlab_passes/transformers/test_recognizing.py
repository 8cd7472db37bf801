"""Each spelling of a part becomes one op, and ONNX Runtime gives the same for both files."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from support import oracle

pytest.importorskip("onnx")
from support.onnx_files import from_text, load_model, saved

RNG = np.random.default_rng(0)
X = np.float32(RNG.normal(size=(2, 3, 4, 4)) * 2)
_NUMBERS = {"one": 1, "two": 2, "three": 3, "half": 0.5, "zero": 0, "eps": 1e-3, "mhalf": -0.5}
_NUMBERS |= {"root2": 2**0.5, "c1": (2 / np.pi) ** 0.5, "c2": 0.044715, "lowest": -3.4e38}
STORED = {name: np.array(value, np.float32) for name, value in _NUMBERS.items()} | {
    "gain": np.float32([1, -2, 3, 0.5]),
    "offset": np.float32([[[0.1, 0.2, -0.3, 4]]]),
    "column": np.float32([[1], [2], [3], [4]]),
    "matrix": np.float32(RNG.normal(size=(4, 4))),
    "padding": np.float32([0, 0, 0, -1e4]).reshape(1, 1, 1, 4),
    "nobody": np.float32([[0, 0, 0, 0]] * 3 + [[-np.inf] * 4]),
    "causal": np.tri(4, dtype=bool),
    "future": ~np.tri(4, dtype=bool),
}


def recognized(body, name, **options):
    """Run a pass, and hold the saved result to the file that it came from. Give the trace."""
    words = body.replace("(", " ").replace(")", " ").replace(",", " ").split()
    stored = {key: value for key, value in STORED.items() if key in words}
    model = from_text(f"(float[N, 3, 4, 4] x) => (float[N, 3, 4, 4] y) {{ {body} }}", stored, 17)
    trace = qlab.transform(load_model(model), name, **options)
    files = (model.SerializeToString(), saved(trace.graph))
    before, after = (oracle.outputs(file, [[X]], "onnx")[0][0] for file in files)
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(qlab.run(trace.graph, X)["y"], before, rtol=1e-4, atol=1e-5)
    return trace


def ops(trace):
    return " ".join(node.op for node in trace.graph.order)


def variance(values, axes="-1"):
    return f"s = Mul({values}, {values})  v = ReduceMean<axes=[{axes}]>(s)  e = Add(eps, v)"


def centered(axes="-1"):
    return f"m = ReduceMean<axes=[{axes}]>(x)  c = Sub(x, m)  {variance('c', axes)}  r = Sqrt(e)"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{centered()} n = Div(c, r)  g = Mul(n, gain)  y = Add(offset, g)", "layer_norm"),
        (f"{centered()} n = Div(c, r)  y = Add(n, gain)", "layer_norm"),
        (f"{centered('2, 3')} y = Div(c, r)", "layer_norm"),
        (f"{centered()} n = Div(c, r)  y = Mul(n, column)", "layer_norm mul"),
        (f"{centered()} n = Div(c, r)  g = Mul(n, gain)  y = Add(g, n)", "layer_norm mul add"),
        (f"{variance('x')} r = Pow(e, mhalf)  n = Mul(r, x)  y = Add(n, gain)", "rms_norm add"),
        (
            "f = Cast<to=1>(x)  s = Pow(f, two)  v = ReduceMean<axes=[3]>(s)  e = Add(v, eps) "
            "r = Sqrt(e)  i = Reciprocal(r)  n = Mul(f, i)  b = Cast<to=1>(n)  y = Mul(gain, b)",
            "rms_norm",
        ),
        (
            f"m = ReduceMean<axes=[2]>(x) c = Sub(x, m) {variance('c')} r = Sqrt(e) y = Div(c, r)",
            "mean sub rms_norm",
        ),
    ],
)
def test_normalizations(body, left):
    assert ops(recognized(body, "recognize-normalization")) == left


@pytest.mark.parametrize(
    "body",
    [
        f"{centered('1')} y = Div(c, r)",
        f"{centered()} y = Div(x, r)",
        f"{centered()} y = Mul(c, r)",
        "s = Abs(x)  t = Pow(s, three)  v = ReduceMean<axes=[3]>(t)  r = Sqrt(v)  y = Div(s, r)",
    ],
)
def test_what_only_looks_like_a_normalization_stays(body):
    assert not recognized(body, "recognize-normalization").applied


ERF = "a = Div(x, root2)  b = Erf(a)  c = Add(b, one)"
TANH = (
    "p = Pow(x, three)  q = Mul(p, c2)  r = Add(x, q)  a = Mul(r, c1)  b = Tanh(a) c = Add(one, b)"
)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{ERF}  d = Mul(x, c)  y = Mul(d, half)", "gelu"),
        (f"{ERF}  d = Mul(half, c)  y = Mul(x, d)", "gelu"),
        (f"{ERF}  d = Mul(x, c)  y = Div(d, two)", "gelu"),
        (f"{ERF}  d = Mul(x, half)  e = Mul(d, c)  y = Mul(e, three)", "gelu mul"),
        (f"{TANH}  d = Mul(x, half)  y = Mul(d, c)", "gelu"),
    ],
)
def test_gelus(body, left):
    assert ops(recognized(body, "recognize-gelu")) == left


def test_a_curve_that_is_no_gelu_is_declined_with_the_difference():
    body = "b = Erf(x)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)"
    (decision,) = recognized(body, "recognize-gelu").decisions
    # At x = 1: (1 + erf(1)) / 2 - (1 + erf(0.707)) / 2 = 0.921 - 0.841
    assert (decision.applied, decision.checks[0].value) == (False, 0.08)


def test_a_skipped_node_is_not_swallowed():
    body = f"{ERF}  d = Mul(x, c)  y = Mul(d, half)"
    assert not recognized(body, "recognize-gelu", skip=["op:erf"]).applied
    body = "p = MatMul(x, matrix)  y = Add(p, gain)"
    assert ops(recognized(body, "recognize-linear", skip=["op:add"])) == "fully_connected add"


@pytest.mark.parametrize(
    ("rest", "left"),
    [
        ("y = Add(p, gain)", "fully_connected"),
        ("y = Add(offset, p)", "fully_connected"),
        ("y = Add(p, column)", "fully_connected add"),
        ("y = Add(p, p)", "fully_connected add"),
        ("b = Add(p, gain)  y = Mul(b, p)", "fully_connected add mul"),
    ],
)
def test_linear_layers(rest, left):
    assert ops(recognized(f"p = MatMul(x, matrix)  {rest}", "recognize-linear")) == left


PRODUCT = "t = Transpose<perm=[0, 1, 3, 2]>(x)  a = MatMul(x, t)"
WEIGHED = "p = Softmax(s)  y = MatMul(p, x)"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"s = Mul(half, a)  {WEIGHED}", "attention"),
        (f"b = Div(a, three)  s = Add(padding, b)  {WEIGHED}", "attention"),
        (f"s = Where(causal, a, lowest)  {WEIGHED}", "select attention"),
        (f"b = Mul(a, half)  s = Where(future, lowest, b)  {WEIGHED}", "select attention"),
        (
            "s = Add(a, nobody)  p = Softmax(s)  n = IsNaN(p)  w = Where(n, zero, p) "
            "y = MatMul(w, x)",
            "attention",
        ),
    ],
)
def test_attentions(body, left):
    assert ops(recognized(f"{PRODUCT}  {body}", "recognize-attention")) == left


@pytest.mark.parametrize(
    "body",
    [
        f"b = Add(a, padding)  s = Mul(b, half)  {WEIGHED}",
        f"s = Where(causal, a, one)  {WEIGHED}",
        f"s = Add(a, column)  {WEIGHED}",
        "p = Softmax(a)  y = MatMul(x, p)",
        "p = Softmax(a)  o = MatMul(p, x)  y = Add(o, p)",
    ],
)
def test_an_attention_that_the_op_cannot_hold_is_declined(body):
    (decision,) = recognized(f"{PRODUCT}  {body}", "recognize-attention").decisions
    assert decision.failed


def test_a_runtime_without_the_op_keeps_the_nodes():
    text = f"(float[N, 4] x) => (float[N, 4] y) {{ {centered()} y = Div(c, r) }}"
    graph = replace(load_model(from_text(text, STORED, 17)), arithmetic="litert-reference")
    (decision,) = qlab.transform(graph, "recognize-normalization").decisions
    assert "the op layer_norm is missing" in decision.reason


@pytest.mark.parametrize("transposed", [False, True])
def test_the_attributes_that_only_tflite_files_have(transposed):
    b = qlab.Builder()
    x = b.input("x", "float32", X.shape)
    keys = b.op("matmul", x, b.constant(STORED["matrix"]), transpose_b=transposed)
    scores = b.op("matmul", x, keys, transpose_a=transposed, transpose_b=not transposed)
    y = b.op("matmul", b.op("softmax", scores, beta=0.25), x, transpose_b=transposed, name="y")
    graph = replace(b.build(y), arithmetic="onnxruntime")
    trace = qlab.transform(graph, "recognize-linear", "recognize-attention")
    assert ops(trace).replace("transpose ", "") == "fully_connected attention"

    k = X @ (STORED["matrix"].T if transposed else STORED["matrix"])
    powers = np.exp(0.25 * (X.mT @ k if transposed else X @ k.mT))
    expected = powers / powers.sum(-1, keepdims=True) @ (X.mT if transposed else X)
    np.testing.assert_allclose(qlab.run(trace.graph, X)["y"], expected, rtol=1e-4, atol=1e-5)


def test_keys_that_all_heads_share_are_declined():
    body = f"k = ReduceMean<axes=[1]>(x)  s = MatMul(x, k)  {WEIGHED}"
    (decision,) = recognized(body, "recognize-attention").decisions
    assert "the layout of q, k and v" in decision.reason


@pytest.mark.parametrize("name", ["recognize-attention", "recognize-normalization"])
def test_a_number_with_more_axes_than_the_values_still_adds_them(name):
    b = qlab.Builder()
    x, number = b.input("x", "float32", X.shape), b.constant(np.full((1,) * 5, 0.5, np.float32))
    if name == "recognize-attention":
        y = b.op("matmul", b.op("softmax", b.op("mul", b.op("matmul", x, x), number)), x)
    else:
        mean = b.op("mean", b.op("square", x), b.constant([-1]), keep_dims=True)
        y = b.op("div", x, b.op("sqrt", b.op("add", mean, number)))
    graph = qlab.transform(replace(b.build(y), arithmetic="onnxruntime"), name).graph
    assert qlab.run(graph, X).outputs[0].shape == (1, *X.shape)


def attention_of(scores_of, beta=1.0):
    """Give the output of softmax(beta * scores) @ x once the pass has seen it."""
    b = qlab.Builder()
    x = b.input("x", "float32", (4, 4, 4, 4))
    y = b.op("matmul", b.op("softmax", scores_of(b, x), beta=beta), x)
    graph = qlab.transform(replace(b.build(y), arithmetic="onnxruntime"), "recognize-attention")
    return qlab.run(graph.graph, CUBE).outputs[0]


def weighed(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ CUBE


CUBE = np.float32(RNG.normal(size=(4, 4, 4, 4)))


def test_the_beta_of_a_softmax_scales_the_mask_too():
    mask = STORED["matrix"]
    found = attention_of(lambda b, x: b.op("add", b.op("matmul", x, x), b.constant(mask)), 0.25)
    np.testing.assert_allclose(found, weighed(0.25 * (CUBE @ CUBE + mask)), atol=1e-5)


def test_a_transpose_of_the_keys_may_count_axes_from_the_end():
    order = [-2, -1, 1, 0]
    found = attention_of(lambda b, x: b.op("matmul", x, b.op("transpose", x, b.constant(order))))
    np.testing.assert_allclose(found, weighed(CUBE @ CUBE.transpose(order)), atol=1e-5)
