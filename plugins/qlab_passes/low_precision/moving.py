"""Move a dequantization past an op that does not care about the scale.

The mechanisms come from OpenVINO's low-precision transformations.
"""

from collections.abc import Callable, Sequence

import numpy as np

from qlab import Array, Check, Decision, GraphView, Node, PatchBuilder, rule
from qlab.quant import ACTIVATION_BOUNDS
from qlab_passes.low_precision.chain import Affine, affine_of
from qlab_passes.shared.checks import all_passed, either
from qlab_passes.shared.lookups import clip_bounds, fused_activation

_MOVERS = ("reshape", "transpose", "squeeze", "expand_dims")
_CLAMPS = ("clip", *(name for name in ACTIVATION_BOUNDS if name not in ("none", "relu")))


def _decide(
    graph: GraphView, node: Node, checks: Sequence[Check], build: Callable[[PatchBuilder], str]
) -> Decision:
    patch = None
    if all_passed(checks):
        b = PatchBuilder(graph)
        result = build(b)
        if (activation := fused_activation(node)) != "none":
            result = b.op(activation, result)
        patch = b.replace(node, result)
    return Decision(node, f"move the dequantization behind the {node.op}", tuple(checks), patch)


def _again(b: PatchBuilder, node: Node, *inputs: str) -> str:
    """Add the node once more, on raw values, and without its fused activation."""
    attrs = {name: value for name, value in node.attrs.items() if name != "activation"}
    return str(b.op(node.op, *inputs, *node.inputs[len(inputs) :], quant=None, **attrs))


@rule("move-dequantization-after-reshape", guarantee="bit-exact", ops=_MOVERS)
def move_dequantization_after_reshape(graph: GraphView, node: Node) -> Decision | None:
    """Let a reshape or a transpose move the codes, if one scale and zero point hold for all."""
    if (chain := affine_of(graph, node.inputs[0])) is None:
        return None

    def build(b: PatchBuilder) -> str:
        return chain.flat().applied(b, _again(b, node, chain.source.name))

    return _decide(graph, node, chain.uniform(), build)


@rule(
    "move-dequantization-after-pool",
    guarantee="equal-over-reals",
    ops=["max_pool2d", "average_pool2d"],
)
def move_dequantization_after_pool(graph: GraphView, node: Node) -> Decision | None:
    """Pool first. A max pool then runs on the codes, and an average pool on them as floats."""
    if (chain := affine_of(graph, node.inputs[0])) is None:
        return None
    is_row = len(graph.tensors[node.inputs[0]].shape or ()) == 3
    axis = 1 if node.attrs.get("layout") == "NCHW" else 3
    checks = [chain.per_channel(axis, rank=3 if is_row else 4)]
    if node.op == "max_pool2d":
        checks.append(Check("the smallest scale", float(chain.scale.min()), ">=", 0))
    elif node.attrs.get("counts_padding"):  # padding is 0, and would have to be the zero point
        largest = float(np.abs(chain.zero_point).max())
        checks.append(Check("the largest zero point", largest, "==", 0))

    def build(b: PatchBuilder) -> str:
        if node.op == "max_pool2d":
            return chain.applied(b, _again(b, node, chain.source.name))
        return chain.applied(b, _again(b, node, chain.as_floats(b)), is_float=True)

    return _decide(graph, node, checks, build)


@rule("move-dequantization-after-clamp", guarantee="equal-over-reals", ops=_CLAMPS)
def move_dequantization_after_clamp(graph: GraphView, node: Node) -> Decision | None:
    """Clamp the raw codes to bound / s + z.

    OpenVINO cuts those bounds to whole codes, which changes the result. Here they stay floats.
    """
    if (chain := affine_of(graph, node.inputs[0])) is None:
        return None
    bounds = clip_bounds(graph, node) if node.op == "clip" else ACTIVATION_BOUNDS[node.op]
    checks = [
        *chain.uniform(),
        either("each bound", bounds, "one constant", "more"),
        Check("the smallest scale", float(chain.scale.min()), ">", 0),
    ]

    def build(b: PatchBuilder) -> str:
        flat = chain.flat()
        raw_bounds = np.array(bounds) / flat.scale + flat.zero_point
        ends = [b.constant(np.float32(end)) for end in raw_bounds]
        return flat.applied(b, b.op("clip", flat.as_floats(b), *ends), is_float=True)

    return _decide(graph, node, checks, build)


@rule("move-dequantization-after-concat", guarantee="bit-exact", ops=["concat"])
def move_dequantization_after_concat(graph: GraphView, node: Node) -> Decision | None:
    """Join the codes, and join their scales and zero points along the same axis."""
    chains = [chain for name in node.inputs if (chain := affine_of(graph, name))]
    if not chains:
        return None
    shapes = [graph.tensors[name].shape or (None,) for name in node.inputs]
    rank = len(shapes[0])
    axis = node.attrs.get("axis", 0) % rank
    lengths = [shape[axis] if len(shape) == rank else None for shape in shapes]
    types = {chain.source.type_name for chain in chains}
    others = len(node.inputs) - len(chains)
    checks = [
        Check("the number of inputs that are not dequantized", others, "==", 0),
        Check("the number of types of codes", len(types), "==", 1),
        Check("the number of unknown lengths", lengths.count(None), "==", 0),
        *dict.fromkeys(chain.per_channel(axis, rank) for chain in chains),
    ]

    def joined(numbers: list[Array]) -> Array:
        """Give one number for each place along the axis, in a shape that broadcasts."""
        pairs = zip(numbers, lengths, strict=True)
        parts = [np.broadcast_to(each.ravel(), length or 0) for each, length in pairs]
        return np.expand_dims(np.concatenate(parts), tuple(range(1, rank - axis)))

    def build(b: PatchBuilder) -> str:
        zero_points = joined([chain.zero_point for chain in chains])
        whole = Affine(chains[0].source, zero_points, joined([chain.scale for chain in chains]))
        return whole.applied(b, _again(b, node, *(chain.source.name for chain in chains)))

    return _decide(graph, node, checks, build)


@rule("move-dequantization-after-add", guarantee="equal-over-reals", ops=["add"])
def move_dequantization_after_add(graph: GraphView, node: Node) -> Decision | None:
    """Take one scale out: s1 (q1 - z1) + s2 (q2 - z2) = s1 (q1 + s2/s1 (q2 - z2 - z1 s1/s2))."""
    first, second = (affine_of(graph, name) for name in node.inputs)
    if first is None or second is None:
        return None
    smallest = float(min(np.abs(chain.scale).min() for chain in (first, second)))
    checks = [Check("the smallest scale, without its sign", smallest, ">", 0)]

    def build(b: PatchBuilder) -> str:
        ratio = second.scale.astype(np.float64) / first.scale
        rest = Affine(second.source, second.zero_point + first.zero_point / ratio, ratio)
        total = b.op("add", first.as_floats(b), rest.applied(b, second.source.name))
        return str(b.op("mul", total, b.constant(first.scale)))

    return _decide(graph, node, checks, build)
