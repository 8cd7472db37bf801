"""The examples that the atlas shows for the passes of this folder."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Builder, Graph, Menu, QuantParams, Slider, pass_example
from qlab_passes.shared.example_graphs import WEIGHTS, with_tensor
from qlab_passes.shared.parameters import parameters_for

_WithOptions = tuple[Graph, Mapping[str, Any]]


def _one_op(op: str) -> Graph:
    """Return the float graph x -> op -> y."""
    b = Builder()
    return b.build(b.op(op, b.input("x", "float32", (1, 4)), name="y"))


def _dense_layer() -> Graph:
    """Return the float graph x -> fully_connected -> y, with the weights w."""
    b = Builder()
    x = b.input("x", "float32", (1, 4))
    return b.build(b.op("fully_connected", x, b.constant(WEIGHTS, name="w"), name="y"))


@pass_example(
    high=Slider(6, 1, 8, 0.1, "the upper end of the fake-quant's range"),
    bits=Slider(8, 2, 12, help="the number of bits that the fake-quant imitates"),
    declines={"bits": 4},
)
def take_fake_quant_ranges(high: float, bits: int) -> Graph:
    """Move the upper end: the fake-quant's bounds become the planned range of x.

    The output changes most beyond them, since nothing clips x until it has codes. With any other
    number of bits than 8, the node stays.
    """
    b = Builder()
    x = b.input("x", "float32", (1, 4))
    ends = b.constant(0.0, name="low"), b.constant(high, name="high")
    rounded = b.op("fake_quant", x, *ends, bits=bits, name="rounded")
    return b.build(b.op("add", rounded, b.constant(-1.0, name="offset"), name="y"))


@pass_example(
    smallest=Slider(0.05, 0.01, 1, 0.01, "the smallest divisor in the data"),
    declines={"smallest": 0.5},
)
def keep_exact_values(smallest: float) -> _WithOptions:
    """The divisor reaches 10. Raise its smallest value past 0.31, which is four 8-bit steps.

    From there on no divisor can round to 0, and the division may be quantized.
    """
    b = Builder()
    quotient = b.op("div", b.constant([1.0]), b.input("x", "float32", (1, 1)), name="y")
    return b.build(quotient), {"data": np.linspace(smallest, 10, 64, dtype=np.float32)[:, None]}


@pass_example(masked=Slider(-1000, -10000, -100, 100.0, "the bias of the second output"))
def take_masks_out_of_biases(masked: float) -> Graph:
    """Move the bias: whatever its size, it goes to the new `add`, and the softmax is the same."""
    b = Builder()
    x, bias = b.input("x", "float32", (1, 4)), b.constant([0.3, masked], name="bias")
    scores = b.op("fully_connected", x, b.constant(WEIGHTS, name="w"), bias, name="scores")
    return b.build(b.op("softmax", scores, name="y"))


@pass_example(
    outlier=Slider(6, 2, 15, 0.1, "one value among 20,000 that lie from -2 to 2"),
    calibrator=Menu(("minmax", "percentile"), "how a range is chosen from the values"),
)
def observe_ranges(outlier: float, calibrator: str) -> _WithOptions:
    """Move the outlier: "minmax" stretches both ranges to hold it, and "percentile" leaves it out.

    The output stays the same, as a range is only a note on a float tensor.
    """
    data = np.linspace(-2, 2, 20_000, dtype=np.float32)[None]
    data[0, -1] = outlier
    b = Builder()
    graph = b.build(b.op("relu", b.input("x", "float32", data.shape), name="y"))
    return graph, {"data": data, "calibrator": calibrator}


@pass_example(b_high=Slider(2, 0, 12, 0.1, "the upper end of the range of b"))
def fill_ranges(b_high: float) -> Graph:
    """Raise the upper end of b past 6, where that of a is. All three tensors get the union."""
    b = Builder()
    parts = [b.input(name, "float32", (1, 2)) for name in "ab"]
    graph = b.build(b.op("concat", *parts, axis=1, name="y"))
    graph = with_tensor(graph, "a", real_range=(0.0, 6.0))
    return with_tensor(graph, "b", real_range=(-1.0, b_high))


@pass_example(
    high=Slider(4, 1.5, 10, 0.1, "the upper end of the range that you ask for"),
    op=Menu(("relu6", "logistic"), "the op that writes y"),
    declines={"op": "logistic"},
)
def set_ranges(high: float, op: str) -> _WithOptions:
    """Move the upper end: below 6 it leaves values out, and above 6 it has room that none uses.

    At just 6 there is nothing to do. A logistic has a fixed range, which you cannot set.
    """
    observed = (0.0, 6.0 if op == "relu6" else 1.0)
    return with_tensor(_one_op(op), "y", real_range=observed), {"output_range": (0, high)}


@pass_example(
    low=Slider(2, -6, 5, 0.1, "the lower end of the range of x"),
    high=Menu(("6", "infinite"), "its upper end"),
    declines={"high": "infinite"},
)
def choose_parameters(low: float, high: str) -> Graph:
    """Move the lower end. Above 0 the range is widened to hold 0, and below 0 the zero point moves.

    No scale can cover an infinite range.
    """
    return with_tensor(_one_op("abs"), "x", real_range=(low, 6.0 if high == "6" else math.inf))


@pass_example(
    bits=Slider(4, 2, 8, help="the number of bits of each weight"),
    x_range=Menu(("known", "unknown"), "whether the input has a range"),
    declines={"x_range": "unknown"},
)
def choose_weight_parameters(bits: int, x_range: str) -> _WithOptions:
    """Take bits away: the scale grows, so that the top code stays on the largest weight, 1.

    Without a range for x, the pass cannot tell whether a bias would overflow.
    """
    graph = with_tensor(_dense_layer(), "x", real_range=(-1.0, 1.0) if x_range == "known" else None)
    return graph, {"weight_bits": bits, "per_channel": False}


@pass_example(bits=Slider(4, 2, 8, help="the number of bits of each weight"))
def quantize_weights(bits: int) -> Graph:
    """Go from 4 bits to 8, and the change in the output falls to less than a tenth.

    Codes of up to 4 bits are stored as int4, and the others as int8, which may have room to spare.
    """
    graph = with_tensor(_dense_layer(), "x", real_range=(-1.0, 1.0))
    scale = 1 / (2 ** (bits - 1) - 1)
    return with_tensor(graph, "w", quant=QuantParams(scale), code_type=f"int{bits}")


@pass_example(
    y_high=Slider(4, 1, 8, 0.1, "the range of y reaches this far on both sides"),
    y_range=Menu(("known", "unknown"), "whether y has a range"),
    declines={"y_range": "unknown"},
)
def quantize_nodes(y_high: float, y_range: str) -> Graph:
    """The sums reach from -4 to 4. Make the range of y narrower, and clipping swamps the rounding.

    With no range for y, the node stays in float.
    """
    b = Builder()
    x = b.input("x", "float32", (1, 4))
    graph = b.build(b.op("add", x, x, name="y"))
    planned = {"x": 2.0, "y": y_high} if y_range == "known" else {"x": 2.0}
    for name, high in planned.items():
        params = parameters_for(-high, high, "int8")
        graph = with_tensor(graph, name, real_range=(-high, high), quant=params, code_type="int8")
    return graph


@pass_example(
    scale=Slider(0.01, 0.005, 0.05, 0.001, "the scale of the weights"),
    runtime=Menu(("litert-reference", "onnxruntime", "tflite-micro"), "what is to run the model"),
    declines={"runtime": "tflite-micro"},
)
def make_layers_dynamic(scale: float, runtime: str) -> Graph:
    """The weights are codes before and after, so what changes the output is the rounding of x.

    TFLite Micro has no layer that takes floats and integer weights.
    """
    b = Builder()
    codes = np.rint(np.multiply(WEIGHTS, 100))
    stored = b.constant(codes, dtype="int8", quant=QuantParams(scale), name="codes")
    x, weights = b.input("x", "float32", (1, 4)), b.op("dequantize", stored, name="w")
    return replace(b.build(b.op("fully_connected", x, weights, name="y")), arithmetic=runtime)


@pass_example(
    scale=Slider(0.05, 0.01, 0.1, 0.001, "the scale of the codes"),
    other_uses=Slider(0, 0, 2, help="how many other nodes read x as float"),
    declines={"other_uses": 1},
)
def make_edges_integer(scale: float, other_uses: int) -> Graph:
    """Move the scale: x takes over the range of q, and whoever calls the model must keep to it.

    Once another node reads x as float, the quantize has to stay.
    """
    b = Builder()
    x = b.input("x", "float32", (1, 4))
    y = b.op("relu6", b.op("quantize", x, quant=QuantParams(scale), name="q"), name="y")
    return b.build([y, *(b.op(op, x, name=op) for op in ("abs", "neg")[:other_uses])])
