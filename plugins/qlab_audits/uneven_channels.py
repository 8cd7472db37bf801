"""One scale over channels of very different sizes."""

import math

import numpy as np

from qlab import Finding, Graph, audit_rule
from qlab_audits.shared.findings import Scored, is_widespread, share, worst_first
from qlab_audits.shared.layers import all_weights

_LEAST_RATIO = 4  # channels of like size can differ by up to this factor through chance alone


@audit_rule(
    "uneven-channels",
    advice="Give each channel its own scale: qlab.quantize(float_graph, data, per_channel=True). "
    "A model that was trained with quantization may have adapted; qlab.compare shows the cost.",
)
@worst_first
def uneven_channels(graph: Graph) -> Scored:
    """Find channels that a shared scale leaves with under half the bits of the widest one.

    If the widest channel reaches the code 127, that is a channel whose codes stay within 11.
    Channels whose codes are all 0 are left to `dead-channel`.
    """
    for weights in all_weights(graph):
        channels, weights_per_channel = weights.codes.shape
        # A lone weight says nothing about its channel's size: some are always near zero.
        if not weights.share_one_scale or weights_per_channel == 1:
            continue
        peaks = np.abs(weights.centered).max(axis=1)
        widest = int(peaks.max())
        # Half the bits of a number are those of its square root: 11 steps beside 127.
        is_coarse = (peaks > 0) & (peaks < math.sqrt(widest)) & (peaks <= widest / _LEAST_RATIO)
        if not (coarse := int(is_coarse.sum())):
            continue
        narrowest = int(peaks[is_coarse].min())
        finding = Finding(
            weights.node,
            f"One weight scale leaves {share(coarse, channels, 'channel')} with under half the "
            f"bits: the widest reaches {widest:,} steps, the narrowest only {narrowest:,}.",
            {"coarse": coarse, "channels": channels, "widest": widest, "narrowest": narrowest},
            "warning" if is_widespread(coarse, channels) else "info",
        )
        yield coarse / channels, finding
