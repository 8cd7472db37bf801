"""The examples that the atlas shows for the passes of this folder."""

from dataclasses import replace

import numpy as np

from qlab import Builder, Graph, Menu, QuantParams, Slider, pass_example
from qlab_passes.shared.example_graphs import WEIGHTS, with_tensor


@pass_example(
    scale=Slider(0.01, -0.004, 0.02, 0.0005, "the scale of the weights' codes"),
    declines={"scale": 0.0},
)
def quantize_constants(scale: float) -> Graph:
    """Lower the scale below 1/127, and the codes no longer reach the largest weight, 1.

    The pass still keeps the output, as the quantize clipped that weight too. A scale of 0 or less
    cannot run.
    """
    b = Builder()
    codes = b.op("quantize", b.constant(WEIGHTS, name="w"), quant=QuantParams(scale), name="codes")
    weights = b.op("dequantize", codes, name="rounded")
    graph = b.build(b.op("fully_connected", b.input("x", "float32", (1, 4)), weights, name="y"))
    return with_tensor(graph, "x", real_range=(-1.0, 1.0))


@pass_example(
    scales=Slider(1, 1, 2, help="one scale for all of q, or one for each of its two channels"),
    declines={"scales": 2},
)
def move_conversions_past_reshapes(scales: int) -> Graph:
    """Give each channel of q a scale of its own.

    The reshape mixes the channels, so no scale per channel would fit its output.
    """
    b = Builder()
    params = QuantParams(0.05) if scales == 1 else QuantParams([0.05, 0.02], axis=2)
    x = b.op("dequantize", b.input("q", "int8", (1, 2, 2), params), name="x")
    return b.build(b.op("reshape", x, b.constant([1, 4], name="shape"), name="y"))


@pass_example(
    y_scale=Slider(0.04, 0.002, 0.06, 0.001, "the scale of the output"),
    activation=Menu(("relu6", "leaky_relu"), "the op between the layer and the quantize"),
    declines={"y_scale": 0.006},
)
def fold_quantized_nodes(y_scale: float, activation: str) -> Graph:
    """Lower the scale of y below 0.0084. The bias is 0.0042, which rounds to 0 in steps of 0.01.

    That move is then more than half a code of y. A leaky ReLU is no clamp, and stops the fold too.
    """
    b = Builder()
    x = b.op("dequantize", b.input("q", "int8", (1, 2), QuantParams(0.1)), name="x")
    codes = b.constant([[6, -3]], dtype="int8", quant=QuantParams(0.1), name="q_w")
    weights = b.op("dequantize", codes, name="w")
    sums = b.op("fully_connected", x, weights, b.constant([0.0042], name="bias"), name="sums")
    active = b.op(activation, sums, name="active")
    return b.build(b.op("quantize", active, quant=QuantParams(y_scale, -128), name="y"))


@pass_example(
    scale=Slider(0.05, 0.03, 0.07, 0.001, "the scale of the second codes"),
    zero_point=Slider(0, -50, 50, help="their zero point"),
    declines={"scale": 0.04},
)
def cancel_round_trips(scale: float, zero_point: int) -> Graph:
    """Move the scale away from 0.05, or the zero point away from 0.

    The two ranges then differ, and the trip gives other codes than it started from.
    """
    b = Builder()
    x = b.op("dequantize", b.input("q", "int8", (1, 4), QuantParams(0.05)), name="x")
    again = b.op("quantize", x, quant=QuantParams(scale, zero_point), name="again")
    return b.build(b.op("relu6", again, name="y"))


@pass_example(
    scale=Slider(0.05, 0.01, 0.1, 0.001, "the scale of x"),
    factor=Menu(("per channel", "per row"), "what the sums are multiplied by"),
    declines={"factor": "per row"},
)
def fold_integer_sums(scale: float, factor: str) -> Graph:
    """Move the scale of x. The weights get what is left of the factor, so y stays the same.

    A factor for each row of x is no scale of the weights.
    """
    b = Builder()
    x = b.input("x", "int8", (2, 4), QuantParams(scale))
    codes = b.constant(np.rint(np.transpose(WEIGHTS) * 100), dtype="int8", name="codes")
    sums = b.op("cast", b.op("matmul_integer", x, codes, name="sums"), to="float32", name="floats")
    factors = np.array([5e-4, 1e-3], np.float32).reshape(-1 if factor == "per channel" else (2, 1))
    y = b.op("mul", sums, b.constant(factors, name="factors"), name="y")
    return replace(b.build(y), arithmetic="onnxruntime")
