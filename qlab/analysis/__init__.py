"""Finding things out about a graph. Nothing here draws."""

from qlab.analysis.audit.run import Audit, audit
from qlab.analysis.compare.result import Comparison, LayerError
from qlab.analysis.compare.run import compare
from qlab.analysis.diff.result import Diff
from qlab.analysis.diff.run import diff
from qlab.analysis.explain.result import Explanation
from qlab.analysis.explain.run import explain
from qlab.analysis.info.channel_ranges import ChannelRanges, channel_ranges
from qlab.analysis.info.node_ranges import NodeRange, node_ranges
from qlab.analysis.profile.result import Profile, TensorProfile
from qlab.analysis.profile.run import profile
from qlab.analysis.verify.result import Verification
from qlab.analysis.verify.run import verify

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
