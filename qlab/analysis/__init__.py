"""Finding things out about a graph. Nothing here draws."""

from qlab.analysis.auditing import Audit, audit
from qlab.analysis.difference import Diff
from qlab.analysis.diffing import diff
from qlab.analysis.explaining import explain
from qlab.analysis.explanation import Explanation
from qlab.analysis.ranges import NodeRange, node_ranges
from qlab.analysis.verifying import Verification, verify
from qlab.analysis.weights import ChannelRanges, channel_ranges

__all__ = [
    "Audit",
    "ChannelRanges",
    "Diff",
    "Explanation",
    "NodeRange",
    "Verification",
    "audit",
    "channel_ranges",
    "diff",
    "explain",
    "node_ranges",
    "verify",
]
