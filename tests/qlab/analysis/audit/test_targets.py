"""An audit names what a runtime cannot do, says what it passed over, and is otherwise quiet."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support import oracle
from support.commands import qlab_command
from support.onnx_files import from_text, load_model
from support.tflite_files import OneOp, fed, result, saved

f32 = np.float32


def gelus(count):
    b = qlab.Builder()
    x = b.input("x", "float32", (1, 4))
    for _ in range(count):
        x = b.op("gelu", x)
    return b.build(x)


def qdq(op, x_shape, stored, bias=""):
    text = f"""(uint8{list(x_shape)} x) => (uint8[1,?,?,?] y) {{
        d = DequantizeLinear(x, s, z)   wf = DequantizeLinear<axis = 0>(w, sw)
        {bias and "bf = DequantizeLinear(b, sb)"}
        c = {op}(d, wf{bias and ", bf"})   y = QuantizeLinear(c, s, z)
    }}"""
    arrays = {"s": f32(0.1), "z": np.uint8(0), **stored}
    return load_model(from_text(text, {name: np.asarray(a) for name, a in arrays.items()}))


def test_every_node_that_the_target_refuses_is_named():
    graph = gelus(6)
    assert qlab.audit(graph).findings == ()
    found = qlab.audit(graph, target="tflite-micro")
    (finding,) = found.at_least("error")
    assert (finding.kind, finding.nodes) == ("runtime-refuses", graph.nodes)
    assert all(node.name in str(found) and node.name in found._repr_html_() for node in graph.nodes)


def test_the_command_takes_a_target(tmp_path):
    qlab.save(gelus(1), path := tmp_path / "m.tflite")
    arguments = ["audit", str(path), "--fail-on", "error", "--json", "--target", "tflite-micro"]
    outcome = qlab_command(*arguments)
    assert (outcome.status, json.loads(outcome.out)["target"]) == (1, "tflite-micro")


def test_a_wrong_target_and_data_in_the_place_of_rules_are_explained():
    with pytest.raises(qlab.Error, match="tflite-micro"):
        qlab.audit(gelus(1), target="tflite_micro")
    with pytest.raises(qlab.Error, match="takes no data"):
        qlab.audit(gelus(1), np.zeros((1, 4)))


def test_codes_of_another_format_are_refused():
    found = qlab.audit(qlab.examples.load("digits-int8"), target="onnxruntime")
    assert "loads .onnx files" in found.findings[0].message


def test_the_default_target_is_the_models_own_runtime():
    case = OneOp("LOGISTIC", [fed(np.zeros((1, 8), np.int8), 0.1, 0)], [result("int8", 0.003, 0)])
    with pytest.raises(oracle.RefusedError):
        oracle.outputs(case.file(), [case.feed])
    assert "s=1/256" in qlab.audit(case.graph()).at_least("error")[0].message


def test_an_opaque_node_is_never_passed_over_in_silence():
    found = qlab.audit(OneOp("SIGN", [fed(f32([1]))], [result("float32")]).graph())
    assert (found.findings, list(found.unjudged)) == ((), ["sign_0"])
    assert "nothing found" not in str(found)
    assert "not judged: sign_0" in str(found)


def test_harmless_findings_take_one_line():
    found = qlab.audit(qlab.examples.load("digits-int8"))
    assert sum(finding.severity == "info" for finding in found.findings) > 1
    (line,) = [line for line in str(found).splitlines() if line.startswith("  info")]
    assert "trivial-activation at 3 nodes" in line


def test_a_bias_of_zeros_may_have_any_scale():
    b = qlab.Builder()
    weights = b.constant(np.ones((1, 1, 1, 2), np.int8), quant=QuantParams([0.1, 0.2], [0, 0], 3))
    bias = b.constant(np.zeros(2, np.int32), quant=QuantParams([0.5, 0.6], [0, 0], 0))
    x = b.input("x", "int8", (1, 2, 2, 2), QuantParams(0.1, 0))
    graph = b.build(b.op("depthwise_conv2d", x, weights, bias, quant=QuantParams(0.04, 0)))
    oracle.outputs(saved(graph), [[np.zeros((1, 2, 2, 2), np.int8)]])
    assert qlab.audit(graph).findings == ()


def test_a_per_channel_layer_is_not_told_to_go_per_channel():
    w = np.int8([[[[0]], [[0]]], [[[5]], [[9]]]])
    found = qlab.audit(qdq("Conv", (1, 2, 1, 1), {"w": w, "sw": f32([0.1, 0.2])}))
    assert [finding.kind for finding in found.findings] == ["dead-channel"]
    assert "per_channel" not in str(found)


def test_a_layer_that_runs_in_float_may_have_scales_along_its_inputs():
    stored = {"w": np.full((2, 2, 2, 2), 127, np.int8), "sw": f32([0.1, 0.2])}
    assert qlab.audit(qdq("ConvTranspose", (1, 2, 3, 3), stored)).findings == ()


def test_a_qdq_bias_near_the_limit_can_overflow():
    # -2,147,268,890 - 64 * 60 * 255 is below -2^31.
    weights = {"w": np.full((1, 64, 1, 1), -60, np.int8), "sw": f32(5e-9)}
    bias = {"b": np.int32([-2147268890]), "sb": f32(0.1) * f32(5e-9)}
    found = qlab.audit(qdq("Conv", (1, 64, 1, 1), weights | bias, "b"), "accumulator-overflow")
    assert found.findings[0].numbers["worst"] == -2147268890 - 64 * 60 * 255


def test_floats_that_were_left_on_purpose_are_no_island():
    graph = qlab.examples.load("digits-mixed")
    assert qlab.audit(graph, "float-island").findings
    marked = {name: replace(t, float_because="it holds sizes") for name, t in graph.tensors.items()}
    assert not qlab.audit(replace(graph, tensors=marked), "float-island").findings


def test_a_run_for_another_runtime_says_what_that_would_refuse():
    result = qlab.run(gelus(1), np.zeros((1, 4), f32), arithmetic="tflite-micro")
    assert "tflite-micro would refuse it" in result.caveats["gelu_0"]


def test_an_arithmetic_keeps_its_restrictions_when_it_is_pickled():
    micro = pickle.loads(pickle.dumps(qlab.current_registry().arithmetics["tflite-micro"]))
    assert qlab.audit(gelus(1), target=micro).at_least("error")
