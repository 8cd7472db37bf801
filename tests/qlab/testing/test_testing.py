"""`qlab.testing` finds the faults that it is meant to find."""

from dataclasses import replace

import numpy as np
import pytest

import qlab
from qlab.testing import check_format, check_kernel, check_pass


def square_with(change):
    @qlab.op("square")
    def square(site, x):
        return change(qlab.plan_over_reals(site, np.square, x), site, x)

    return square


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda plan, site, x: qlab.plan_over_reals(site, np.abs, x),
            r"With x0 = \[+-?[\d.]+\]+, square_0 gives",
        ),
        (
            lambda plan, site, x: qlab.plan_over_reals(
                replace(site, rounding=qlab.Rounding(mode="floor")), np.square, x
            ),
            "The reference gives",
        ),
        (
            lambda plan, *_: replace(plan, unclamped=plan.unclamped and (lambda _, x: x)),
            "other codes from `run`",
        ),
        (
            lambda plan, site, x: replace(
                plan,
                batch_inputs=(0,),
                run=lambda a: plan.run(a if a.shape == x.shape else a[::-1]),
            ),
            "batch_inputs",
        ),
        (lambda *_: qlab.Plan(lambda x: x[..., None]), "where .* is due"),
    ],
)
def test_a_faulty_kernel(change, message):
    with qlab.register(square_with(change)), pytest.raises(AssertionError, match=message) as caught:
        check_kernel("square", np.square)
    assert "= square(x0)" in str(caught.value)


def relus(draw):
    return draw.build(
        draw.op("relu", draw.op(draw.pick("relu", "neg"), draw.tensor("float32", draw.shape())))
    )


def rule_that(make):
    def rule(graph, node):
        b = qlab.PatchBuilder(graph)
        return make and qlab.Decision(
            node, "change it", [], b.replace(node, b.op(make, node.inputs[0]))
        )

    return qlab.Pass("mine", rule, "bit-exact", ("relu",))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        ("identity", r"is not bit-exact. With x0 = \[-?[\d.]+\]"),
        ("relu", "did not settle"),
        (None, "changed none"),
    ],
)
def test_a_faulty_pass(make, message):
    with pytest.raises(AssertionError, match=message):
        check_pass(rule_that(make), relus)


def test_a_format_that_loses_an_attribute():
    def leaky(draw):
        return draw.build(draw.op("leaky_relu", draw.tensor("float32", draw.shape()), alpha=0.5))

    tflite = qlab.current_registry().formats["tflite"]

    def write(graph, ops):
        return tflite.write(
            replace(graph, nodes=[n.with_attrs(alpha=0.25) for n in graph.nodes]), ops
        )

    with (
        qlab.register(replace(tflite, write=write)),
        pytest.raises(AssertionError, match="After one trip"),
    ):
        check_format(".tflite", leaky)
