"""Warn before a model reaches a device that cannot run it."""

from collections.abc import Iterator

import qlab
from qlab_example.transpose_conv import OP


@qlab.audit_rule(
    "needs-mediapipe", advice="Run the pass use-builtin-transpose-conv, and save again."
)
def needs_mediapipe(graph: qlab.Graph) -> Iterator[qlab.Finding]:
    """A custom op that LiteRT runs only through XNNPACK, and only in float."""
    for node in graph.nodes:
        if node.op == OP.name:
            yield qlab.Finding(node, "LiteRT's builtin kernels lack this custom op.")
