"""A patch: one change to a graph, as data."""

from dataclasses import dataclass

from qlab.graph.node import Node
from qlab.graph.tensor import Tensor


@dataclass(frozen=True)
class Patch:
    """Nodes to remove, by name, and nodes and tensors to put in.

    A node or tensor whose name is already in the graph replaces the old one. A tensor that the
    patch leaves with no reader and no writer is dropped.
    """

    nodes: tuple[Node, ...] = ()
    tensors: tuple[Tensor, ...] = ()
    remove: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, kind in (("nodes", Node), ("tensors", Tensor), ("remove", str)):
            object.__setattr__(self, name, tuple(getattr(self, name)))
            if strays := [each for each in getattr(self, name) if not isinstance(each, kind)]:
                raise TypeError(f"a patch's {name} are each a {kind.__name__}, not {strays[0]!r}")
