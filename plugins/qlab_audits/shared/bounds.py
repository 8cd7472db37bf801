"""The real values that each tensor can hold, as far as the model alone tells."""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from qlab import Graph, Tensor, inputs_by_role
from qlab.quant import ACTIVATION_BOUNDS, dequantize, representable_range
from qlab_audits.shared.nodes import defined_nodes, valid_params

Bounds: TypeAlias = tuple[float, float]

_UNBOUNDED = (-math.inf, math.inf)


def real_bounds(graph: Graph) -> Mapping[str, Bounds]:
    """Return the lowest and highest real value of each tensor. The bounds always hold 0.

    A tensor's own parameters may say too little: probabilities that were requantized to a wide
    range still lie in [0, 1]. So bounds pass through nodes that only move or convert values.
    """
    bounds: dict[str, Bounds] = {}

    def known(tensor: Tensor) -> Bounds:
        if tensor.name not in bounds:
            bounds[tensor.name] = _own_bounds(tensor)
        return bounds[tensor.name]

    for node, definition in defined_nodes(graph):
        inputs = [known(x) for x in inputs_by_role(node, graph.tensors).data]
        limits = [
            definition.fixed_range or _UNBOUNDED,
            ACTIVATION_BOUNDS.get(definition.activation_of(node), _UNBOUNDED),
        ]
        if inputs and (definition.converts or definition.keeps_quantization):
            limits.append((min(low for low, _ in inputs), max(high for _, high in inputs)))
        lows, highs = zip(known(graph.tensors[node.outputs[0]]), *limits, strict=True)
        bounds[node.outputs[0]] = (min(max(lows), 0.0), max(min(highs), 0.0))
    return bounds


def _own_bounds(tensor: Tensor) -> Bounds:
    """Return the bounds that a tensor's values or parameters give, without looking at any node."""
    params = valid_params(tensor)
    values = tensor.data
    if values is None:
        return representable_range(params, tensor.type_name) if params else _UNBOUNDED
    if params:
        values = dequantize(values, params, np.float64)
    if values.dtype.kind != "f" or not np.isfinite(values).all():
        return _UNBOUNDED
    return float(values.min(initial=0)), float(values.max(initial=0))
