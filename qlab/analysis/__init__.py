"""Finding things out about a graph. Nothing here draws."""

from qlab.analysis.ranges import NodeRange, node_ranges
from qlab.analysis.weights import ChannelRanges, channel_ranges

__all__ = ["ChannelRanges", "NodeRange", "channel_ranges", "node_ranges"]
