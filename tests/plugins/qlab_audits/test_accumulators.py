"""The rules about a layer's sum: its bias, its width, its pairs and its multiplier."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams

INT32_MAX = 2**31 - 1
MIXED = ("uint8", "int8", "int32")


@pytest.mark.parametrize(
    ("code", "trips"),
    [(INT32_MAX, True), (-(2**31), True), (2**31 - 128, True), (2**31 - 129, False)],
)
def test_a_bias_at_the_limit_is_saturated(found, dense, code, trips):
    # A bias of 3 on the scale 0.5 * 1e-9 needs the code 6e9.
    graph = dense([[1], [1]], [0, code], x=QuantParams(0.5), w=QuantParams(1e-9))
    numbers = {"saturated": 1, "channels": 2, "channel": 1, "bias": code}
    findings = found(graph, "bias-saturation")
    assert [(f.severity, f.numbers) for f in findings] == [("error", numbers)] * trips


def test_a_rare_saturated_bias_is_a_warning(found, dense):
    graph = dense([[1]] * 11, [INT32_MAX] + [0] * 10)
    assert [f.severity for f in found(graph, "bias-saturation")] == ["warning"]


@pytest.mark.parametrize(
    ("dtype", "code", "count"), [("int32", INT32_MAX, 1), ("int64", INT32_MAX, 0), ("int8", 127, 0)]
)
def test_a_bias_behind_a_dequantize_is_judged_by_its_type(found, dtype, code, count):
    b = qlab.Builder()
    bias = b.op("dequantize", b.constant([code], dtype=dtype, quant=QuantParams(5e-10)))
    y = b.op("fully_connected", b.input("x", "float32", (1, 1)), b.constant([[1.0]]), bias)
    assert len(found(b.build(y), "bias-saturation")) == count


@pytest.mark.parametrize(
    ("bias", "params", "y_scale", "expected"),
    [
        (100, QuantParams(0.25), 1, [("error", 12.5)]),  # means 25, and is added as 12.5
        (100, QuantParams(0.125, 8), 1, [("error", 1)]),
        (1, QuantParams(0.25), 1, [("error", 0.125)]),  # LiteRT refuses: 0.125 > 0.02 * 1
        (1, QuantParams(0.25), 8, [("warning", 1 / 64)]),
        (100, QuantParams(0.1251), 1, []),
        (100, None, 1, []),
    ],
)
def test_a_bias_must_have_the_scale_of_the_sum(found, dense, bias, params, y_scale, expected):
    x, w, y = QuantParams(0.5), QuantParams(0.25), QuantParams(y_scale)
    findings = found(dense([[1]], [bias], x=x, w=w, b=params, y=y), "bias-scale")
    assert [(f.severity, f.numbers["shift"]) for f in findings] == expected


def test_the_channel_with_the_wrong_bias_scale_is_named(found, dense):
    graph = dense([[1], [1]], [50, 4], w=QuantParams([1, 2], axis=0), b=QuantParams(1.0))
    (finding,) = found(graph, "bias-scale")
    assert finding.numbers == {
        "channel": 1,
        "declared": 1,
        "expected": 2,
        "zero_point": 0,
        "shift": 4,
    }


# With z = -28 the input's steps run from -100 to 155. The weights [100, -10] then sum to at most
# 15,500 + 1,000, and to at least -10,000 - 1,550.
@pytest.mark.parametrize(
    ("bias", "worst"),
    [
        (INT32_MAX - 16_500, []),
        (INT32_MAX - 16_499, [2**31]),
        (-(2**31) + 11_550, []),
        (-(2**31) + 11_549, [-(2**31) - 1]),
    ],
)
def test_the_worst_case_counts_signs_zero_point_and_bias(found, dense, bias, worst):
    graph = dense([[100, -10]], [bias], x=QuantParams(1.0, -28))
    assert [f.numbers["worst"] for f in found(graph, "accumulator-overflow")] == worst


@pytest.mark.parametrize(
    ("terms", "bias_type", "worst"),
    [(517, "int32", [-2_151_514_112]), (516, "int32", []), (517, "int64", [])],
)
def test_int16_inputs_overflow_only_an_int32_accumulator(found, dense, terms, bias_type, worst):
    graph = dense([[127] * terms], [0], types=("int16", "int8", bias_type))  # -32768 * 127 each
    assert [f.numbers["worst"] for f in found(graph, "accumulator-overflow")] == worst


@pytest.mark.parametrize(("zero_point", "worst"), [(None, [2_147_515_650]), (128, [])])
def test_raw_products_overflow_by_their_zero_point_input(found, zero_point, worst):
    terms, b = 33_026, qlab.Builder()  # times 255 * 255
    zero = zero_point and b.constant(np.uint8(zero_point))
    weights = b.constant(np.full((terms, 1), 255, np.uint8))
    graph = b.build(b.op("matmul_integer", b.input("x", "uint8", (1, terms)), weights, zero))
    assert [f.numbers["worst"] for f in found(graph, "accumulator-overflow")] == worst


def test_qlab_sums_a_pair_exactly_and_warns_that_x86_may_not(found, dense):
    graph = dense([[127, 127]], types=MIXED, y=QuantParams(254.0))
    codes = np.uint8([[255, 255]])
    assert qlab.explain(graph, codes, node=0, index=(0, 0)).accumulator == 64770
    assert qlab.run(graph, codes).outputs[0].tolist() == [[255]]  # 64770 / 254
    (finding,) = qlab.audit(graph).findings
    assert (finding.kind, finding.severity) == ("pair-saturation", "warning")
    assert finding.numbers == {"at_risk": 1, "pairs": 1, "worst": 64770, "limit": 32767}


def test_a_product_of_raw_codes_has_the_same_risk(found):
    b = qlab.Builder()
    weights = b.constant(np.int8([[127], [127]]))
    graph = b.build(b.op("matmul_integer", b.input("x", "uint8", (1, 2)), weights))
    assert qlab.run(graph, np.uint8([[255, 255]])).outputs[0].tolist() == [[64770]]
    assert [f.numbers["worst"] for f in found(graph, "pair-saturation")] == [64770]


@pytest.mark.parametrize(
    ("weights", "types", "worst"),
    [
        ([64, 65], MIXED, [32895]),
        ([64, 64], MIXED, []),  # 32640
        ([-64, -65], MIXED, [-32895]),
        ([127, -128], MIXED, []),
        ([0, 127, 127, 0, 127], MIXED, []),  # neighbours, but in different pairs
        ([127, 127], ("int8", "int8", "int32"), []),
        ([127, 127], ("uint8", "uint8", "int32"), []),
    ],
)
def test_only_some_pairs_saturate(found, dense, weights, types, worst):
    findings = found(dense([weights], types=types), "pair-saturation")
    assert [f.numbers["worst"] for f in findings] == worst


@pytest.mark.parametrize(
    ("op", "weights", "count"),
    [
        ("conv2d", [[[[127, 0]], [[127, 0]]]], 1),  # two input channels of one cell
        ("conv2d", [[[[127, 127]], [[0, 0]]]], 0),  # two cells of one input channel
        ("depthwise_conv2d", [[[[127, 127]]], [[[127, 127]]]], 0),
    ],
)
def test_a_convolution_pairs_its_input_channels(found, op, weights, count):
    b, unit = qlab.Builder(), QuantParams(1.0)
    x, weights = b.input("x", "uint8", (1, 2, 1, 2), unit), b.constant(np.int8(weights), quant=unit)
    graph = b.build(b.op(op, x, weights, layout="NCHW", quant=unit))
    assert len(found(graph, "pair-saturation")) == count


@pytest.mark.parametrize(
    ("multiplier", "weight", "severities"),
    [
        (2.0**-33, 1, ["warning"]),
        (2.0**-33, 0, ["info"]),
        (2.0**-32, 1, []),
        (255.0, 1, []),
        (256.0, 1, ["warning"]),
    ],
)
def test_a_multiplier_is_extreme_at_either_end(found, dense, multiplier, weight, severities):
    graph = dense([[1], [weight]], w=QuantParams([1, multiplier], axis=0))
    findings = [(f.severity, f.numbers["multiplier"]) for f in found(graph, "extreme-multiplier")]
    assert findings == [(severity, multiplier) for severity in severities]


@pytest.mark.parametrize(("y_scale", "severities"), [(2.0**-19, ["error"]), (2.0**-18, [])])
def test_an_add_may_not_shift_left(found, y_scale, severities):
    b = qlab.Builder()
    x = b.input("x", "int8", (1,), QuantParams(1.0))
    graph = b.build(b.op("add", x, x, quant=QuantParams(y_scale)))  # 2 / (2**20 * y_scale)
    assert [f.severity for f in found(graph, "extreme-multiplier")] == severities


def test_widening_to_int16_is_no_extreme(found):
    b = qlab.Builder()
    x = b.input("x", "int8", (1,), QuantParams(1.0))
    graph = b.build(b.op("quantize", x, to="int16", quant=QuantParams(1 / 256)))
    assert found(graph, "extreme-multiplier") == []
