"""What the passes' examples share."""

from dataclasses import replace
from typing import Any

from qlab import Graph

# Two output channels with four weights each. The largest weight is 1.
WEIGHTS = [[1.0, -0.45, 0.27, -0.12], [0.62, 0.33, -0.81, 0.19]]


def with_tensor(graph: Graph, name: str, **fields: Any) -> Graph:
    """Return a graph in which one tensor has other fields, as an earlier pass would leave it."""
    return replace(graph, tensors={**graph.tensors, name: replace(graph.tensors[name], **fields)})
