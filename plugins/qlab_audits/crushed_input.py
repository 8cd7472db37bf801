"""A small input that is joined with, or added to, a large one and has to share its scale."""

import math

from qlab import Finding, Graph, Node, OpDef, Tensor, audit_rule
from qlab.quant import code_range
from qlab_audits.shared.bounds import real_bounds
from qlab_audits.shared.findings import Scored, worst_first
from qlab_audits.shared.nodes import converts, defined_nodes, output_of, single_scale

# An input is crushed if it spans at most 1/16 of the output's range, and fewer than 16 codes.
_FOUR_BITS = 16
_FOR_16_BITS = (
    "Bring the inputs to like ranges first, or make them separate outputs. Otherwise keep this "
    "node in float with skip=[...]."
)


@audit_rule(
    "crushed-input",
    advice="Bring the inputs to like ranges first, or make them separate outputs. Otherwise use "
    'qlab.quantize with activations="int16", or keep this node in float with skip=[...].',
)
@worst_first
def crushed_input(graph: Graph) -> Scored:
    """Find inputs of a concat or an add whose whole range spans only a few output codes.

    Probabilities in [0, 1] that are joined with pixel positions in [0, 255] keep two codes.
    """
    bounds = real_bounds(graph)
    for node, definition in defined_nodes(graph):
        if not _merges(node, definition):
            continue
        output = _quantized_output(graph, node)
        if (scale := single_scale(output)) is None:
            continue
        lowest, highest = code_range(output.type_name)
        for position in definition.positions(node, "data"):
            low, high = bounds[node.inputs[position]]
            if not 0 < (high - low) / scale * _FOUR_BITS <= highest - lowest:
                continue
            codes = math.floor(high / scale + 0.5) + math.floor(-low / scale + 0.5) + 1
            # A constant is often a single small value, and needs only to differ from 0.
            is_constant = graph.tensors[node.inputs[position]].data is not None
            if codes >= (2 if is_constant else _FOUR_BITS):
                continue
            left = "a single code" if codes == 1 else f"only {codes} codes"
            finding = Finding(
                node,
                f"Input {position} lies in [{low:.3g}, {high:.3g}], so the output's step of "
                f"{scale:.3g} leaves it {left}.",
                {"input": position, "low": low, "high": high, "scale": scale, "codes": codes},
                advice=_FOR_16_BITS if "16" in output.type_name else "",
            )
            yield scale / (high - low), finding


def _merges(node: Node, definition: OpDef) -> bool:
    """Tell whether a node puts several inputs on one scale without multiplying them."""
    joins = definition.keeps_quantization and any(each.repeats for each in definition.inputs)
    return (joins or node.op in ("add", "sub")) and len(definition.positions(node, "data")) > 1


def _quantized_output(graph: Graph, node: Node) -> Tensor:
    """Return a node's output, or that of the `quantize` which is its only reader."""
    output = output_of(graph, node)
    readers = graph.readers(output.name)
    if not output.is_quantized and len(readers) == 1 and converts(readers[0]):
        return output_of(graph, readers[0])
    return output
