"""A multiplier so small that every result is 0, or so large that every result saturates."""

import math
from collections.abc import Mapping

import numpy as np

from qlab import Finding, Graph, Node, OpDef, audit_rule
from qlab.quant import Multiplier, code_range
from qlab_audits.shared.findings import Scored, is_widespread, share, worst_first
from qlab_audits.shared.layers import weights_of
from qlab_audits.shared.nodes import defined_nodes, output_of, plan_of

_SMALLEST = 2.0**-32  # below it the shift is over 31 bits, and fixed point stores plain 0


@audit_rule(
    "extreme-multiplier",
    advice="Channels whose weights are next to zero can be pruned. Otherwise a range is wrong: "
    'check the input and output with qlab.profile, and quantize with calibrator="percentile".',
)
@worst_first
def extreme_multiplier(graph: Graph) -> Scored:
    """Find multipliers that fixed point stores as 0, or that make one step the whole range.

    A multiplier takes an integer sum to the output's scale. For a layer it is s_x * s_w / s_y.
    """
    for node, definition in defined_nodes(graph):
        if output_of(graph, node).is_quantized and (plan := plan_of(graph, node)):
            yield from _too_small(graph, node, definition, plan.multipliers)
            yield from _too_large(graph, node, plan.multipliers)


def _too_small(
    graph: Graph, node: Node, definition: OpDef, multipliers: Mapping[str, Multiplier]
) -> Scored:
    for name, multiplier in multipliers.items():
        sizes = np.abs(multiplier.real).ravel()
        becomes_zero = (sizes > 0) & (sizes < _SMALLEST)  # an exact 0, as of a slope, is no fault
        if not (affected := int(becomes_zero.sum())):
            continue
        dead = [weights.dead for weights in weights_of(graph, node, definition)]
        is_harmless = len(dead) == 1 and dead[0].size == sizes.size and dead[0][becomes_zero].all()
        smallest = float(sizes[becomes_zero].min())
        where = f" in {share(affected, sizes.size, 'channel')}" if sizes.size > 1 else ""
        finding = Finding(
            node,
            f"The {name} multiplier is below 2^-32{where}, down to {smallest:.3g}, "
            "which fixed point stores as 0.",
            {"multiplier": smallest, "limit": _SMALLEST, "affected": affected},
            "warning" if is_widespread(affected, sizes.size) and not is_harmless else "info",
            "Nothing is lost, since those channels are dead anyway." if is_harmless else "",
        )
        yield math.log2(_SMALLEST) - math.log2(smallest), finding


def _too_large(graph: Graph, node: Node, multipliers: Mapping[str, Multiplier]) -> Scored:
    if "output" not in multipliers:  # the others lead to intermediates of unknown width
        return
    low, high = code_range(output_of(graph, node).type_name)
    limit = high - low + 1
    outcome = f"one step of the sum leaps all {limit:,} codes"
    if node.op in ("add", "sub"):  # their sum is on a far finer scale, and may only shift right
        limit = 1
        outcome = "LiteRT aborts"
    sizes = np.abs(multipliers["output"].real)
    if affected := int((sizes >= limit).sum()):
        largest = float(sizes.max())
        finding = Finding(
            node,
            f"The output multiplier reaches {largest:.4g}, and from {limit:,} on {outcome}.",
            {"multiplier": largest, "limit": limit, "affected": affected},
            "error" if limit == 1 else "warning",
        )
        yield math.log2(largest / limit), finding
