"""Float nodes that the quantizer has left so on purpose."""

from collections.abc import Iterator

from qlab import Finding, Graph, audit_rule, planned_floats
from qlab_audits.shared.findings import counted, some_ops


@audit_rule(
    "planned-float",
    severity="info",
    advice="None is needed, unless the hardware has no float unit. Then try float_parts=False, "
    'perhaps with activations="int16".',
)
def planned_float(graph: Graph) -> Iterator[Finding]:
    """List the nodes that are in float for accuracy, with one finding for each reason."""
    for reason, nodes in planned_floats(graph).items():
        yield Finding(
            nodes[0],
            f"Left in float on purpose, because {reason}: "
            f"{counted(len(nodes), 'node')} ({some_ops(nodes)}).",
            {"size": len(nodes), "nodes": tuple(node.name for node in nodes)},
        )
