"""`check_gradient` passes a right gradient, and finds each usual slip."""

import pytest

import qlab
from qlab.testing import check_gradient


def test_the_built_in_one_passes_and_has_a_source():
    check_gradient("mul", trials=5)
    assert "return dy * b, dy * a" in qlab.source("mul", gradient=True).code
    assert "def conv2d(dy" in qlab.source("conv2d", gradient=True).code


@pytest.mark.parametrize(
    ("slip", "words"),
    [
        (lambda dy, a, b: (dy * a, dy * b), "a nudge shows a slope of"),
        (lambda dy, a, b: (1.02 * dy * b, dy * a), "a nudge shows a slope of"),
        (lambda dy, a, b: (dy * b * float("nan"), dy * a), "given as nan"),
        (lambda dy, a, b: dy * b, "gave None for 'x1'"),
        (lambda dy, a, b: (dy * b, dy * a, dy), "3 gradients for 2 inputs"),
        (lambda dy, a, b: (dy * b, (dy * a).sum()), "gave the shape"),
        (lambda dy, a: dy, "raised TypeError"),
    ],
)
def test_a_slip_is_found(slip, words):
    with qlab.register(qlab.Gradient("mul", slip)), pytest.raises(AssertionError, match=words):
        check_gradient("mul", trials=5)


def test_an_op_with_no_gradient_or_no_float_output_does_not_pass():
    with pytest.raises(AssertionError, match="no gradient for the op 'floor'"):
        check_gradient("floor")
    with pytest.raises(qlab.Error, match="nothing could be checked"):
        check_gradient("less", trials=2)
    with pytest.raises(qlab.Error, match="no gradient for the op 'floor'"):
        qlab.source("floor", gradient=True)
