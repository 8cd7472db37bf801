"""A dequantization written out as nodes: cast, then sub (zero point), then mul (scale)."""

from dataclasses import dataclass

import numpy as np

from qlab import Array, Check, GraphView, Node, PatchBuilder, Tensor
from qlab.quant import is_integer
from qlab_passes.shared.lookups import fused_activation


@dataclass(frozen=True)
class Chain:
    """The links of a dequantization. `cast` and `sub` may be missing."""

    source: Tensor
    cast: Node | None
    sub: Node | None
    mul: Node

    @property
    def links(self) -> list[Node]:
        """The nodes that are present, in order."""
        return [link for link in (self.cast, self.sub, self.mul) if link]


def find_chain(graph: GraphView, tensor: str) -> Chain | None:
    """Give the chain that ends in `tensor`. Whether its operands are constant is not checked."""
    mul = _link(graph, tensor, "mul")
    if mul is None:
        return None
    sub = _link(graph, mul.inputs[0], "sub")
    above = (sub or mul).inputs[0]
    cast = _link(graph, above, "cast")
    if cast and is_integer(graph.tensors[cast.inputs[0]].dtype):
        return Chain(graph.tensors[cast.inputs[0]], cast, sub, mul)
    return Chain(graph.tensors[above], None, sub, mul)


def is_shared(graph: GraphView, chain: Chain) -> bool:
    """Tell whether anything reads a link, other than the next link or the chain's one user."""
    outputs = [link.outputs[0] for link in chain.links]
    return any(len(graph.readers(name)) > 1 or graph.is_output(name) for name in outputs)


def _link(graph: GraphView, tensor: str, op: str) -> Node | None:
    """Give the node that writes `tensor`, if it is a plain `op` that does not give integers."""
    node = graph.producer(tensor)
    if node is None or node.op != op or fused_activation(node) != "none":
        return None
    return None if is_integer(graph.tensors[tensor].dtype) else node


@dataclass(frozen=True, eq=False)
class Affine:
    """A chain with constant operands, as its numbers: scale * (source - zero_point)."""

    source: Tensor
    zero_point: Array
    scale: Array

    def uniform(self) -> list[Check]:
        """Check that one scale and one zero point hold for all values."""
        pairs = (("scales", self.scale), ("zero points", self.zero_point))
        return [Check(f"the number of {name}", np.unique(x).size, "==", 1) for name, x in pairs]

    def per_channel(self, axis: int, rank: int) -> Check:
        """Check that the numbers vary along one axis at most."""
        shape = np.broadcast_shapes(self.scale.shape, self.zero_point.shape, (1,) * rank)
        varying = [at for at, size in enumerate(shape) if size > 1 and at != axis % rank]
        others = len(varying) + len(shape) - rank  # an axis that broadcasting adds counts too
        return Check(f"the number of axes but {axis} along which the scales vary", others, "==", 0)

    def flat(self) -> "Affine":
        """Give a uniform chain with scalars."""
        return Affine(
            self.source, np.asarray(self.zero_point.flat[0]), np.asarray(self.scale.flat[0])
        )

    def as_floats(self, b: PatchBuilder) -> str:
        """Add the cast of the source."""
        if not is_integer(self.source.dtype):
            return self.source.name
        return str(b.op("cast", self.source.name, to="float32"))

    def applied(self, b: PatchBuilder, x: str, *, is_float: bool = False) -> str:
        """Add the chain behind `x`, which has the source's type unless it `is_float`."""
        if is_integer(self.source.dtype) and not is_float:
            x = b.op("cast", x, to="float32")
        if self.zero_point.any():
            x = b.op("sub", x, b.constant(self.zero_point, dtype="float32"))
        return str(b.op("mul", x, b.constant(self.scale, dtype="float32")))


def affine_of(graph: GraphView, tensor: str) -> Affine | None:
    """Give the float32 chain that ends in `tensor`, if it is constant and adds no axis."""
    chain = find_chain(graph, tensor)
    if chain is None or graph.tensors[tensor].type_name != "float32":
        return None
    scale = graph.tensors[chain.mul.inputs[1]].data
    zero_point = graph.tensors[chain.sub.inputs[1]].data if chain.sub else np.zeros((), np.float32)
    if scale is None or zero_point is None or chain.source.shape != graph.tensors[tensor].shape:
        return None
    return Affine(chain.source, zero_point, scale) if scale.size and zero_point.size else None
