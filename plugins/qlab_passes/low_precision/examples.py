"""The examples that the atlas shows for the passes of this folder.

Their scales are far larger than a real model's, so that codes and real values fit on one axis.
"""

from qlab import Builder, Graph, Menu, QuantParams, Slider, pass_example

_SCALE = Slider(0.5, -1, 1, 0.02, "the scale of the dequantization")
_ZERO_POINT = Slider(0, -40, 40, help="the code that stands for 0")


def _chain(
    b: Builder, codes: str, scale: float | list[float], zero_point: float = 0, *, name: str
) -> str:
    """Add (cast(codes) - zero_point) * scale, as `expand-dequantize` writes it, and name it."""
    x = b.op("cast", codes, to="float32", name=f"{name}_cast")
    if zero_point:
        x = b.op("sub", x, b.constant(zero_point, dtype="float32", name=f"z_{name}"))
    return str(b.op("mul", x, b.constant(scale, dtype="float32", name=f"s_{name}"), name=name))


@pass_example(scale=_SCALE, zero_point=_ZERO_POINT, declines={"scale": 0.0})
def expand_dequantize(scale: float, zero_point: int) -> Graph:
    """Move the zero point away from 0, and a sub joins the chain. The scale must be above 0."""
    b = Builder()
    q = b.input("q", "int8", (1, 4), QuantParams(scale, zero_point))
    return b.build(b.op("dequantize", q, name="y"))


@pass_example(scale=_SCALE, zero_point=_ZERO_POINT, declines={"scale": -0.5})
def move_dequantization_after_relu(scale: float, zero_point: int) -> Graph:
    """Move the scale below 0: a ReLU on the codes would then cut off the wrong half.

    With a zero point, only the mul moves, and the ReLU stays in float.
    """
    b = Builder()
    x = _chain(b, b.input("q", "int8", (1, 4)), scale, zero_point, name="x")
    return b.build(b.op("relu", x, name="y"))


@pass_example(
    scale=_SCALE,
    op=Menu(("max_pool2d", "average_pool2d"), "the kind of pool"),
    declines={"scale": -0.5},
)
def move_dequantization_after_pool(scale: float, op: str) -> Graph:
    """Move the scale below 0: the largest code is then the smallest value.

    That stops a max pool, but not an average pool.
    """
    b = Builder()
    x = _chain(b, b.input("q", "int8", (1, 2, 2, 1)), scale, name="x")
    return b.build(b.op(op, x, window=(2, 2), name="y"))


@pass_example(
    scale_1=Slider(0.5, 0.1, 1, 0.02, "the scale of channel 1; that of channel 0 is 0.5"),
    declines={"scale_1": 0.8},
)
def move_dequantization_after_reshape(scale_1: float) -> Graph:
    """Move the second channel's scale away from the first one's 0.5.

    The reshape mixes the channels, so it can only move past a scale that they share.
    """
    b = Builder()
    x = _chain(b, b.input("q", "int8", (1, 2, 2)), [0.5, scale_1], name="x")
    return b.build(b.op("reshape", x, b.constant([1, 4], name="shape"), name="y"))


@pass_example(
    b_scale=Slider(0.25, 0.05, 0.95, 0.01, "the scale of b; that of a is 0.5"),
    b_type=Menu(("int8", "uint8"), "the type of the codes of b"),
    declines={"b_type": "uint8"},
)
def move_dequantization_after_concat(b_scale: float, b_type: str) -> Graph:
    """Move the scale of b: the mul behind the concat has one for each channel, so any will do.

    But one tensor cannot hold codes of two types.
    """
    b = Builder()
    first = _chain(b, b.input("q_a", "int8", (1, 2)), 0.5, name="a")
    second = _chain(b, b.input("q_b", b_type, (1, 2)), b_scale, name="b")
    return b.build(b.op("concat", first, second, axis=1, name="y"))


@pass_example(scale=_SCALE, zero_point=_ZERO_POINT, declines={"scale": -0.5})
def move_dequantization_after_clamp(scale: float, zero_point: int) -> Graph:
    """Lower the scale, and the new bounds move outward: they are -10 / s + z and 30 / s + z.

    At 0 there are none, and below 0 they would swap.
    """
    b = Builder()
    x = _chain(b, b.input("q", "int8", (1, 4)), scale, zero_point, name="x")
    bounds = b.constant(-10.0, name="low"), b.constant(30.0, name="high")
    return b.build(b.op("clip", x, *bounds, name="y"))


@pass_example(
    b_scale=Slider(0.25, -0.5, 0.5, 0.01, "the scale of b; that of a is 0.5"),
    declines={"b_scale": 0.0},
)
def move_dequantization_after_add(b_scale: float) -> Graph:
    """Move the scale of b: the mul in front of the add holds the ratio of the two scales.

    A negative one does no harm. Only 0 stops the pass.
    """
    b = Builder()
    first = _chain(b, b.input("q_a", "int8", (1, 4)), 0.5, name="a")
    second = _chain(b, b.input("q_b", "int8", (1, 4)), b_scale, name="b")
    return b.build(b.op("add", first, second, name="y"))


@pass_example(
    scale_1=Slider(0.5, 0.1, 1, 0.02, "the scale of input 1; that of input 0 is 0.5"),
    zero_point=Slider(0, -4, 4, 0.25, "the input's zero point"),
    declines={"scale_1": 0.8},
)
def move_dequantization_after_layer(scale_1: float, zero_point: float) -> Graph:
    """Move the second input's scale away from the first one's 0.5: it cannot leave the sum then.

    The integer op also needs a zero point that is a whole number.
    """
    b = Builder()
    x = _chain(b, b.input("q", "int8", (1, 2)), [0.5, scale_1], zero_point, name="x")
    weights = _chain(b, b.constant([[2, -1]], dtype="int8", name="q_w"), 0.75, name="w")
    return b.build(b.op("fully_connected", x, weights, name="y"))
