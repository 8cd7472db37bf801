"""A bias that did not fit its type, and was cut off."""

import numpy as np

from qlab import Finding, Graph, audit_rule, inputs_by_role
from qlab.quant import code_range
from qlab_audits.shared.findings import Scored, is_widespread, share, worst_first
from qlab_audits.shared.layers import stored_codes
from qlab_audits.shared.nodes import defined_nodes

# A converter that clips in float32 stops at the last float32 below the limit: 2**31 - 128.
_NEAR_THE_LIMIT = 1 - 2.0**-24


@audit_rule(
    "bias-saturation",
    severity="error",
    advice="A bias is counted in steps of the input's scale times the weights'. Widen the weight "
    "scale of these channels until it fits, as qlab.quantize(float_graph, data) does.",
)
@worst_first
def bias_saturation(graph: Graph) -> Scored:
    """Find int32 and int64 biases at the limit of their type.

    A bias of 8 or 16 bits is left alone: its own scale is chosen so that it reaches the limit.
    """
    for node, _ in defined_nodes(graph):
        for given in inputs_by_role(node, graph.tensors).bias:
            bias = stored_codes(graph, given)
            if bias is None or bias.type_name not in ("int32", "int64"):
                continue
            codes = np.ravel(np.asarray(bias.data))
            limit = -code_range(bias.type_name)[0]
            stuck = np.flatnonzero(np.abs(codes.astype(np.float64)) >= limit * _NEAR_THE_LIMIT)
            if not stuck.size:
                continue
            channel = int(stuck[0])
            code = int(codes[channel])
            finding = Finding(
                node,
                f"The bias is cut off at the {bias.type_name} limit in "
                f"{share(stuck.size, codes.size, 'channel')}: channel {channel} holds {code:,}.",
                {"saturated": stuck.size, "channels": codes.size, "channel": channel, "bias": code},
                "error" if is_widespread(stuck.size, codes.size) else "warning",
            )
            yield stuck.size / codes.size, finding
