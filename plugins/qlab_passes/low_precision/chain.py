"""A dequantization written out as a chain of nodes, and the numbers in it.

    q -> cast to float32 -> sub(zero point) -> mul(scale) -> s * (q - z)

`Chain` holds the nodes. `Dequantization` holds s and z, where they are constants.
"""

from dataclasses import dataclass

import numpy as np

from qlab import Array, Check, GraphView, Node, PatchBuilder, Tensor
from qlab.quant import is_integer
from qlab_passes.shared.lookups import fused_activation


@dataclass(frozen=True)
class Chain:
    """The nodes of a dequantization, and the tensor it starts from. Only `mul` is always there."""

    source: Tensor
    cast: Node | None
    sub: Node | None
    mul: Node

    @property
    def links(self) -> list[Node]:
        """The nodes that are present, in order."""
        return [link for link in (self.cast, self.sub, self.mul) if link]


def find_chain(graph: GraphView, tensor: str) -> Chain | None:
    """Return the chain that ends in `tensor`, or None. Its s and z need not be constant."""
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
    """Return the node that writes `tensor`, if it is a plain `op` that does not give integers."""
    node = graph.producer(tensor)
    if node is None or node.op != op or fused_activation(node) != "none":
        return None
    return None if is_integer(graph.tensors[tensor].dtype) else node


@dataclass(frozen=True, eq=False)
class Dequantization:
    """The numbers of a chain, which computes scale * (source - zero_point)."""

    source: Tensor
    zero_point: Array
    scale: Array

    def check_per_tensor(self) -> list[Check]:
        """Check that one scale and one zero point hold for all values."""
        pairs = (("scales", self.scale), ("zero points", self.zero_point))
        return [Check(f"the number of {name}", np.unique(x).size, "==", 1) for name, x in pairs]

    def check_per_channel(self, axis: int, rank: int) -> Check:
        """Check that the scale and the zero point vary along no axis other than `axis`."""
        shape = np.broadcast_shapes(self.scale.shape, self.zero_point.shape, (1,) * rank)
        varying = [at for at, size in enumerate(shape) if size > 1 and at != axis % rank]
        others = len(varying) + len(shape) - rank  # an axis that broadcasting adds counts too
        return Check(f"the number of axes but {axis} along which the scales vary", others, "==", 0)

    def with_scalars(self) -> "Dequantization":
        """Return a copy with a scalar scale and zero point. `check_per_tensor` must have passed."""
        return Dequantization(
            self.source, np.asarray(self.zero_point.flat[0]), np.asarray(self.scale.flat[0])
        )

    def as_floats(self, b: PatchBuilder) -> str:
        """Add a cast of the source to float32, unless it is float, and return the result's name."""
        if not is_integer(self.source.dtype):
            return self.source.name
        return str(b.op("cast", self.source.name, to="float32"))

    def apply_to(self, b: PatchBuilder, x: str, *, is_float: bool = False) -> str:
        """Add nodes for scale * (x - zero_point), and return the result's name.

        `x` is taken to have the source's type and is cast first, unless it `is_float` already.
        """
        if is_integer(self.source.dtype) and not is_float:
            x = b.op("cast", x, to="float32")
        if self.zero_point.any():
            x = b.op("sub", x, b.constant(self.zero_point, dtype="float32"))
        return str(b.op("mul", x, b.constant(self.scale, dtype="float32")))


def dequantization_of(graph: GraphView, tensor: str) -> Dequantization | None:
    """Return the numbers of the chain that ends in a float32 `tensor`.

    Return None if there is no chain, if its scale or zero point is computed, or if they broadcast
    the source to a larger shape.
    """
    chain = find_chain(graph, tensor)
    if chain is None or graph.tensors[tensor].type_name != "float32":
        return None
    scale = graph.tensors[chain.mul.inputs[1]].data
    zero_point = graph.tensors[chain.sub.inputs[1]].data if chain.sub else np.zeros((), np.float32)
    if scale is None or zero_point is None or chain.source.shape != graph.tensors[tensor].shape:
        return None
    return (
        Dequantization(chain.source, zero_point, scale) if scale.size and zero_point.size else None
    )
