"""A range that reaches beyond its activation, so that some codes never appear."""

from qlab import Finding, Graph, Node, audit_rule, current_registry
from qlab_audits.shared.findings import Scored, share, worst_first
from qlab_audits.shared.nodes import clamp_of, defined_nodes

_AMPLE_CODES = 256  # what is left of a wider type is then still as good as a full int8
_FOR_A_SHARED_RANGE = (
    "Keep the activation. It shares its range with another input of the op that reads it, and a "
    "narrower one would clip that."
)
_WIDEN = " If qlab.compare ranks it high, use int16 activations there."


@audit_rule(
    "wasted-codes",
    advice="Keep the activation: it really clamps. For finer steps, fit the range to its bounds: "
    "try that in qlab.widgets.what_if, or calibrate after the activation, as qlab.quantize does.",
)
@worst_first
def wasted_codes(graph: Graph) -> Scored:
    """Find activations that make some of their output's codes unreachable."""
    for node, definition in defined_nodes(graph):
        clamp = clamp_of(graph, node, definition)
        if clamp is None or clamp.is_trivial:
            continue
        left = clamp.codes - clamp.wasted
        # A symmetric scheme gives up one bit to every ReLU by design. Only more is a mistake.
        is_costly = left < min(clamp.codes // 2, _AMPLE_CODES)
        for_shared = _FOR_A_SHARED_RANGE + (_WIDEN if clamp.codes <= _AMPLE_CODES else "")
        finding = Finding(
            node,
            f"Its {definition.activation_of(node)} clamps to [{clamp.low}, {clamp.high}], "
            f"so {share(clamp.wasted, clamp.codes, 'code')} can never appear.",
            {"low": clamp.low, "high": clamp.high, "wasted": clamp.wasted, "codes": clamp.codes},
            "warning" if is_costly else "info",
            for_shared if _shares_its_range(graph, node) else "",
        )
        yield clamp.wasted / clamp.codes, finding


def _shares_its_range(graph: Graph, node: Node) -> bool:
    """Tell whether a reader, such as a concat, ties this node's range to that of another input."""
    ops = current_registry().ops
    return any(
        op.ties_quantization and len(op.positions(reader, "data")) > 1
        for reader in graph.readers(node.outputs[0])
        if (op := ops.get(reader.op))
    )
