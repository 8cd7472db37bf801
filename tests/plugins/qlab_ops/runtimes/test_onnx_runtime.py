"""What is said of ONNX Runtime is true: its restrictions, and the caveats on a run."""

import numpy as np
import pytest

import qlab
from support import corpus, oracle
from support.onnx_files import from_text, load_model, one_node

f32, rng = np.float32, np.random.default_rng(0)


def qlinear_conv(x_type, w_type, zero_points):
    x, w = np.ones((1, 2, 3, 3), x_type), np.ones((2, 2, 1, 1), w_type)
    ends = [f32(0.1), np.array(0, x_type)]
    stored = [*ends, w, f32([0.1, 0.2]), np.array(zero_points, w_type), *ends]
    return one_node("QLinearConv", [x], stored, [x_type]), x


def conv(dtype):
    x = np.ones((1, 2, 3, 3), dtype)
    return one_node("Conv", [x], [np.ones((2, 2, 1, 1), dtype)], [dtype]), x


@pytest.mark.parametrize(
    ("case", "runs"),
    [
        (qlinear_conv("uint8", "uint8", [3, 4]), True),
        (qlinear_conv("int8", "int8", [0, 0]), True),
        (qlinear_conv("int8", "uint8", [0, 0]), False),
        (conv("float32"), True),
        (conv("float64"), False),
    ],
)
def test_the_audit_objects_just_where_the_runtime_refuses(case, runs):
    model, x = case
    if runs:
        oracle.outputs(model.SerializeToString(), [[x]], "onnx")
    else:
        with pytest.raises(oracle.RefusedError):
            oracle.outputs(model.SerializeToString(), [[x]], "onnx")
    found = qlab.audit(load_model(model), [], target="onnxruntime").at_least("error")
    assert [finding.kind for finding in found] == ([] if runs else ["runtime-refuses"])


def as_the_caveat_says(graph, x):
    (advice,) = {text for text in qlab.run(graph, x).caveats.values() if "fuses" in text}
    assert 'qlab.transform(graph, "fold-qdq", like_session=True).graph' in advice
    return qlab.run(qlab.transform(graph, "fold-qdq", like_session=True).graph, x)


def test_a_qdq_file_says_how_to_get_the_integers_of_a_default_session():
    oracle.require("onnx")
    import onnxruntime

    graph, x = qlab.examples.load("digits-qdq"), qlab.examples.samples().x[:60]
    session = onnxruntime.InferenceSession(qlab.examples.path("digits-qdq"))
    expected = np.concatenate([session.run(None, {graph.inputs[0]: one[None]})[0] for one in x])
    assert not np.array_equal(qlab.run(graph, x).outputs[0], expected)
    result = as_the_caveat_says(graph, x)
    np.testing.assert_array_equal(result.outputs[0], expected)
    assert not any("fuses" in text for text in result.caveats.values())


def test_int8_codes_with_two_readers_are_left_in_float_as_in_a_session():
    text = """(float[1,4,8,8] x) => (float[1,4,8,8] y) {
        q0 = QuantizeLinear(x, s, z)   d0 = DequantizeLinear(q0, s, z)
        wf = DequantizeLinear(w, sw, z)
        c1 = Conv(d0, wf)   q1 = QuantizeLinear(c1, s, z)   d1 = DequantizeLinear(q1, s, z)
        c2 = Conv(d1, wf)   q2 = QuantizeLinear(c2, s, z)   d2 = DequantizeLinear(q2, s, z)
        a = Add(d2, d0)   q3 = QuantizeLinear(a, sy, z)   y = DequantizeLinear(q3, sy, z)
    }"""
    w = rng.integers(-60, 60, (4, 4, 1, 1)).astype(np.int8)
    scales = {"s": np.array(0.25, f32), "sw": np.array(2**-7, f32), "sy": np.array(0.3, f32)}
    model = from_text(text, {**scales, "z": np.array(0, np.int8), "w": w})
    graph, x = load_model(model), rng.normal(0, 5, (1, 4, 8, 8)).astype(f32)
    result = as_the_caveat_says(graph, x)
    ((expected,),) = oracle.outputs(model.SerializeToString(), [[x]], "onnx")
    np.testing.assert_array_equal(result.outputs[0], expected)
    layers = [node for node in result.graph.nodes if node.op in ("conv2d", "add")]
    on_codes = [result.graph.tensors[node.outputs[0]].is_quantized for node in layers]
    assert on_codes == [False, True, False]
    assert list(result.caveats) == [layers[0].name]


def test_an_op_that_the_runtime_computes_in_float_has_a_caveat():
    text = """(uint8[1,8] x) => (uint8[1,8] y) {
        d = DequantizeLinear(x, s, z)   t = Tanh(d)   y = QuantizeLinear(t, s, z)
    }"""
    model = from_text(text, {"s": np.array(0.01, f32), "z": np.array(128, np.uint8)})
    folded = qlab.transform(load_model(model), "fold-qdq").graph
    assert [node.op for node in folded.nodes] == ["tanh"]
    assert "computes it in float" in str(qlab.run(folded, np.zeros((1, 8), np.uint8)))


def test_qonnx_is_refused():
    graph = corpus.load("espcn_qonnx.onnx")
    (finding,) = qlab.audit(graph, [], target="onnxruntime").findings
    assert {node.op for node in finding.nodes} == {"fake_quant_linear"}
