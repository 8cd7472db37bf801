"""Models with one fault each, for lesson 12. This file gives the answers away."""

from dataclasses import replace
from typing import Any

from qlab import examples
from qlab.graph import Graph
from qlab.rewrite import transform
from qlab.support.errors import Error, check_numbers

_RANGE_PASS, _BITS_PASS = "change-range", "change-weight-bits"
# For each model: the pass that makes the fault, the node that gets it, and the pass's options.
_FAULTS: dict[int, tuple[str, str, dict[str, Any]]] = {
    1: (_RANGE_PASS, "depthwise_conv2d_1", {"output_range": (0, 0.6)}),
    2: (_RANGE_PASS, "conv2d_2", {"output_range": (-600, 600)}),
    3: (_BITS_PASS, "conv2d_0", {"weight_bits": 2}),
}


def broken_model(number: int) -> Graph:
    """Give the int8 digits model with a fault in one layer. `number` is 1, 2 or 3."""
    check_numbers(number=number)
    if number not in list(_FAULTS):
        raise Error(f"There is no broken model {number!r}. Choose from {list(_FAULTS)}.")
    pass_name, node, options = _FAULTS[number]
    trace = transform(examples.load("digits-int8"), pass_name, overrides={node: options})
    return replace(trace.graph, name=f"broken-{number}")
