from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import QuantParams
from support import oracle
from support.tflite_files import ACTIVATIONS, OneOp, fed, options, result, stored

PASS = "remove-trivial-activation"
TESTS = ["integer", "real"]


def fused(activation, params, dtype="int8"):
    """x + 0 with a fused activation. x runs in steps of 0.1, with 0 on the middle code."""
    b = qlab.Builder()
    x_params = None if dtype == "float32" else QuantParams(0.1, 128 * (dtype == "uint8"))
    zero = b.constant([x_params.zero_point if x_params else 0], dtype=dtype, quant=x_params)
    x = b.input("x", dtype, (None,), x_params)
    return b.build(b.op("add", x, zero, activation=activation, quant=params))


def decide(graph, **options):
    (decision,) = qlab.transform(graph, PASS, **options).decisions
    return decision


@pytest.mark.parametrize("test", TESTS)
def test_a_relu_at_the_lowest_code_goes(test):
    graph = fused("relu", QuantParams(0.1, -128))
    trace = qlab.transform(graph, PASS, test=test)
    assert trace.graph.nodes[0].attrs["activation"] == "none"
    assert graph.nodes[0].attrs["activation"] == "relu"
    assert "remove the fused relu? Yes, because the" in str(trace.decisions[0])
    for each in (graph, trace.graph):
        assert qlab.run(each, [-1.0, 0, 1]).outputs[0].tolist() == [-128, -128, -118]


@pytest.mark.parametrize("test", TESTS)
def test_a_relu_under_symmetric_quantization_stays(test):
    graph = fused("relu", QuantParams(0.1, 0))
    trace = qlab.transform(graph, PASS, test=test)
    assert not trace.decisions[0].applied
    assert trace.graph == graph
    assert qlab.run(graph, [-1.0, 0, 1]).outputs[0].tolist() == [0, 0, 10]
    without = fused("none", QuantParams(0.1, 0))
    assert qlab.run(without, [-1.0, 0, 1]).outputs[0].tolist() == [-10, 0, 10]


def test_a_node_without_a_fused_activation_is_not_looked_at():
    b = qlab.Builder()
    standalone = b.build(b.op("relu", b.input("x", "int8", (1,), QuantParams(0.1, -128))))
    for graph in (fused("none", QuantParams(0.1, -128)), standalone):
        assert qlab.transform(graph, PASS).decisions == ()


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (fused("relu", None), "quantization is missing"),
        (fused("relu", QuantParams(1.0), "float32"), "type is float32 but must be an integer"),
        (fused("relu", QuantParams(0.0, -128)), "the scale 0 is not a positive"),
        (fused("tanh", QuantParams(0.1, -128)), "is tanh but must be a clamp"),
    ],
)
def test_declines_without_usable_codes(graph, reason, test):
    decision = decide(graph, test=test)
    assert not decision.applied
    assert reason in str(decision)


@pytest.mark.parametrize(
    ("params", "values", "passed"),
    [
        (QuantParams(0.5, 10), [-5, 122.5], [False, False]),
        (QuantParams(0.5, 0), [0, 127.5], [True, False]),
        (QuantParams(1 / 64, 64), [-1, 191 / 64], [False, True]),
        (QuantParams(1 / 64, 0), [0, 255 / 64], [True, True]),
    ],
)
def test_the_real_test_reports_both_bounds(params, values, passed):
    decision = decide(fused("relu6", params, "uint8"), test="real")
    assert [check.value for check in decision.checks] == values
    assert [check.passed for check in decision.checks] == passed
    assert decision.applied == all(passed)
    assert all(f"is {check.value:g} but" in str(decision) for check in decision.failed)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(
    ("activation", "dtype", "params", "goes"),
    [
        ("relu6", "int8", QuantParams(0.02, -128), True),
        ("relu6", "int8", QuantParams(0.03, -128), False),
        ("relu_n1_to_1", "int8", QuantParams(1 / 128, 0), True),
        ("relu_n1_to_1", "int8", QuantParams(1 / 127, 0), False),  # code -128 is below -1
        ("relu_n1_to_1", "uint8", QuantParams(1 / 128, 126), False),
        ("relu_n1_to_1", "int16", QuantParams(1 / 32768, 0), True),
        ("relu", "int16", QuantParams(0.001, 0), False),
        ("relu", "int16", QuantParams(0.001, -32768), True),
    ],
)
def test_types_and_activations(activation, dtype, params, goes, test):
    assert decide(fused(activation, params, dtype), test=test).applied == goes


def test_the_float32_scale_of_a_file_fails_the_real_test_only():
    exact, rounded = (
        fused("relu6", QuantParams(s), "uint8") for s in (6 / 255, np.float32(6 / 255))
    )
    assert decide(exact, test="real").applied
    assert "is 6.0000001 but must be at most 6" in str(decide(rounded, test="real"))
    assert decide(rounded).applied  # the integer test is the default


def test_the_integer_test_passes_exactly_when_litert_gives_the_same_codes():
    x, zero = fed(np.arange(256, dtype=np.uint8), 0.05, 20), stored(np.uint8([0]), 0.05, 0)
    verdicts = []
    for scale in np.float32(np.linspace(6 / 255.2, 6 / 254.2, 41)):
        table = options("Add", fusedActivationFunction=ACTIVATIONS["relu6"])
        case = OneOp("ADD", [x, zero], [result("uint8", scale, 0)], table)
        kept, dropped = (
            oracle.outputs(each.file(), [case.feed])[0][0]
            for each in (case, replace(case, options=options("Add")))
        )
        verdicts.append(decide(case.graph()).applied)
        assert verdicts[-1] == np.array_equal(kept, dropped)
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize(
    ("params", "clamp", "goes"),
    [
        (QuantParams(6 / 255, -128), [-128, 127], True),
        (QuantParams(0.1, -128), [-128, -68], False),
        (QuantParams(0.04, 0), [0, 127], False),  # 6 would be the code 150
    ],
)
def test_the_examples_in_the_docstring(params, clamp, goes):
    decision = decide(fused("relu6", params, "int8"))
    assert [check.value for check in decision.checks] == clamp
    assert decision.applied == goes


@pytest.mark.parametrize(
    ("arithmetic", "top"), [("litert-reference", 32767), ("onnxruntime", 32766)]
)
def test_a_bound_midway_between_two_codes_is_rounded_as_the_runtime_does(arithmetic, top):
    # The code of 6 is 32766.5, which LiteRT rounds away from real zero and ONNX Runtime to even.
    scale = np.float32(6 / 65534.5)
    assert np.float32(6) / scale == 65534.5
    b = qlab.Builder()
    x = b.input("x", "int16", (1,), qlab.QuantParams(2**-10))
    graph = b.build(b.op("mul", x, x, activation="relu6", quant=qlab.QuantParams(scale, -32768)))
    trace = qlab.transform(replace(graph, arithmetic=arithmetic), "remove-trivial-activation")
    assert bool(trace.applied) == (top == 32767)
    assert qlab.run(trace.graph, np.int16([9000])).outputs[0].tolist() == [top]
