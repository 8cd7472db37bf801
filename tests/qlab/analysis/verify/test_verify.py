import json
from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab import Decision, Patch, QuantParams


@qlab.rule("careless-move", guarantee="equal-over-reals", ops=["relu"])
def careless_move(graph, node):
    mul = graph.producer(node.inputs[0])
    if mul is None or mul.op != "mul":
        return None
    b = qlab.PatchBuilder(graph)
    return Decision(
        node, "move", [], b.replace(node, b.op("mul", b.op("relu", mul.inputs[0]), mul.inputs[1]))
    )


def drop_activations(graph, node):
    if node.attrs.get("activation", "none") == "none":
        return None
    return Decision(node, "drop", [], Patch([node.with_attrs(activation="none")]))


@pytest.mark.parametrize("scale", [0.5, -0.5])
def test_a_negative_scale_moved_past_a_relu_is_caught(scale):
    b = qlab.Builder()
    x = b.op("cast", b.input("q", "int8", (1, 3)), to="float32")
    outcome = qlab.verify(
        qlab.transform(
            b.build(b.op("relu", b.op("mul", x, b.constant([1.0, scale, 2.0])))), careless_move
        )
    )
    assert outcome.passed == (scale > 0)
    if scale < 0:
        case = outcome.counterexample
        (first, code, last) = case.inputs["q"][0].tolist()
        assert (case.step, case.index, first, last) == (0, (0, 1), 0, 0)
        assert (case.before, case.after) == (max(scale * code, 0), scale * max(code, 0))
        assert json.loads(json.dumps(outcome.to_dict()))["counterexample"]["step"] == 0


def test_every_code_is_tried():
    b, params = qlab.Builder(), QuantParams(0.1, -127)  # the relu clamps one code only
    y = b.op(
        "add",
        b.input("q", "int8", (1,), params),
        b.constant(np.int8(0), quant=QuantParams(0.1)),
        activation="relu",
        quant=params,
    )
    outcome = qlab.verify(
        qlab.transform(b.build(y), qlab.Pass("drop", drop_activations, "bit-exact"))
    )
    assert outcome.counterexample.inputs["q"].tolist() == [-128]
    assert "Step 0 (drop at add_0) is not bit-exact. With q = [-128]" in str(outcome)


@pytest.mark.parametrize("guarantee", ["bit-exact", "equal-over-reals", "lossy"])
def test_the_step_that_drops_a_real_clamp_is_named(guarantee):
    trace = qlab.transform(
        qlab.examples.load("digits-int8"), qlab.Pass("drop", drop_activations, guarantee)
    )
    outcome = qlab.verify(trace, qlab.examples.samples().x[:8])
    if guarantee == "lossy":
        assert outcome.passed
        assert np.flatnonzero(list(outcome.changes.values())).tolist() == [3, 4]
    else:
        assert outcome.counterexample.decision.node.name == "conv2d_6"


def chain(op, length):
    b = qlab.Builder()
    y = b.input("x", "float32", (1,))
    for _ in range(length):
        y = b.op(op, y)
    return b.build(y)


def changing_outputs(**changes):
    def rule(graph, node):
        old = graph.tensors[node.outputs[0]]
        new = replace(old, **changes)
        return None if new == old else Decision(node, "change", [], Patch(tensors=[new]))

    return qlab.Pass("change", rule, "bit-exact")


def test_each_graph_runs_once_and_a_mere_note_costs_no_run():
    calls = []

    @qlab.op("counted", attrs={"seen": qlab.Attr(False)})
    def counted(site, x):
        return qlab.Plan(lambda x: calls.append(1) or x)

    def mark(graph, node):
        patch = Patch([node.with_attrs(seen=True)])
        return None if node.attrs.get("seen") else Decision(node, "mark", [], patch)

    with qlab.register(counted):
        passes = qlab.Pass("mark", mark, "bit-exact"), changing_outputs(float_because="a note")
        outcome = qlab.verify(qlab.transform(chain("counted", 3), *passes), np.float32([1]))
    assert list(outcome.changes.values()) == [0] * 6
    assert len(calls) == 4 * 3  # the first graph and three new ones, of three nodes each


def test_a_patch_that_changes_only_a_scale_is_run():
    b = qlab.Builder()
    graph = b.build(b.op("quantize", b.input("x", "float32", (1,)), quant=QuantParams(0.25)))
    trace = qlab.transform(graph, changing_outputs(quant=QuantParams(1.0)))
    case = qlab.verify(trace, np.float32([1.25])).counterexample
    assert (case.before, case.after) == (1.25, 1)


def test_each_step_is_measured_against_the_one_before():
    def halve(graph, node):
        if node.op != "abs":
            return None
        b = qlab.PatchBuilder(graph)
        return Decision(
            node, "halve", [], b.replace(node, b.op("div", *node.inputs, b.constant(2.0)))
        )

    trace = qlab.transform(chain("abs", 3), qlab.Pass("halve", halve, "lossy"))
    assert list(qlab.verify(trace, np.float32([8, 16])).changes.values()) == [8, 4, 2]
