"""The examples that the atlas shows for the passes of this folder."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Builder, Graph, Menu, Slider, pass_example
from qlab_passes.shared.example_graphs import WEIGHTS

_RUNTIME = Menu(("onnxruntime", "litert-reference"), "what is to run the model")


@pass_example(
    tokens=Slider(3, 1, 6, help="the length of the sequence"),
    constant=Menu(("per channel", "per token"), "what is added to the product"),
)
def recognize_linear(tokens: int, constant: str) -> Graph:
    """The same weights serve every token, however many there are.

    A constant that differs between tokens is no bias, and its `add` stays.
    """
    b = Builder()
    x = b.input("x", "float32", (1, tokens, 2))
    product = b.op("matmul", x, b.constant(WEIGHTS, name="w"), name="product")
    shape = (4,) if constant == "per channel" else (tokens, 1)
    added = np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape)
    return b.build(b.op("add", product, b.constant(added, name="b"), name="y"))


@pass_example(
    factor=Slider(1, 0.5, 1.5, 0.05, "what x / sqrt(2) is multiplied by"), declines={"factor": 1.2}
)
def recognize_gelu(factor: float) -> Graph:
    """Move the factor away from 1. The nodes are the same, but the curve is no longer a GELU."""
    b = Builder()
    x = b.input("x", "float32", (1, 4))
    curve = b.op("erf", b.op("mul", x, b.constant(factor / 2**0.5), name="scaled"), name="curve")
    gated = b.op("mul", x, b.op("add", curve, b.constant(1.0), name="gate"), name="gated")
    return b.build(b.op("mul", gated, b.constant(0.5), name="y"))


@pass_example(
    mean=Menu(("taken off", "left in"), "what happens to each token's mean"),
    runtime=_RUNTIME,
    declines={"runtime": "litert-reference"},
)
def recognize_normalization(mean: str, runtime: str) -> Graph:
    """Leave the mean in, and it is an RMS normalization. A .tflite file has an op for neither."""
    b = Builder()
    x, last = b.input("x", "float32", (1, 4)), b.constant([-1], name="last")
    if mean == "taken off":
        x = b.op("sub", x, b.op("mean", x, last, keep_dims=True, name="mean"), name="centered")
    variance = b.op(
        "mean", b.op("mul", x, x, name="squares"), last, keep_dims=True, name="variance"
    )
    root = b.op("sqrt", variance, name="root")  # an epsilon would be one row too many to plot
    return replace(b.build(b.op("div", x, root, name="y")), arithmetic=runtime)


@pass_example(
    hidden=Slider(1, 0, 2, help="how many of the three keys the mask hides"),
    runtime=_RUNTIME,
    declines={"runtime": "litert-reference"},
)
def recognize_attention(hidden: int, runtime: str) -> Graph:
    """Hide more keys: the mask becomes an input of the op, and means what it meant before.

    A .tflite file has no such op.
    """
    b = Builder()
    x = b.input("x", "float32", (1, 1, 3, 4))
    products = b.op("matmul", x, x, transpose_b=True, name="products")
    scaled = b.op("div", products, b.constant(2.0), name="scaled")
    mask = b.constant([0.0] * (3 - hidden) + [-10000.0] * hidden, name="mask")
    weights = b.op("softmax", b.op("add", scaled, mask, name="scores"), name="weights")
    return replace(b.build(b.op("matmul", weights, x, name="y")), arithmetic=runtime)


@pass_example(
    outlier=Slider(20, 1, 30, 1.0, "how much larger one channel of `hidden` is"),
    declines={"outlier": 1},
)
def keep_float_parts(outlier: float) -> tuple[Graph, Mapping[str, Any]]:
    """Shrink the outlier, until the other channels of `hidden` span half of the codes.

    The GELU may then compute on codes. The pass is told to skip the first node and the last, whose
    tensors stay float either way.
    """
    b = Builder()
    x = b.input("x", "float32", (1, 4))
    normal = b.op("rms_norm", x, b.constant([1.0] * 4), name="normal")
    up = b.constant(np.diag(np.array([1, 1, 1, outlier], np.float32)), name="up")
    curved = b.op("gelu", b.op("fully_connected", normal, up, name="hidden"), name="curved")
    y = b.op("fully_connected", curved, b.constant(WEIGHTS, name="down"), name="y")
    data = np.concatenate([np.eye(4), -np.eye(4)], dtype=np.float32)
    return replace(b.build(y), arithmetic="onnxruntime"), {"data": data, "skip": ["normal", "y"]}


@pass_example(
    largest=Slider(2, 1, 50, 1.0, "the first value of the table"),
    kind=Menu(("finite", "infinite"), "its second value"),
    declines={"kind": "infinite"},
)
def quantize_embeddings(largest: float, kind: str) -> Graph:
    """Raise the first value: its column gets coarser, and the others keep their scales.

    No scale can cover an infinite value.
    """
    table = np.array(WEIGHTS, np.float32)
    table[0, :2] = largest, table[0, 1] if kind == "finite" else np.inf
    b = Builder()
    rows = b.op("gather", b.constant(table, name="table"), b.constant([1], name="ids"), name="row")
    return b.build(b.op("add", b.input("x", "float32", (1, 4)), rows, name="y"))
