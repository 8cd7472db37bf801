"""Finding things out about a graph. Nothing here draws."""

from qlab.analysis.ranges import NodeRange, node_ranges

__all__ = ["NodeRange", "node_ranges"]
