"""crushed-input, float-island and needless-requantize: faults in how nodes are joined."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams

BOXES, SCORES = QuantParams(640 / 255, -128), QuantParams(1 / 255, -128)
UNIT, HALF = QuantParams(1.0), QuantParams(0.5)


@pytest.mark.parametrize("requantized", [False, True])
def test_scores_beside_boxes_are_left_with_a_single_code(requantized):
    b = qlab.Builder()
    boxes, scores = b.input("boxes", "int8", (1,), BOXES), b.input("scores", "int8", (2,), SCORES)
    scores = b.op("quantize", scores, quant=BOXES) if requantized else scores
    graph = b.build(b.op("concat", boxes, scores, quant=BOXES))

    reals = {"boxes": np.float32([640]), "scores": np.float32([0.9, 0.1])}
    assert qlab.run(graph, reals).outputs[0].tolist() == [127, -128, -128]
    *refusals, finding = qlab.audit(graph).findings
    assert [each.kind for each in refusals] == ([] if requantized else ["runtime-refuses"])
    assert (finding.kind, finding.severity) == ("crushed-input", "warning")
    assert (finding.node.op, finding.numbers["input"], finding.numbers["codes"]) == ("concat", 1, 1)
    assert finding.message == (
        "Input 1 lies in [0, 1], so the output's step of 2.51 leaves it a single code."
    )


def test_a_float_concat_is_judged_by_the_quantize_behind_it(found):
    b = qlab.Builder()
    x = b.input("x", "float32", (2,))
    graph = b.build(b.op("quantize", b.op("concat", x, b.op("logistic", x)), quant=BOXES))
    assert [f.numbers["input"] for f in found(graph, "crushed-input")] == [1]


@pytest.mark.parametrize(
    ("op", "steps", "codes"),
    [("add", 14, [15]), ("add", 15, []), ("sub", 3, [4]), ("concat", 15, []), ("mul", 3, [])],
)
def test_an_input_needs_sixteen_codes(found, op, steps, codes):
    b = qlab.Builder()
    small = b.input("small", "uint8", (1,), QuantParams(steps / 255))
    graph = b.build(b.op(op, b.input("large", "uint8", (1,), UNIT), small, quant=UNIT))
    assert [f.numbers["codes"] for f in found(graph, "crushed-input")] == codes


@pytest.mark.parametrize(("code", "count"), [(4, 1), (6, 0), (0, 0)])
def test_a_constant_is_crushed_only_if_it_vanishes(found, code, count):
    b = qlab.Builder()
    offset = b.constant(np.int8([code]), quant=QuantParams(0.1))
    graph = b.build(b.op("add", b.input("x", "int8", (1,), UNIT), offset, quant=UNIT))
    assert len(found(graph, "crushed-input")) == count


def chain(*steps, start="int8"):
    """Each step is an op, or the parameters to quantize to."""
    b = qlab.Builder()
    x = b.input("x", start, (1, 4), UNIT if start == "int8" else None)
    for step in steps:
        if isinstance(step, QuantParams):
            x = b.op("quantize", x, quant=step)
        else:
            x = b.op(step, x, **({"output_types": ["float32"]} if step == "custom" else {}))
    return b.build(x)


def test_each_island_is_one_finding_and_the_largest_comes_first(found):
    graph = chain("dequantize", "custom", UNIT, "dequantize", "exp", "sin", UNIT)
    assert [(f.severity, f.numbers["nodes"]) for f in found(graph, "float-island")] == [
        ("warning", ("exp_4", "sin_5")),
        ("warning", ("custom_1",)),
    ]


def test_an_island_that_only_moves_values_is_for_information(found):
    graph = chain("dequantize", "identity", UNIT)
    assert [f.severity for f in found(graph, "float-island")] == ["info"]


def test_float_edges_are_no_islands(found):
    graph = chain("exp", UNIT, "abs", "dequantize", "sin", start="float32")
    assert found(graph, "float-island") == []


def test_dequantized_weights_start_no_island(found):
    b = qlab.Builder()
    weights = b.op("dequantize", b.constant(np.int8([[1]]), quant=UNIT))
    y = b.op("fully_connected", b.input("x", "float32", (1, 1)), weights)
    assert found(b.build(b.op("quantize", y, quant=UNIT)), "float-island") == []


@pytest.mark.parametrize(
    ("steps", "conversions_and_needed"),
    [
        ([UNIT], [(1, 0)]),
        ([HALF], []),
        (["dequantize", UNIT], [(2, 0)]),
        (["dequantize", HALF], [(2, 1)]),
        ([HALF, QuantParams(0.25)], [(2, 1)]),
        ([HALF, "dequantize"], []),
        (["dequantize", "exp", UNIT], []),
    ],
)
def test_conversions_that_could_be_saved(found, steps, conversions_and_needed):
    findings = found(chain(*steps), "needless-requantize")
    assert [tuple(f.numbers.values()) for f in findings] == conversions_and_needed


def test_a_change_of_type_and_codes_that_others_read_are_needed(found):
    b = qlab.Builder()
    between = b.op("quantize", b.input("x", "uint8", (1,), UNIT), to="int8", quant=UNIT)
    graph = b.build([between, b.op("quantize", between, quant=HALF)])
    assert found(graph, "needless-requantize") == []
