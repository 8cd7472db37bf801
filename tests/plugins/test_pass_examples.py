"""Every built-in pass has an example, which does what its docstring says."""

import itertools

import numpy as np
import pytest

import qlab
from qlab.analysis.pass_effect import pass_effect

PASSES = {name: p for name, p in qlab.Registry().passes.items() if isinstance(p, qlab.Pass)}


def effect(name, **values):
    return pass_effect(PASSES[name], *PASSES[name].example.at(**values))


def outcome(name, **values):
    graph, options = PASSES[name].example.at(**values)
    return qlab.transform(graph, name, **options).decisions[0].outcome


def ops_after(name, **values):
    return [node.op for node in effect(name, **values).trace.graph.order]


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_has_an_example_that_shows_both_outcomes(name):
    example = PASSES[name].example
    assert example, f"Give {name} an example, in the examples.py of its folder."
    assert example.build.__doc__
    assert 1 <= len(example.controls) <= 2
    assert all(control.help for control in example.controls.values())

    start = effect(name)
    assert start.decision.applied
    assert start.trace.graph != start.trace.original
    assert start.outputs is not None
    can_decline = any(decision.checks for decision in start.trace.decisions)
    assert bool(example.declines) == can_decline
    if can_decline:
        refusal = effect(name, **example.declines)
        assert (refusal.decision.outcome, refusal.trace.applied) == ("declined", ())


@pytest.mark.parametrize("name", PASSES)
def test_at_the_controls_ends_the_output_moves_no_more_than_is_guaranteed(name):
    each = PASSES[name]
    ends = [
        control.choices if isinstance(control, qlab.Menu) else (control.low, control.high)
        for control in each.example.controls.values()
    ]
    for values in [each.example.applies.values(), *itertools.product(*ends)]:
        found = effect(name, **dict(zip(each.example.controls, values, strict=True)))
        assert found.decision
        if not found.trace.applied:
            assert found.largest_change in (0, None)
        elif each.guarantee == "bit-exact":
            assert found.largest_change == 0
        elif each.guarantee == "equal-over-reals":
            y = found.trace.graph.tensors["y"]
            one_code = float(y.quant.scale) if y.is_quantized else 0
            assert found.largest_change <= one_code + 1e-6 * np.abs(found.outputs[0]).max()
        else:
            assert np.isfinite(found.largest_change)


# The last value at which the pass applies, and the first at which it declines.
BOUNDARIES = [
    ("fold-constants", "index", 3, 4),  # of four entries
    ("fuse-activations", "y_scale", 0.05, 0.0501),
    ("fuse-activations", "y_scale", 0.05, 0.0499),
    ("keep-exact-values", "smallest", 0.31, 0.32),  # 10 * 4 / 127 = 0.315
    ("take-fake-quant-ranges", "bits", 8, 7),
    ("take-fake-quant-ranges", "bits", 8, 9),
    ("remove-trivial-activation", "scale", 0.02357, 0.02358),  # 6 / 254.5 = 0.023576
    ("remove-trivial-activation", "zero_point", -128, -127),
    ("remove-trivial-clamp", "high", 127, 126),
    ("remove-trivial-clamp", "low", -128, -127),
    ("make-edges-integer", "other_uses", 0, 1),
    ("quantize-constants", "scale", 1e-6, 0),
    ("move-conversions-past-reshapes", "scales", 1, 2),
    ("fold-quantized-nodes", "y_scale", 0.00841, 0.00839),  # 0.0042 / 0.5
    ("fold-quantized-nodes", "activation", "relu6", "leaky_relu"),
    ("cancel-round-trips", "scale", 0.05, 0.0501),
    ("cancel-round-trips", "zero_point", 0, -1),
    ("expand-dequantize", "scale", 1e-6, 0),
    ("move-dequantization-after-relu", "scale", 0, -1e-6),
    ("move-dequantization-after-pool", "scale", 0, -1e-6),
    ("move-dequantization-after-reshape", "scale_1", 0.5, 0.501),
    ("move-dequantization-after-clamp", "scale", 1e-6, 0),
    ("move-dequantization-after-add", "b_scale", -1e-6, 0),
    ("move-dequantization-after-add", "b_scale", 1e-6, 0),
    ("move-dequantization-after-layer", "scale_1", 0.5, 0.499),
    ("move-dequantization-after-layer", "zero_point", 1, 1.25),
    ("equalize-layers", "spread", 1.11, 1.1),  # 1.05² = 1.1025
    ("equalize-layers", "activation", "leaky_relu", "relu6"),
    ("change-weight-bits", "bits", 8, 9),
    ("change-weight-bits", "bits", 2, 1),
]


@pytest.mark.parametrize(("name", "control", "inside", "outside"), BOUNDARIES)
def test_the_decision_flips_at_the_boundary(name, control, inside, outside):
    found = [outcome(name, **{control: value}) for value in (inside, outside)]
    assert found == ["applied", "declined"]


@pytest.mark.parametrize(
    ("name", "values", "ops"),
    [
        ("matmul-to-dense", {"axes": 3}, "reshape fully_connected reshape"),
        ("remove-unused-nodes", {"length": 3}, "relu6"),
        ("remove-unused-nodes", {"length": 2, "last_op": "custom"}, "custom neg relu6"),
        ("expand-dequantize", {"zero_point": 3}, "cast sub mul"),
    ],
)
def test_the_graph_has_the_nodes_that_the_hint_names(name, values, ops):
    assert sorted(ops_after(name, **values)) == sorted(ops.split())


def test_what_moves_past_a_relu_or_a_pool():
    assert ops_after("move-dequantization-after-relu") == ["relu", "cast", "mul"]
    assert ops_after("move-dequantization-after-relu", zero_point=3)[2:] == ["relu", "mul"]
    assert outcome("move-dequantization-after-pool", scale=-1, op="average_pool2d") == "applied"


def test_types_flow_or_wait():
    after = effect("propagate-data-types", x_type="int8").after
    assert [row.tensor.type_name for row in after.values()] == ["int8", "int8", "bool"]
    for values, first in (({"x_type": "unknown"}, "waiting"), ({"first_op": "custom"}, "declined")):
        decisions = effect("propagate-data-types", **values).trace.decisions
        assert [decision.outcome for decision in decisions] == [first, "waiting"]


@pytest.mark.parametrize(
    ("name", "values", "tensor", "field", "span"),
    [
        ("fold-constants", {"index": 1}, "factor", "values", (0.5, 0.5)),
        ("fold-batch-norm", {"factor": 2}, 1, "values", (-1.62, 2)),
        ("take-fake-quant-ranges", {"high": 3}, "x", "representable", (0, 3)),
        ("observe-ranges", {"outlier": 9}, "x", "representable", (-2, 9)),
        ("observe-ranges", {"calibrator": "percentile"}, "y", "representable", (0, 2)),
        ("fill-ranges", {"b_high": 5}, "b", "representable", (-1, 6)),
        ("fill-ranges", {"b_high": 7}, "a", "representable", (-1, 7)),
        ("set-ranges", {"high": 9}, "y", "representable", (0, 9)),
        ("choose-parameters", {"low": 2}, "x", "representable", (0, 6)),
        ("choose-weight-parameters", {"bits": 3}, 1, "representable", (-4 / 3, 1)),
        ("quantize-constants", {"scale": 0.007}, "codes", "values", (-0.812, 0.889)),
        ("make-edges-integer", {"scale": 0.1}, "x", "representable", (-12.8, 12.7)),
        ("move-dequantization-after-relu", {}, 1, "reachable", (0, 127)),
        (
            "move-dequantization-after-clamp",
            {"scale": 0.2, "zero_point": 5},
            2,
            "bounds",
            (-45, 155),
        ),
        ("move-dequantization-after-add", {"b_scale": 0.1}, -3, "values", (-25.6, 25.4)),
        ("change-range", {"high": 9}, "y", "representable", (0, 9)),
        ("change-range", {"high": 9}, "active", "reachable", (0, 6)),
        ("change-weight-bits", {"bits": 2}, 1, "values", (-1, 1)),
    ],
)
def test_a_range_after_the_pass_is_as_the_hint_says(name, values, tensor, field, span):
    after = effect(name, **values).after
    row = after[tensor] if isinstance(tensor, str) else list(after.values())[tensor]
    assert getattr(row, field) == pytest.approx(span, abs=0.002)


def test_the_change_is_as_the_hint_says():
    def change(name, **values):
        return effect(name, **values).largest_change

    assert change("take-fake-quant-ranges") == 8  # -8 is no longer clipped to 0
    assert change("quantize-weights", bits=8) < change("quantize-weights", bits=4) / 10
    assert change("quantize-nodes") <= 8 / 255  # half a code of y, and twice half a code of x
    assert change("quantize-nodes", y_high=3) == pytest.approx(1, abs=6 / 255)
    assert change("change-range", high=4) == pytest.approx(2)
    assert change("change-weight-bits", bits=8) == 0


def test_gptq_loses_only_to_luck_on_one_sample():
    assert outcome("fit-layers", weight=-4.8, samples=6) == "applied"
    (check,) = effect("fit-layers", weight=-4.8, samples=1).decision.checks
    assert check.bound == pytest.approx(0, abs=1e-5)
    assert not check.passed
