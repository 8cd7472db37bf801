"""The graph as plain, frozen data. Nothing here knows what an op does."""

from qlab.graph.graph import Graph, NodeRef, check_graph, cut_out
from qlab.graph.language import Language
from qlab.graph.node import ABSENT, Node, plain
from qlab.graph.order import execution_order
from qlab.graph.patch import Patch
from qlab.graph.sizes import OpenSize, Size
from qlab.graph.tensor import Shape, Tensor

__all__ = [
    "ABSENT",
    "Graph",
    "Language",
    "Node",
    "NodeRef",
    "OpenSize",
    "Patch",
    "Shape",
    "Size",
    "Tensor",
    "check_graph",
    "cut_out",
    "execution_order",
    "plain",
]
