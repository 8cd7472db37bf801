"""The examples that the atlas shows for the passes of this folder."""

from dataclasses import replace
from typing import Any

from qlab import Builder, Graph, Menu, QuantParams, Slider, pass_example
from qlab_passes.shared.example_graphs import WEIGHTS, with_tensor


@pass_example(
    x_type=Menu(("float32", "int8", "unknown"), "the type of the graph's input"),
    first_op=Menu(("transpose", "custom"), "an op that qlab knows, or an opaque one"),
    declines={"first_op": "custom"},
)
def propagate_data_types(x_type: str, first_op: str) -> Graph:
    """Change the type of x: `turned` follows it, and `mask` is bool either way.

    If it is unknown, both nodes wait. A custom op that declares no type is declined, and the node
    behind it waits.
    """
    b = Builder()
    x = b.input("x", None if x_type == "unknown" else x_type, (2, 2))
    if first_op == "custom":
        turned = b.op("custom", x, output_types=["float32"], name="turned")
    else:
        turned = b.op("transpose", x, b.constant([1, 0], name="order"), name="turned")
    graph = b.build(b.op("less", turned, x, name="mask"), infer=False)
    if first_op != "custom":
        return graph
    custom, less = graph.nodes
    return replace(graph, nodes=(replace(custom, attrs={}), less))


@pass_example(
    index=Slider(2, 0, 5, help="which entry of the table is picked"), declines={"index": 4}
)
def fold_constants(index: int) -> Graph:
    """Move the index, and the constant `factor` follows.

    The table has four entries. From index 4 on the gather cannot run, so it stays.
    """
    b = Builder()
    table = b.constant([0.25, 0.5, 1.5, 2.0], name="table")
    factor = b.op("gather", table, b.constant([index], name="index"), name="factor")
    return b.build(b.op("mul", b.input("x", "float32", (1, 4)), factor, name="y"))


@pass_example(
    axes=Slider(2, 2, 4, help="the number of axes of x"),
    y_shape=Menu(("known", "unknown"), "whether the file gives the output's shape"),
    declines={"y_shape": "unknown"},
)
def matmul_to_dense(axes: int, y_shape: str) -> Graph:
    """Give x a third axis: the dense layer gets a reshape on each side.

    Without the shape of y, the pass cannot tell whether it needs them.
    """
    b = Builder()
    x = b.input("x", "float32", (1, *[2] * (axes - 2), 2))
    graph = b.build(b.op("matmul", x, b.constant(WEIGHTS, name="w"), name="y"))
    return graph if y_shape == "known" else with_tensor(graph, "y", shape=None)


@pass_example(
    factor=Slider(1.5, -2, 2, 0.05, "the batch norm's scale"),
    activation=Menu(("none", "relu6"), "the layer's fused activation"),
    declines={"activation": "relu6"},
)
def fold_batch_norm(factor: float, activation: str) -> Graph:
    """Move the factor: the new weights grow with it, and the output is the same as before the pass.

    A ReLU6 between the layer and the batch norm stops the fold.
    """
    b = Builder()
    x, weights = b.input("x", "float32", (1, 4)), b.constant(WEIGHTS, name="w")
    sums = b.op("fully_connected", x, weights, activation=activation, name="sums")
    statistics = {"a": factor, "c": 1.0, "mean": 0.0, "var": 1.0}
    constants = [b.constant([value] * 2, name=name) for name, value in statistics.items()]
    return b.build(b.op("batch_norm", sums, *constants, name="y"))


@pass_example(
    y_scale=Slider(0.05, 0.03, 0.07, 0.001, "the scale of the ReLU6's output"),
    declines={"y_scale": 0.04},
)
def fuse_activations(y_scale: float) -> Graph:
    """Move the scale of y away from the sum's 0.05.

    The ReLU6 then rescales as well, which a fused one cannot do.
    """
    b = Builder()
    x = b.input("x", "int8", (1, 4), QuantParams(0.025))
    total = b.op("add", x, x, quant=QuantParams(0.05), name="sum")
    return b.build(b.op("relu6", total, quant=QuantParams(y_scale), name="y"))


@pass_example(
    scale=Slider(0.02, 0.005, 0.04, 0.0005, "the scale of y"),
    zero_point=Slider(-128, -128, 0, help="the code of y that stands for 0"),
    declines={"scale": 0.028},
)
def remove_trivial_activation(scale: float, zero_point: int) -> Graph:
    """Raise the scale past 0.0235, and the range of y reaches beyond 6.

    Or raise the zero point, and it reaches below 0. Either way the ReLU6 has codes to cut off.
    """
    b = Builder()
    x = b.input("x", "int8", (1, 4), QuantParams(0.03))
    params = QuantParams(scale, zero_point)
    return b.build(b.op("add", x, x, activation="relu6", quant=params, name="y"))


@pass_example(
    high=Slider(127, 0, 127, help="the clip's upper bound, as a code"),
    low=Slider(-128, -128, 0, help="the clip's lower bound, as a code"),
    declines={"high": 80},
)
def remove_trivial_clamp(high: int, low: int) -> Graph:
    """Move either bound inward, by as little as one code. The clip then has work to do."""
    b = Builder()
    x = b.input("x", "int8", (1, 4), QuantParams(0.05))
    lowest = b.constant(low, dtype="int8", name="low")
    highest = b.constant(high, dtype="int8", name="high")
    clipped = b.op("clip", x, lowest, highest, quant=QuantParams(0.05), name="clipped")
    return b.build(b.op("dequantize", clipped, name="y"))


@pass_example(
    length=Slider(1, 1, 3, help="the number of nodes in the branch that nothing reads"),
    last_op=Menu(("neg", "custom"), "the op at the end of that branch"),
    declines={"last_op": "custom"},
)
def remove_unused_nodes(length: int, last_op: str) -> Graph:
    """Make the unused branch longer: it goes node by node, from its end.

    A custom op might write to a file, for all that qlab knows. It stays, with all that feeds it.
    """
    b = Builder()
    branch = x = b.input("x", "float32", (1, 4))
    for place in range(1, length):
        branch = b.op("neg", branch, name=f"unused_{place}")
    declared: dict[str, Any] = {"output_types": ["float32"]} if last_op == "custom" else {}
    b.op(last_op, branch, name="unused", **declared)
    return b.build(b.op("relu6", x, name="y"))
