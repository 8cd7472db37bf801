"""Find a layer normalization or an RMS normalization that an exporter has spelt out."""

from typing import NamedTuple

import numpy as np

from qlab import Decision, GraphView, Node, PatchBuilder, Tensor, rule
from qlab_passes.shared.checks import all_passed, either
from qlab_passes.shared.lookups import is_float
from qlab_passes.transformers import examples
from qlab_passes.transformers.patterns import (
    View,
    is_along_last_axes,
    keeps_rank,
    origin,
    other_input,
    read_by,
    runtime_has,
    scalar,
    split_scalar,
    written_by,
)


class Spread(NamedTuple):
    """The root of a mean square: sqrt(mean(values^2) + epsilon), or 1 over that.

    `values` is the tensor that is squared, or None if the node that squares also subtracts.
    """

    values: str | None
    mean: Node
    epsilon: float
    is_inverse: bool


def spread_at(graph: View, root: Node) -> Spread | None:
    """Return what a node takes the root of, if that is a mean of squares. Every norm has one."""
    power = {"sqrt": 0.5, "rsqrt": -0.5}.get(root.op)
    if root.op == "pow":
        power = scalar(graph, root.inputs[1])
    if power not in (0.5, -0.5):
        return None
    add = written_by(graph, root.inputs[0], "add")
    variance, epsilon = (add and split_scalar(graph, add)) or (root.inputs[0], 0.0)
    mean = written_by(graph, variance, "mean")
    square = mean and written_by(
        graph, mean.inputs[0], "pow", "mul", "square", "squared_difference"
    )
    if mean is None or square is None:
        return None
    first, last = (origin(graph, name) for name in (square.inputs[0], square.inputs[-1]))
    if square.op == "squared_difference":
        return Spread(None, mean, epsilon, power < 0)
    is_square = scalar(graph, last) == 2 if square.op == "pow" else first == last
    return Spread(first, mean, epsilon, power < 0) if is_square else None


@rule(
    "recognize-normalization",
    guarantee="equal-over-reals",
    ops=["sqrt", "rsqrt", "pow"],
    example=examples.recognize_normalization,
)
def recognize_normalization(graph: GraphView, node: Node) -> Decision | None:
    """Replace the nodes that normalize each token by one `layer_norm` or `rms_norm`.

        c / sqrt(mean(c^2) + e) * g + b,  with c = x - mean(x)     becomes    layer_norm(x, g, b)
        x / sqrt(mean(x^2) + e) * g                                becomes    rms_norm(x, g)

    The division may be a product with the inverse root, and g and b may be missing. It declines
    if the mean is not over the last axes, or if the runtime has no such op.
    """
    spread = spread_at(graph, node)
    if spread is None or spread.values is None or not is_float(graph.tensors[spread.values]):
        return None
    last = _division_by(graph, node, spread)
    if last is None or not keeps_rank(graph, spread.values, last):
        return None
    x, axes = graph.tensors[spread.values], _last_axes(graph, spread.mean)
    uncentered = _before_centering(graph, x.name, axes)
    op = "layer_norm" if uncentered else "rms_norm"
    action = f"make one {op} of the nodes around it"
    checks = (either("its mean", axes, "over the last axes", "over others, or open ones"),)
    if not all_passed(checks):
        return Decision(node, action, checks)

    assert x.shape is not None
    b = PatchBuilder(graph)
    sizes = [size or 0 for size in x.shape[-axes:]]
    last, scale = _then(graph, last, "mul", x, axes)
    last, offset = _then(graph, last, "add", x, axes) if uncentered else (last, None)
    parameters = [_as_parameter(b, each, sizes) for each in (scale, offset) if each]
    if scale is None:
        parameters.insert(0, b.constant(np.ones(sizes, np.float32)))
    y = b.op(op, uncentered or x.name, *parameters, axis=-axes, epsilon=spread.epsilon)
    patch = b.replace(last, y)
    return Decision(node, action, (*checks, runtime_has(graph, patch, op)), patch)


def _division_by(graph: GraphView, root: Node, spread: Spread) -> Node | None:
    """Return the node that divides the values by their spread."""
    factor, is_inverse = root.outputs[0], spread.is_inverse
    node = read_by(graph, factor, "div", "mul")
    if node and node.op == "div" and scalar(graph, node.inputs[0]) == 1:
        factor, is_inverse = node.outputs[0], not is_inverse
        node = read_by(graph, factor, "div", "mul")
    if node is None or node.op != ("mul" if is_inverse else "div"):
        return None
    values = other_input(graph, node, factor).name if is_inverse else node.inputs[0]
    return node if origin(graph, values) == spread.values else None


def _last_axes(graph: GraphView, mean: Node) -> int:
    """Return how many axes a mean runs over and keeps, if they are the last and fixed. Else 0."""
    shape, axes = graph.tensors[mean.inputs[0]].shape, graph.tensors[mean.inputs[1]].data
    if not shape or axes is None or not mean.attrs.get("keep_dims"):
        return 0
    count = len(chosen := {int(axis) % len(shape) for axis in axes.ravel()})
    are_last = chosen == set(range(len(shape) - count, len(shape)))
    return count if are_last and None not in shape[-count:] else 0


def _before_centering(graph: GraphView, values: str, axes: int) -> str | None:
    """Return x if the values are x - mean(x), over as many last axes."""
    sub = written_by(graph, values, "sub")
    mean = sub and written_by(graph, sub.inputs[1], "mean")
    if sub is None or mean is None or _last_axes(graph, mean) != axes:
        return None
    x = origin(graph, sub.inputs[0])
    return x if origin(graph, mean.inputs[0]) == x else None


def _then(
    graph: GraphView, last: Node, op: str, x: Tensor, axes: int
) -> tuple[Node, Tensor | None]:
    """Take in a following `mul` or `add` of a constant. Return the new last node, and that."""
    if node := read_by(graph, last.outputs[0], op):
        constant = other_input(graph, node, last.outputs[0])
        if is_along_last_axes(constant, x, axes):
            return node, constant
    return last, None


def _as_parameter(b: PatchBuilder, constant: Tensor, sizes: list[int]) -> str:
    """Return a constant without its leading axes of size 1."""
    assert constant.data is not None
    is_ready = constant.data.ndim == len(sizes)
    return constant.name if is_ready else b.constant(constant.data.reshape(sizes))
