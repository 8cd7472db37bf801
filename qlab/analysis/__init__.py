"""Finding things out about a graph. Nothing here draws."""

from qlab.analysis.auditing import Audit, audit
from qlab.analysis.comparing import compare
from qlab.analysis.comparison import Comparison, LayerError
from qlab.analysis.difference import Diff
from qlab.analysis.diffing import diff
from qlab.analysis.explaining import explain
from qlab.analysis.explanation import Explanation
from qlab.analysis.profiles import Profile, TensorProfile
from qlab.analysis.profiling import profile
from qlab.analysis.ranges import NodeRange, node_ranges
from qlab.analysis.verification import Verification
from qlab.analysis.verifying import verify
from qlab.analysis.weights import ChannelRanges, channel_ranges

__all__ = [
    "Audit",
    "ChannelRanges",
    "Comparison",
    "Diff",
    "Explanation",
    "LayerError",
    "NodeRange",
    "Profile",
    "TensorProfile",
    "Verification",
    "audit",
    "channel_ranges",
    "compare",
    "diff",
    "explain",
    "node_ranges",
    "profile",
    "verify",
]
