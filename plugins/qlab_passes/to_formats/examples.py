"""The examples that the atlas shows for the passes of this folder."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qlab import Builder, Graph, Menu, Slider, pass_example
from qlab_passes.shared.example_graphs import WEIGHTS


@pass_example(
    activations=Menu(("float8_e4m3fn", "float4_e2m1fn", "int8"), "the type of the input's codes"),
    largest=Slider(4, 1, 16, 0.5, "the largest input in the data"),
)
def quantize_layer_inputs(activations: str, largest: float) -> tuple[Graph, Mapping[str, Any]]:
    """Move the largest input: the clamp of the codes follows it.

    A small float has no zero point, so its clamp reaches as far below 0 as above.
    """
    b = Builder()
    x = b.input("x", "float32", (1, 4))
    graph = b.build(b.op("fully_connected", x, b.constant(WEIGHTS, name="w"), name="y"))
    data = np.array([[-1, 0.3, 0.7, largest]], np.float32)
    return graph, {"data": data, "activations": activations}
