"""The example that the atlas shows for the pass of this folder."""

import numpy as np

from qlab import Builder, Graph, Menu, Slider, pass_example
from qlab_passes.shared.example_graphs import with_tensor


@pass_example(
    spread=Slider(12, 1, 16, 0.5, "the widest channel of w1, over its narrowest"),
    activation=Menu(("relu", "relu6", "leaky_relu", "tanh"), "the op between the layers"),
    declines={"activation": "relu6"},
)
def equalize_layers(spread: float, activation: str) -> Graph:
    """A thin line is one channel's weights. With one scale per tensor, a short one gets few codes.

    Raise the spread: the lines end up even, and the output stays. Then choose relu6. It would cut a
    channel that is scaled by s at 6, where the old model cuts it at 6 s.
    """
    ranges = 2 / spread ** np.linspace(0, 1, 4)  # of the four channels
    pointwise = np.outer(ranges, [1, -0.8]).reshape(4, 1, 1, 2)
    depthwise = np.outer([-0.9, 1], 4 / spread / ranges).reshape(1, 1, 2, 4)
    b = Builder()
    x = b.input("x", "float32", (1, 1, 2, 2))
    sums = b.op("conv2d", x, b.constant(pointwise, dtype="float32", name="w1"), name="sums")
    active = b.op(activation, sums, name="active")
    y = b.op(
        "depthwise_conv2d", active, b.constant(depthwise, dtype="float32", name="w2"), name="y"
    )
    return with_tensor(b.build(y), x, real_range=(-0.5, 0.5))
