"""Small models with one thing wrong, and a way to read what one rule finds in them."""

import numpy as np
import pytest

import qlab
from qlab import QuantParams

UNIT = QuantParams(1.0, 0)


def _found(graph, kind):
    findings = qlab.audit(graph, kind).findings
    return [each for finding in findings for each in (finding, *finding.similar)]


def _dense(
    weights,
    bias=None,
    *,
    types=("int8", "int8", "int32"),
    x=UNIT,
    w=UNIT,
    b=None,
    y=UNIT,
    activation="none",
):
    x_type, w_type, b_type = types
    builder = qlab.Builder()
    output = builder.op(
        "fully_connected",
        builder.input("x", x_type, (1, np.shape(weights)[1]), x),
        builder.constant(weights, dtype=w_type, quant=w, name="w"),
        None if bias is None else builder.constant(bias, dtype=b_type, quant=b, name="b"),
        quant=y,
        activation=activation,
        name="y",
    )
    return builder.build(output)


@pytest.fixture
def found():
    """Give all findings of one kind, with the grouping undone."""
    return _found


@pytest.fixture
def dense():
    """Make one dense layer. `types` are those of the input, the weights and the bias."""
    return _dense
