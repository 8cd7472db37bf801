"""An activation that does nothing, because its output's integer type clamps just as tightly."""

from collections.abc import Iterator

from qlab import Finding, Graph, audit_rule, inputs_by_role
from qlab_audits.shared.nodes import (
    clamp_of,
    defined_nodes,
    output_of,
    same_codes,
)


@audit_rule(
    "trivial-activation",
    severity="info",
    advice="Nothing is wrong: the range was fitted to the activation. The passes "
    "remove-trivial-activation and remove-trivial-clamp drop it and change no code.",
)
def trivial_activation(graph: Graph) -> Iterator[Finding]:
    """Find activations that cut off no code.

    An activation that is a node of its own and also rescales has work to do, and is left out.
    """
    for node, definition in defined_nodes(graph):
        clamp = clamp_of(graph, node, definition)
        if clamp is None or not clamp.is_trivial:
            continue
        output = output_of(graph, node)
        data = inputs_by_role(node, graph.tensors).data
        if definition.activation and not all(same_codes(x, output) for x in data):
            continue
        yield Finding(
            node,
            f"Its {definition.activation_of(node)} clamps to [{clamp.low}, {clamp.high}], "
            f"which is all of {output.type_name}, and so does nothing.",
            {"low": clamp.low, "high": clamp.high},
        )
