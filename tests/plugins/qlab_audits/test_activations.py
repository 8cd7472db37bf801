"""trivial-activation and wasted-codes."""

import pytest

import qlab
from qlab import QuantParams


@pytest.mark.parametrize(
    ("activation", "scale", "zero_point", "is_trivial"),
    [
        ("relu", 0.1, -128, True),
        ("relu", 0.1, -127, False),
        ("relu6", 6.01 / 255, -128, True),  # 6 is 254.58 steps, which round to 255
        ("relu6", 6.02 / 255, -128, False),  # 254.15 steps
    ],
)
def test_an_activation_is_trivial_or_wastes_codes(
    found, dense, activation, scale, zero_point, is_trivial
):
    graph = dense([[1]], y=QuantParams(scale, zero_point), activation=activation)
    trivial, wasteful = found(graph, "trivial-activation"), found(graph, "wasted-codes")
    assert [dict(f.numbers) for f in trivial] == [{"low": -128, "high": 127}] * is_trivial
    assert [f.numbers["wasted"] for f in wasteful] == [1] * (not is_trivial)


def test_a_layer_without_an_activation_is_neither(dense):
    assert qlab.audit(dense([[1]])).findings == ()


@pytest.mark.parametrize(("scale", "count"), [(0.1, 1), (0.2, 0)])
def test_a_relu_node_is_trivial_only_if_it_does_not_rescale(found, scale, count):
    b = qlab.Builder()
    x = b.input("x", "int8", (1, 4), QuantParams(0.1, -128))
    graph = b.build(b.op("relu", x, quant=QuantParams(scale, -128)))
    assert len(found(graph, "trivial-activation")) == count


@pytest.mark.parametrize(
    ("types", "activation", "zero_point", "clamp", "wasted", "severity"),
    [
        (("int8", "int8", "int32"), "relu6", 0, (0, 60), 195, "warning"),
        (("int8", "int8", "int32"), "relu", 1, (1, 127), 129, "warning"),
        (("int8", "int8", "int32"), "relu", 0, (0, 127), 128, "info"),
        (("int16", "int8", "int64"), "relu", 1, (1, 32767), 32769, "info"),
    ],
)
def test_waste_is_a_warning_beyond_one_bit(
    found, dense, types, activation, zero_point, clamp, wasted, severity
):
    graph = dense([[1]], types=types, y=QuantParams(0.1, zero_point), activation=activation)
    (finding,) = found(graph, "wasted-codes")
    assert (finding.numbers["low"], finding.numbers["high"]) == clamp
    assert (finding.numbers["wasted"], finding.severity) == (wasted, severity)


def test_the_worst_of_many_stands_for_the_others():
    b = qlab.Builder()
    x = b.input("x", "int8", None, QuantParams(1.0))  # no shape, and so no plan
    outputs = [b.op("relu6", x, quant=QuantParams(scale)) for scale in (0.1, 0.2, 1.0, 0.5)]
    (finding,) = qlab.audit(b.build(outputs)).findings
    assert [f.numbers["high"] for f in (finding, *finding.similar)] == [6, 12, 30, 60]
    assert finding.message == "Its relu6 clamps to [0, 6], so 249 of 256 codes can never appear."
