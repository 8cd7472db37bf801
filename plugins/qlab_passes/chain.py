"""A dequantization written out as nodes: cast, then sub (zero point), then mul (scale)."""

from dataclasses import dataclass

from qlab import GraphView, Node, Tensor
from qlab.quant import is_integer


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
    if node is None or node.op != op or node.attrs.get("activation", "none") != "none":
        return None
    return None if is_integer(graph.tensors[tensor].dtype) else node
