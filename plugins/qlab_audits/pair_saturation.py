"""uint8 inputs times int8 weights, which x86 processors without VNNI can get wrong.

VNNI is a set of newer instructions that sum 8-bit products in an int32.
Without them, `vpmaddubsw` multiplies two neighbouring inputs by their weights and adds the two
products in an int16 that saturates. It works on raw codes: zero points come in later.
"""

import numpy as np

from qlab import Finding, Graph, audit_rule
from qlab.quant import code_range
from qlab_audits.shared.findings import Scored, share, worst_first
from qlab_audits.shared.layers import IntegerLayer, integer_layers
from qlab_audits.shared.nodes import output_of, runtime_of

_HIGHEST_INPUT = code_range("uint8")[1]
_LOWEST_SUM, _HIGHEST_SUM = code_range("int16")
_EXACT_OPS = ("depthwise_conv2d", "conv_integer")  # ONNX Runtime's kernels for these never saturate


@audit_rule(
    "pair-saturation",
    advice="qlab computes the exact sum, so that runtime may differ from it. Keep the weights "
    "within 7 bits (reduce_range=True in ONNX Runtime's quantizer), store them as uint8, or set "
    "session.x64quantprecision to 1 at the optimization level EXTENDED or above.",
)
@worst_first
def pair_saturation(graph: Graph) -> Scored:
    """Find uint8 x int8 layers with two neighbouring weights whose products can exceed an int16.

    A default session also makes such layers of a QDQ file's int8 ones. That is only for
    information, since the file itself is sound.
    """
    for layer in integer_layers(graph):
        if layer.weights.tensor.type_name != "int8" or layer.node.op in _EXACT_OPS:
            continue
        if layer.x.type_name != "uint8" and not _becomes_uint8(graph, layer):
            continue
        codes = layer.weights.codes.astype(np.int32)
        # One product always fits, so only two weights of one sign, both at 255, can be too much.
        sums = _HIGHEST_INPUT * (codes[:, :-1:2] + codes[:, 1::2])
        at_risk = sums[(sums < _LOWEST_SUM) | (sums > _HIGHEST_SUM)]
        if not at_risk.size:
            continue
        worst = int(at_risk[np.abs(at_risk).argmax()])
        limit = _HIGHEST_SUM if worst > 0 else _LOWEST_SUM
        finding = Finding(
            layer.node,
            f"Under ONNX Runtime on x86 without VNNI, {share(at_risk.size, sums.size, 'pair')} of "
            f"uint8 x int8 products can saturate: a sum of {worst:,} would become {limit:,}.",
            {"at_risk": at_risk.size, "pairs": sums.size, "worst": worst, "limit": limit},
            "warning" if layer.x.type_name == "uint8" else "info",
        )
        score = at_risk.size / sums.size  # the worst finding is listed first
        yield score, finding


def _becomes_uint8(graph: Graph, layer: IntegerLayer) -> bool:
    """Tell whether a session fuses a file's int8 QDQ layer, which it does only as a uint8 one."""
    runtime, node = runtime_of(graph), layer.node
    is_qdq = layer.x.type_name == "int8" and bool(node.origin) and not node.stored_on_codes
    codes = [layer.x, output_of(graph, node)]
    return bool(is_qdq and runtime and runtime.fuses and runtime.fuses(graph, node, codes))
