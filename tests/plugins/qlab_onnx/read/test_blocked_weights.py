"""MatMulNBits and GatherBlockQuantized, held to ONNX Runtime."""

import os

import numpy as np
import pytest

import qlab
from support import oracle
from support.agreement import assert_same
from support.blocked_onnx import gather_blocks, matmul_nbits
from support.onnx_files import from_text, load_model, onnx, rewritten, saved


def check(model, x, *, is_rewritable=True):
    graph = load_model(model)
    ((expected,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx-default")
    run = qlab.run(graph, x)
    if x.dtype == np.float16:  # the two sums may round to neighbours
        np.testing.assert_allclose(run.outputs[0], expected, 2**-10, strict=True)
    else:
        assert_same(run.outputs[0], expected)
    assert not run.caveats
    assert onnx.load_from_string(saved(graph)).graph.node == model.graph.node
    if is_rewritable and x.dtype != np.float16:
        ((found,),) = oracle.outputs(saved(rewritten(graph)), [[x]], "onnx-default")
        assert_same(found, expected)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("zero_points", [None, "packed"])
@pytest.mark.parametrize(("bits", "width"), [(2, 32), (4, 16), (4, 32), (4, 128), (8, 64)])
def test_matmul_nbits(level, zero_points, bits, width):
    check(*matmul_nbits(bits, width, zero_points, accuracy_level=level))


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("zero_points", ["whole floats", "floats"])
def test_float_zero_points(level, zero_points):
    model, x = matmul_nbits(4, 32, zero_points, accuracy_level=level)
    check(model, x, is_rewritable=zero_points == "whole floats")


@pytest.mark.parametrize("level", [1, 2, 3, 4])
@pytest.mark.parametrize("more", [{"bias": False}, {"real_type": "float16"}, {"shuffles": True}])
def test_its_other_forms(level, more):
    check(*matmul_nbits(4, 32, None, accuracy_level=level, **more))


def test_shuffled_blocks_with_zero_points_stay_opaque():
    (node,) = load_model(matmul_nbits(4, 32, "packed", shuffles=True)[0]).nodes
    assert "g_idx beside zero points" in node.unsupported


@pytest.mark.parametrize("level", [0, 4])
def test_an_input_with_no_tokens(level):
    model, x = matmul_nbits(4, 32, "packed", accuracy_level=level)
    for edge in (model.graph.input[0], model.graph.output[0]):
        edge.type.tensor_type.shape.dim[1].dim_param = "tokens"
    assert qlab.run(load_model(model), x[:, :0]).outputs[0].shape == (2, 0, 5)


def test_a_block_size_whose_rounding_is_not_known():
    model, x = matmul_nbits(4, 512, None, accuracy_level=4)
    assert "may round the input" in str(qlab.run(load_model(model), x))


@pytest.mark.parametrize(("attr", "value"), [("K", 500), ("N", 4), ("block_size", 0), ("bits", 8)])
def test_sizes_that_do_not_fit(attr, value):
    model, _ = matmul_nbits(4, 32, "packed")
    next(each for each in model.graph.node[0].attribute if each.name == attr).i = value
    with pytest.raises(qlab.Error, match="MatMulNBits"):
        load_model(model)


@pytest.mark.parametrize("code_type", ["int4", "uint4", "uint8", "float8_e4m3fn"])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_blocks(code_type, has_zero_points):
    check(*gather_blocks(code_type, has_zero_points=has_zero_points and "int" in code_type))


@pytest.mark.large
@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"is_symmetric": True}, "MatMulNBits"),
        ({"is_symmetric": False, "accuracy_level": 4}, "MatMulNBits"),
        ({"is_symmetric": False, "bits": 8, "accuracy_level": 4}, "MatMulNBits"),
        ({"is_symmetric": False, "op_types_to_quantize": ("Gather",)}, "GatherBlockQuantized"),
        ({"is_symmetric": True, "quant_format": "QDQ"}, "DequantizeLinear"),
        ({"is_symmetric": False, "quant_format": "QDQ"}, "DequantizeLinear"),
    ],
)
def test_files_of_the_runtimes_own_quantizer(options, kind):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    tools = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    rng = np.random.default_rng(0)
    shapes = {"table": (20, 96), "first": (96, 75), "second": (75, 10)}
    stored = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    text = """(int64[batch, tokens] x) => (float[batch, tokens, 10] y) {
        rows = Gather(table, x)
        sums = MatMul(rows, first)
        hidden = Relu(sums)
        y = MatMul(hidden, second)
    }"""
    options = options | {
        "quant_format": tools.QuantFormat[options.get("quant_format", "QOperator")]
    }
    quantizer = tools.MatMulNBitsQuantizer(from_text(text, stored, 21), block_size=32, **options)
    quantizer.process()
    model, x = quantizer.model.model, rng.integers(0, 20, (2, 5))
    assert kind in {node.op_type for node in model.graph.node}
    run = qlab.run(load_model(model), x)
    is_qdq = kind == "DequantizeLinear"
    session = "onnx-unfused" if is_qdq else "onnx-default"
    assert_same(run.outputs[0], oracle.outputs(model.SerializeToString(), [[x]], session)[0][0])
    assert len(run.caveats) == 2 * is_qdq
