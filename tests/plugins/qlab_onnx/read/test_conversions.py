"""QuantizeLinear, DequantizeLinear and Cast in all their types, held to ONNX Runtime."""

import numpy as np
import pytest

import qlab
from qlab.quant import code_range, grid_of, is_small_float
from support import oracle
from support.agreement import assert_identical, assert_same
from support.onnx_files import from_text, load_model, onnx, rewritten, saved

FLOATS = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def number_of(type_name):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(type_name))


def model_of(nodes, x, stored=None):
    kind, sizes = "float16" if x.dtype == np.float16 else "float", ",".join(map(str, x.shape))
    model = from_text(f"({kind}[{sizes}] x) => ({kind}[{sizes}] y) {{ {nodes} }}", stored, 25)
    model.ir_version = 13
    return model


def check(model, x):
    """Hold the graph to the runtime, also after saving it as it came and written anew."""
    graph = load_model(model)
    ((expected,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx-unfused")
    assert_identical(qlab.run(graph, x).outputs[0], expected)
    assert onnx.load_from_string(saved(graph)).graph.node == model.graph.node
    ((found,),) = oracle.outputs(saved(rewritten(graph)), [[x]], "onnx-unfused")
    assert_identical(found, expected)


@pytest.mark.parametrize(
    "code_type", ["int2", "uint4", "int8", "uint16", "float8_e4m3fn", "float8_e5m2"]
)
@pytest.mark.parametrize(
    ("shape", "attrs", "real_type"),
    [
        ((), "axis=1", "float32"),
        ((5,), "axis=1", "float16"),
        ((2, 3, 7), "axis=1, block_size=2", "float32"),
        ((2, 5, 2), "axis=-1, block_size=4", "float32"),
        ((1, 5, 7), "axis=0, block_size=16", "float16"),
    ],
)
def test_there_and_back(code_type, shape, attrs, real_type):
    rng = np.random.default_rng(0)
    x = (rng.integers(-600, 600, (2, 5, 7)) / 8).astype(real_type)  # with many ties
    scales = rng.choice([0.125, 0.25, 0.3, 4, 12], shape).astype(real_type)
    low, high = (0, 0) if is_small_float(code_type) else code_range(code_type)
    stored = {"s": scales, "z": np.asarray(rng.integers(low, high + 1, shape)).astype(code_type)}
    nodes = f"q = QuantizeLinear<{attrs}>(x, s, z)\n y = DequantizeLinear<{attrs}>(q, s, z)"
    check(model_of(nodes, x, stored), x)


@pytest.mark.parametrize("code_type", FLOATS)
@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("kind", ["Cast", "QuantizeLinear"])
def test_values_past_the_largest(code_type, saturate, kind):
    top = grid_of(code_type).bounds[1]
    x = np.float32([top, top * 1.01, top * 2, -top * 2, np.inf, -np.inf, np.nan, 1e-9, 0.3])
    there = f"Cast<to={number_of(code_type)}, saturate={saturate}>(x)"
    if kind != "Cast":
        there = f"QuantizeLinear<saturate={saturate}>(x, s, z)"
    stored = {"s": np.float32(1), "z": np.zeros((), code_type)}
    check(model_of(f"q = {there}\n y = Cast<to=1>(q)", x, stored), x)


@pytest.mark.parametrize("code_type", ["int2", "uint2", "int4", "uint4", "bfloat16"])
def test_casts(code_type):
    x = np.arange(*grid_of(code_type if "int" in code_type else "int8").bounds, 0.1, "float32")
    there = f"Cast<to={number_of(code_type)}>"
    check(model_of(f"q = {there}(x)\n y = Cast<to=1>(q)", x), x)
    wrapping = f"i = Cast<to=6>(x)\n q = {there}(i)\n y = Cast<to=1>(q)"
    check(model_of(wrapping, x), x * 37)


def test_a_float_outside_a_narrow_integer_has_no_cast():
    x = np.float32([1, 7.5])
    graph = load_model(model_of("q = Cast<to=22>(x)\n y = Cast<to=1>(q)", x))
    with pytest.raises(qlab.Error, match="cast of 8 to int4 is undefined"):
        qlab.run(graph, x)


@pytest.mark.parametrize("code_type", ["int8", "float8_e4m3fn"])
def test_codes_may_move_and_be_read_with_other_scales(code_type):
    x = np.linspace(-50, 50, 16, dtype=np.float32).reshape(4, 4)
    scales = np.linspace(0.5, 4, 8, dtype=np.float32).reshape(4, 2)
    stored = {"s": scales, "r": scales * 3, "z": np.zeros((4, 2), code_type)}
    stored["w"] = np.rint(x / 8).astype(code_type)
    nodes = """
        q = QuantizeLinear<block_size=2>(x, s, z)
        moved = Transpose(q)
        moved_constant = Transpose(w)
        a = DequantizeLinear<block_size=2>(moved, s, z)
        b = DequantizeLinear<block_size=2>(q, r, z)
        c = DequantizeLinear<block_size=2>(w, r, z)
        d = DequantizeLinear<block_size=2>(moved_constant, s, z)
        y = Sum(a, b, c, d)
    """
    check(model_of(nodes, x, stored), x)


def test_the_result_says_that_a_session_drops_a_relu():
    x, stored = np.float32([-2, 3]), {"s": np.float32(1), "z": np.zeros((), "float8_e4m3fn")}
    nodes = "r = Relu(x)\n q = QuantizeLinear(r, s, z)\n y = DequantizeLinear(q, s, z)"
    run = qlab.run(load_model(model := model_of(nodes, x, stored)), x)
    assert (run.outputs[0].tolist(), "drops a Relu" in str(run)) == ([0, 3], True)
    assert oracle.outputs(model.SerializeToString(), [[x]], "onnx-default")[0][0][0] == -2


def test_an_input_of_small_floats_takes_them_as_its_codes():
    b = qlab.Builder()
    codes = b.input("x", "float8_e5m2", (2,), quant=qlab.QuantParams(4))
    graph, x = b.build(b.op("dequantize", codes, quant=None)), np.float32([2, -6])
    assert qlab.run(graph, x.astype("float8_e5m2")).outputs[0].tolist() == [8, -24]
    assert qlab.run(graph, x).outputs[0].tolist() == [2, -6]


def test_mxfp4_with_its_scales_as_exponents():
    codes = np.float32([[0.5, -6, 1.5, 3]]).astype("float4_e2m1fn")
    stored = {"w": codes, "s": np.float32([[0.25, 8]]).astype("float8_e8m0fnu")}
    nodes = "d = DequantizeLinear<block_size=2, output_dtype=1>(w, s)\n y = Add(x, d)"
    model = model_of(nodes, x := np.zeros((1, 4), np.float32), stored)
    graph = load_model(model)
    assert qlab.run(graph, x).outputs[0].tolist() == [[0.125, -1.5, 12, 24]]
    for each in (graph, rewritten(graph)):
        assert load_model(saved(each)).tensors["w"] == graph.tensors["w"]


def test_scales_that_do_not_fit_the_blocks():
    x, stored = np.zeros((2, 6), np.float32), {"s": np.ones((3, 2), np.float32)}
    nodes = "q = QuantizeLinear<block_size=2>(x, s)\n y = Cast<to=1>(q)"
    with pytest.raises(qlab.Error, match=r"need scales of the shape \(2, 3\), not \(3, 2\)"):
        load_model(model_of(nodes, x, stored))


@pytest.mark.parametrize("code_type", ["int2", "uint4", "int8", "int16", "float8_e4m3fn"])
@pytest.mark.parametrize(
    ("shape", "attrs"),
    [
        ((), "axis=1"),
        ((64,), "axis=1"),
        ((64,), "axis=0"),
        ((2, 64), "axis=0, block_size=32"),
        ((3, 64), "axis=0, block_size=24"),
        ((64, 2), "axis=1, block_size=32"),
    ],
)
def test_the_result_says_where_a_session_rounds_the_input(code_type, shape, attrs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 64)).astype(np.float32)
    stored = {"w": rng.integers(0, 2, (64, 64)).astype(code_type)}
    stored["s"] = np.asarray(rng.uniform(1, 2, shape), np.float32)
    model = model_of(f"d = DequantizeLinear<{attrs}>(w, s)\n y = MatMul(x, d)", x, stored)
    run = qlab.run(load_model(model), x)
    ((fused,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx-default")
    assert bool(run.caveats) == (np.abs(run.outputs[0] - fused).max() > 1e-3)
    ((unfused,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx-unfused")
    assert_same(run.outputs[0], unfused)
