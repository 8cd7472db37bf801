"""The examples that the atlas shows for the passes of this folder."""

from collections.abc import Mapping
from typing import Any

from qlab import Builder, Graph, Menu, QuantParams, Slider, pass_example
from qlab.quant import quantize
from qlab_passes.shared.example_graphs import WEIGHTS


@pass_example(
    high=Slider(4, 1, 12, 0.1, "the upper end of the range that you ask for"),
    op=Menu(("relu6", "logistic"), "the op whose output gets that range"),
    declines={"op": "logistic"},
)
def change_range(high: float, op: str) -> tuple[Graph, Mapping[str, Any]]:
    """Move the upper end: below 6 it clips the output, and above 6 it wastes codes.

    The pool cannot rescale, so y changes with it. A logistic has a fixed range.
    """
    b = Builder()
    x = b.input("x", "int8", (1, 1, 2, 2), QuantParams(0.06))
    params = QuantParams(0.05 if op == "relu6" else 1 / 256, -128)
    active = b.op(op, x, quant=params, name="active")
    graph = b.build(b.op("max_pool2d", active, window=(1, 2), name="y"))
    return graph, {"overrides": {graph.nodes[0].name: {"output_range": (0, high)}}}


@pass_example(bits=Slider(4, 1, 10, help="the number of bits of each weight"), declines={"bits": 9})
def change_weight_bits(bits: int) -> tuple[Graph, Mapping[str, Any]]:
    """At 8 bits nothing changes, and at 2 each weight becomes -1, 0 or 1.

    Fewer than 2 bits leave no code but 0, and more than 8 do not fit the kernel.
    """
    b = Builder()
    x = b.input("x", "int8", (1, 4), QuantParams(1 / 128))
    params = QuantParams(1 / 127)
    weights = b.constant(quantize(WEIGHTS, params, "int8"), quant=params, name="w")
    y = b.op("fully_connected", x, weights, quant=QuantParams(1 / 64), name="y")
    return b.build(y), {"weight_bits": bits}
