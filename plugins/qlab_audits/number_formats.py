"""Weights that sit badly in their number format: outliers in blocks, and too short rows."""

from collections.abc import Iterator

import numpy as np

from qlab import Finding, Graph, Node, QuantParams, Tensor, audit_rule, encoded_weights
from qlab.quant import Blocks, dequantize
from qlab_audits.shared.findings import Scored, is_widespread, share, worst_first

_LEAST_BLOCK = 16  # in a shorter one, most weights may be small by chance
_MOST_WASTE = 2  # the true bits for each weight, over the bits of its code


@audit_rule(
    "outlier-blocks",
    advice="If the others are next to zero in the float model too, nothing is lost. If not, use "
    "shorter blocks or more bits there, with overrides=. qlab.compare shows the cost.",
)
@worst_first
def outlier_blocks(graph: Graph) -> Scored:
    """Find layers with blocks in which one large weight leaves most others at the level nearest 0.

    Formats of 8 bits or more have levels to spare, and are left alone.
    """
    for node, codes, params, blocks in _blocked_weights(graph):
        grid = params.grid(codes.type_name)
        data = np.asarray(codes.data)
        if grid.bits >= 8:
            continue
        sizes = np.abs(blocks.split(dequantize(data, params)))
        step = np.abs(params.scales().ravel()) * np.diff(grid.levels).min()
        is_weight = blocks.split(np.ones(data.shape, bool))  # and not padding
        is_tiny, lengths = is_weight & (sizes < step[:, np.newaxis] / 2), is_weight.sum(axis=1)
        is_flattened = (is_tiny.sum(axis=1) > 0.75 * lengths) & sizes.any(axis=1)
        is_flattened &= lengths >= _LEAST_BLOCK
        count, total = int(is_flattened.sum()), int(np.count_nonzero(lengths))
        if count:
            finding = Finding(
                node,
                f"In {share(count, total, 'block')} of its {codes.format_name} weights, the "
                "largest sets a scale at which over three quarters of the rest round to 0.",
                {"flattened": count, "blocks": total, "format": codes.format_name},
                "warning" if is_widespread(count, total) else "info",
            )
            yield count / total, finding


@audit_rule(
    "short-blocks",
    severity="info",
    advice="A short block costs as much as a full one. Give such a layer a scale for each channel: "
    "overrides={name: {'weights': 'int8'}}.",
)
@worst_first
def short_blocks(graph: Graph) -> Scored:
    """Find layers whose rows are so short that scales and padding double the weights' size."""
    for node, codes, params, blocks in _blocked_weights(graph):
        shape = np.shape(np.asarray(codes.data))
        bits, own = 8 * codes.stored_bytes / np.prod(shape), params.grid(codes.type_name).bits
        if bits >= _MOST_WASTE * own and not blocks.divide(shape):
            length = blocks.matrix_shape(shape)[1]
            finding = Finding(
                node,
                f"Its rows of {length:,} do not fill the blocks of {codes.format_name}, so each "
                f"{own}-bit weight takes {bits:.3g} bits.",
                {"bits_per_value": float(bits), "row": length, "format": codes.format_name},
            )
            yield float(bits), finding


def _blocked_weights(graph: Graph) -> Iterator[tuple[Node, Tensor, QuantParams, Blocks]]:
    for node in graph.order:
        codes = encoded_weights(graph, node)
        if codes and codes.quant and codes.quant.blocks and not codes.quant_fault:
            yield node, codes, codes.quant, codes.quant.blocks
