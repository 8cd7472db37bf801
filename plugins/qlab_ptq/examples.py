"""The examples that the atlas shows for the passes of this plugin."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Builder, Graph, Menu, QuantParams, Slider, pass_example

# With the scale 1, rounding these adds 0.3 + 0.4 - 0.4 - 0.1 + 0.4 - 0.4 = 0.2 to their sum.
_FIRST_WEIGHTS = [7, -4.3, 3.6, 3.4, 2.1, 4.6, 6.4]
# The inputs of one sample move together, as neighbouring pixels do.
_DATA = [
    [0.4, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4],
    [0.5, 0.4, 0.4, 0.5, 0.4, 0.4, 0.5, 0.5],
    [0.2, 0.1, 0.2, 0.1, 0.2, 0.1, 0.2, 0.1],
    [0.3, 0.2, 0.2, 0.3, 0.2, 0.2, 0.2, 0.2],
    [-0.5, -0.5, -0.4, -0.4, -0.5, -0.5, -0.4, -0.4],
    [-0.2, -0.2, -0.2, -0.1, -0.1, -0.2, -0.1, -0.1],
]


@pass_example(
    weight=Slider(-4.4, -5, -4, 0.02, "the last of the layer's eight weights"),
    samples=Slider(6, 1, 6, help="the number of samples that the layer is fitted to"),
    declines={"weight": -4.8, "samples": 1},
)
def fit_layers(weight: float, samples: int) -> tuple[Graph, Mapping[str, Any]]:
    """Move the weight. The check compares GPTQ's error with that of the nearest codes.

    At -4.8, the errors of the nearest codes cancel by luck on the first sample. GPTQ puts little
    trust in so little data, so with that sample alone it does worse, and the pass declines.
    """
    b = Builder()
    x, w = b.input("x", "float32", (1, 8)), b.constant([[*_FIRST_WEIGHTS, weight]], name="w")
    graph = b.build(b.op("fully_connected", x, w, name="y"))
    planned = replace(graph.tensors[w], quant=QuantParams(1.0), code_type="int4")
    options = {"data": np.array(_DATA[:samples], np.float32), "bias_correction": False}
    return replace(graph, tensors={**graph.tensors, w: planned}), options


@pass_example(
    outlier=Slider(30, 1, 40, help="the norm's gain in its first channel. The others have 1."),
    residual=Menu(("no", "yes"), "whether an add also reads the norm's output, as in BERT"),
    declines={"outlier": 1},
)
def smooth_quant(outlier: int, residual: str) -> tuple[Graph, Mapping[str, Any]]:
    """Lower the outlier, until smoothing no longer pays. Then give the norm a second reader.

    The layer has learnt to give the wide channel small weights, so that all channels matter. An
    add needs the norm's output as it was, and so the division moves into a `mul` of its own.
    """
    rng = np.random.default_rng(0)
    gain = np.array([outlier, *[1] * 7], np.float32)
    weights = (rng.choice([-1, 1], (8, 8)) * rng.uniform(1, 2, (8, 8)) / gain).astype(np.float32)
    b = Builder()
    x = b.input("x", "float32", (1, 8))
    normed = b.op("layer_norm", x, b.constant(gain, name="gain"), name="normed")
    y = b.op("fully_connected", normed, b.constant(weights, name="w"), name="y")
    graph = b.build(b.op("add", y, normed, name="sum") if residual == "yes" else y)
    return graph, {"data": rng.normal(size=(64, 8)).astype(np.float32)}


@pass_example(
    inputs=Slider(32, 2, 64, help="the number of weights that one output channel has"),
    weights=Menu(("q4_0", "q8_0", "nf4", "mxfp4"), "the number format"),
    declines={"inputs": 4},
)
def encode_weights(inputs: int, weights: str) -> tuple[Graph, Mapping[str, Any]]:
    """Move the number of inputs. A short block takes as many bytes as a full one.

    q4_0 takes 18 bytes for up to 32 weights, so four of them are smaller as float32.
    """
    b = Builder()
    x, w = b.input("x", "float32", (1, inputs)), np.sin(np.arange(inputs, dtype=np.float32))
    graph = b.build(b.op("fully_connected", x, b.constant([w], name="w"), name="y"))
    return graph, {"weights": weights}


@pass_example(
    salient=Slider(16, 1, 32, 1.0, "the size of the first input, where the others are 1"),
    declines={"salient": 1},
)
def awq(salient: float) -> tuple[Graph, Mapping[str, Any]]:
    """Move the size of the first input. Its weight is small, and would round to 0 in four bits.

    Made larger, it keeps more of its value. If all inputs are alike, there is nothing to gain.
    """
    b = Builder()
    gain = b.constant(np.array([salient, 1, 1, 1], np.float32), name="gain")
    scaled = b.op("mul", b.input("x", "float32", (1, 4)), gain, name="scaled")
    w = b.constant([[0.06, 1.0, -0.43, 0.71]], name="w")
    data = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [-1, 1, 1, -1]], np.float32)
    options = {"data": data, "weights": "int4", "weight_rounding": "awq"}
    return b.build(b.op("fully_connected", scaled, w, name="y")), options
