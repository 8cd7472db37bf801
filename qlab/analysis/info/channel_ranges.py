"""How much of its representable range each channel of a node's weights uses."""

from dataclasses import dataclass

import numpy as np

from qlab.graph import Graph, Node, Tensor
from qlab.quant import block_ranges, dequantize
from qlab.registry import current_registry
from qlab.runtime import encoded_weights, inputs_by_role
from qlab.support.frozen import Array


@dataclass(frozen=True, eq=False)
class ChannelRanges:
    """The range that each channel's weights have `used`, and that their type can represent.

    Both are arrays with one real (lowest, highest) row per channel. For float weights,
    `representable` is None.
    """

    weights: Tensor
    used: Array
    representable: Array | None


def channel_ranges(graph: Graph, node: Node) -> ChannelRanges | None:
    """Measure a node's weights. Give None unless it has constant ones with usable parameters."""
    if not (all_weights := inputs_by_role(node, graph.tensors).weights):
        return None
    weights = encoded_weights(graph, node) or all_weights[0]
    axis = current_registry().ops[node.op].channel_axis(node)
    data = weights.data
    if data is None or data.ndim <= axis or not data.size or weights.quant_fault:
        return None

    def ends(values: Array) -> Array:
        rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
        return np.column_stack([rows.min(axis=1), rows.max(axis=1)]).astype(np.float64)

    if weights.quant is None or not weights.is_quantized:
        return ChannelRanges(weights, ends(data), None)
    lowest, highest = (
        ends(np.broadcast_to(weights.quant.spread(np.asarray(end), data.shape), data.shape))
        for end in block_ranges(weights.quant, weights.type_name)
    )
    representable = np.column_stack([lowest[:, 0], highest[:, 1]])
    return ChannelRanges(weights, ends(dequantize(data, weights.quant)), representable)
