"""The small ops that exports of transformers and speech models have, against ONNX Runtime."""

import warnings

import numpy as np
import pytest

import qlab
from support import oracle
from support.draws import Draw
from support.onnx_files import check_against_runtime, from_text, load_model, one_node, saved

DRAW = Draw(0)
X, IMAGE = DRAW.values("float32", (2, 3, 4)), DRAW.values("float32", (1, 2, 9, 7))
COUNTS, SPECIAL = np.int64([[-7, 0, 5], [3, -2, 8]]), np.float32([0, np.nan, np.inf, -np.inf])
ROWS, CELLS = np.int64([[[1, -1]], [[0, 2]]]), np.int64([[[-1, 0]], [[2, 1]]])
TO_SIZE, BY_ZOOM = [None, None, np.int64([1, 2, 4, 11])], [None, np.float32([1, 1, 1.7, 0.6])]

CASES = [
    ("CumSum", COUNTS, [np.int64(1)], {}),
    ("CumSum", X, [np.int32(0)], {"exclusive": 1, "reverse": 1}),
    ("Einsum", X, [X], {"equation": "bqd, bkd -> bqk"}),
    ("Einsum", X, [X[:1].mT], {"equation": "...ij,...jk->...ik"}),
    ("Einsum", X, [X[0, 0]], {"equation": "cba,a"}),
    ("GatherElements", X, [CELLS], {"axis": -1}),
    ("GatherND", X, [ROWS], {}),
    ("GatherND", X, [ROWS], {"batch_dims": 1}),
    ("GroupNormalization", X.mT, [X[0, 0], X[0, 1]], {"num_groups": 2}),
    ("IsInf", SPECIAL, [], {}),
    ("IsInf", SPECIAL, [], {"detect_positive": 0}),
    ("IsNaN", SPECIAL, [], {}),
    ("LpNormalization", X * (X[:, :1] > 0), [], {"axis": 1}),
    ("LpNormalization", X, [], {"p": 1}),
    ("MatMul", X, [X[0, 0]], {}),
    ("MatMul", X[0, :, 0], [X], {}),
    ("Mod", COUNTS, [np.int64([3, 2, -3])], {}),
    ("Mod", X, [np.float32(-0.7)], {"fmod": 1}),
    ("NonZero", COUNTS, [], {}),
    ("Pad", X, [np.int64([0, 1, -1, -1, -1, 2])], {}),
    ("Pad", X, [np.int64([0, 0, -1, 0, 0, 2])], {"mode": "reflect"}),
    ("Resize", IMAGE, TO_SIZE, {"mode": "cubic"}),
    ("Resize", IMAGE, TO_SIZE, {"mode": "cubic", "antialias": 1, "cubic_coeff_a": -0.5}),
    ("Resize", IMAGE, BY_ZOOM, {"mode": "cubic", "exclude_outside": 1}),
    ("Resize", IMAGE, BY_ZOOM, {"mode": "linear"}),
    ("Resize", X, [None, np.float32([1, 1, 3])], {"mode": "linear"}),
    ("ScatterElements", X, [CELLS, X[:, :1, :2]], {"axis": 2}),
    ("ScatterND", X, [ROWS, X[:, :1]], {}),
    ("ScatterND", X, [ROWS * 0, X[:, :1]], {"reduction": "add"}),
    ("Sign", COUNTS, [], {}),
    ("Sign", X, [], {}),
    ("Size", X, [], {}),
    ("Trilu", X, [], {}),
    ("Trilu", COUNTS, [np.int64(-1)], {"upper": 0}),
    ("Xor", X > 0, [X[0] > 0], {}),
]


@pytest.mark.parametrize(("kind", "x", "stored", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_against_the_runtime(kind, x, stored, attrs):
    dtype = "bool" if kind.startswith("Is") else "int64" if kind == "Size" else x.dtype
    check_against_runtime(one_node(kind, [x], stored, [dtype], version=21, **attrs), [x])


@pytest.mark.parametrize(
    ("kind", "stored", "attrs", "message"),
    [
        ("Einsum", [X], {"equation": "abc,acb"}, "does not fit the shapes"),
        ("Einsum", [], {"equation": "abc->d"}, "must be in an input"),
        ("GatherND", [ROWS * 9], {}, "out of bounds"),
        ("GatherElements", [CELLS * 9], {}, "out of bounds"),
        ("ScatterND", [ROWS * 9, X[:, :1]], {}, "lies outside the shape"),
        ("ScatterND", [ROWS, X], {}, r"updates must have the shape \(2, 1, 4\)"),
    ],
)
def test_inputs_that_do_not_fit(kind, stored, attrs, message):
    with pytest.raises(qlab.Error, match=message):
        qlab.run(load_model(one_node(kind, [X], stored, ["float32"], **attrs)), X)


def test_samples_may_differ_in_how_many_values_are_not_zero():
    body = """(float[1, 4] x) => (float[1] y) {
        places = NonZero(x)  rows = Transpose(places)
        kept = GatherND(x, rows)  y = ReduceMean(kept)
    }"""
    (y,) = qlab.run(load_model(from_text(body)), np.float32([[0, 2, 0, 4], [5, 0, 0, 0]])).outputs
    assert y.tolist() == [3, 5]


def test_such_samples_are_compared_too():
    body = """(float[1, 4] x) => (float[1, 4] y) {
        places = NonZero(x)  rows = Transpose(places)
        kept = GatherND(x, rows)  roots = Sqrt(kept)  y = ScatterND(x, rows, roots)
    }"""
    graph, x = load_model(from_text(body)), np.float32([[0, 2, 0, 4], [5, 0, 0, 0]])
    comparison = qlab.compare(graph, graph, x)
    assert {layer.tensor for layer in comparison.layers} == {"x", "y"}


@pytest.mark.parametrize(
    "call",
    [
        *(f"{kind}(x)" for kind in ("Sqrt", "Erf", "Softmax", "LogSoftmax", "Sigmoid", "Gelu")),
        *("ReduceMean(x)", "Pow(x, w)", "Gemm<transB = 1>(x, x)", "LayerNormalization(x, w)"),
    ],
)
def test_float16_is_computed_in_float32_and_rounded_once(call):
    """The row is so long that its sum would overflow in float16."""
    x = np.float16(DRAW.values("float32", (2, 30_000), 1, 4)) / (1 + 9 * ("Gemm" in call))
    stored = {"w": np.full(30_000, 1.5, np.float16)}
    model = from_text(f"(float16[2, 30000] x) => (float16[A, B] y) {{ y = {call} }}", stored)
    ((expected,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx")
    (found,) = qlab.run(load_model(model), x).outputs
    np.testing.assert_allclose(found, expected, rtol=2**-10, atol=2**-20, strict=True)


def test_a_float16_square_that_only_a_mean_reads_does_not_overflow():
    x = np.float16([[300, 1, 2, 3]])
    model = from_text("(float16[1, 4] x) => (float16[1, 1] y) { s = Mul(x, x) y = ReduceMean(s) }")
    ((expected,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx")
    assert qlab.run(load_model(model), x).outputs[0] == expected == np.float16(90_014 / 4)


def test_a_float16_model_is_quantized_as_its_float32_twin():
    body = """(float16[N, 4] x) => (float16[N, 3] y) {
        sums = Gemm(x, w)  wide = Cast<to = 1>(sums)  bent = Tanh(wide)  y = Cast<to = 10>(bent)
    }"""
    weights, x = np.float16(X[0].T / 8), np.float16(DRAW.values("float32", (40, 4), -1, 1))
    model = from_text(body, {"w": weights})
    twin = load_model(model)
    with warnings.catch_warnings(action="ignore", category=qlab.QualityWarning):
        graph = qlab.quantize(twin, x, float_edges=True)
    assert any(tensor.is_quantized for tensor in graph.tensors.values())
    ((expected,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx")
    ((found,),) = oracle.outputs(saved(graph), [[np.float32(x)]], "onnx")
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert qlab.compare(twin, graph, x).sqnr > 30
