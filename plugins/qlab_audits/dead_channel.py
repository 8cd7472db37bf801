"""Output channels whose weights are all zero."""

import numpy as np

from qlab import Finding, Graph, audit_rule
from qlab_audits.shared.findings import Scored, is_widespread, share, worst_first
from qlab_audits.shared.layers import all_weights

_FOR_A_SCALE_OF_ITS_OWN = (
    "Each has a scale of its own, so they were next to zero before they were rounded. Prune them "
    "in the float model to save time and space."
)


@audit_rule(
    "dead-channel",
    advice="If they are next to zero in the float model too, prune them to save time and space. "
    "If not, rounding erased them: use qlab.quantize with per_channel=True or more weight_bits.",
)
@worst_first
def dead_channel(graph: Graph) -> Scored:
    """Find channels in which every weight equals its zero point."""
    layers = [(weights, weights.dead) for weights in all_weights(graph)]
    in_model = sum(int(dead.sum()) for _, dead in layers)
    channels_in_model = sum(dead.size for _, dead in layers)
    for weights, dead in layers:
        if not (count := int(dead.sum())):
            continue
        # A channel with its own scale was zero before it was rounded, and costs the model only time
        # and space. Under a shared scale, rounding may have erased one that is needed.
        matters = is_widespread(in_model, channels_in_model) or (
            weights.share_one_scale and is_widespread(count, dead.size)
        )
        in_all = f" ({in_model:,} in the whole model)" if in_model > count else ""
        finding = Finding(
            weights.node,
            f"All weights are zero in {share(count, dead.size, 'channel')}{in_all}, "
            "so only the bias gets through there.",
            {
                "dead": count,
                "channels": dead.size,
                "dead_in_model": in_model,
                "indices": tuple(np.flatnonzero(dead).tolist()),
            },
            "warning" if matters else "info",
            "" if weights.share_one_scale else _FOR_A_SCALE_OF_ITS_OWN,
        )
        yield count / dead.size, finding
