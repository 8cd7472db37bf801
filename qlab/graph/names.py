"""Finding a tensor by its own name, or by the node that writes it."""

from contextlib import suppress

from qlab.graph.graph import Graph
from qlab.graph.node import Node
from qlab.support.errors import Error


def tensor_named(graph: Graph, ref: object) -> str | None:
    """Give the name of the tensor `ref`, or of the first output of the node `ref`, or else None.

    A number names no tensor, since `result[0]` would look like the first output.
    """
    if isinstance(ref, str) and ref in graph.tensors:
        return ref
    if isinstance(ref, str | Node):
        with suppress(Error):
            return next(iter(graph.node(ref).outputs), None)
    return None
