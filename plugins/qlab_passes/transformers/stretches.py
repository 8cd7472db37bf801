"""Cutting a transformer into the stretches that lie between its layers.

A stretch is a connected set of float tensors with no layer inside: the residual stream with its
normalizations, one attention with its reshapes, or one activation function. It is rounded as a
whole or not at all, since each change between codes and floats costs time and adds error.
"""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from qlab import (
    Graph,
    Node,
    computable_tensors,
    constant_tensors,
    inputs_by_role,
    prepare,
    samples_of,
)
from qlab_passes.shared.lookups import is_float
from qlab_passes.transformers.recognize_attention import is_attention
from qlab_passes.transformers.recognize_normalization import spread_at

PART_OPS = ("layer_norm", "rms_norm", "instance_norm", "attention")

_SAMPLES = 8  # outliers sit in the same channels in every sample


class Stretch(NamedTuple):
    """Some connected tensors, and the nodes between them."""

    tensors: tuple[str, ...]
    nodes: tuple[Node, ...]


def is_part(graph: Graph, node: Node) -> bool:
    """Tell whether a node is a normalization or an attention, or the heart of a spelt-out one."""
    return node.op in PART_OPS or is_attention(graph, node) or spread_at(graph, node) is not None


def is_layer(graph: Graph, node: Node) -> bool:
    """Tell whether a node has stored weights."""
    return any(each.data is not None for each in inputs_by_role(node, graph.tensors).weights)


def is_transformer(graph: Graph) -> bool:
    """Tell whether a model has such a part, and keeps most of its weights in dense layers."""
    dense = others = 0
    for node in graph.nodes:
        weights = inputs_by_role(node, graph.tensors).weights
        size = sum(each.data.size for each in weights if each.data is not None)
        if node.op == "fully_connected":
            dense += size
        else:
            others += size
    return dense > others and any(is_part(graph, node) for node in graph.nodes)


def stretches(graph: Graph) -> Iterator[Stretch]:
    """Yield the stretches. Each computed float tensor is in exactly one."""
    constants, seen = constant_tensors(graph), set[str]()

    def floats(names: Collection[str]) -> list[str]:
        return [n for n in names if n not in constants and is_float(graph.tensors[n])]

    for first in floats(graph.tensors):
        if first in seen:
            continue
        seen.add(first)
        tensors, nodes = [first], dict[str, Node]()
        for name in tensors:
            for node in filter(None, (graph.producer(name), *graph.readers(name))):
                if node.name not in nodes and not is_layer(graph, node):
                    nodes[node.name] = node
                    new = set(floats((*node.present_inputs, *node.outputs))) - seen
                    tensors += sorted(new)
                    seen |= new
        yield Stretch(tuple(tensors), tuple(nodes.values()))


def typical_shares(graph: Graph, data: Any) -> dict[str, float]:
    """Return how much of each float tensor's range its median channel spans, on a few samples.

    The channels are the last axis. Codes are spread over the whole range, so a share of 1/16 leaves
    most channels four bits fewer. Tensors that are kept exact, or have one channel, are left out.
    """
    tensors = (graph.tensors[name] for name in computable_tensors(graph))
    names = [
        tensor.name
        for tensor in tensors
        if is_float(tensor) and not tensor.float_because and ((tensor.shape or (1,))[-1] or 1) > 1
    ]
    if data is None or not names:
        return {}
    runner, lows, highs = prepare(graph, outputs=names), dict[str, Any](), dict[str, Any]()
    for sample in itertools.islice(samples_of(graph, data, singly=True), _SAMPLES):
        result = runner(sample)
        for name in names:
            rows = result[name].reshape(-1, result[name].shape[-1])
            lows[name] = np.minimum(lows.get(name, np.inf), rows.min(0, initial=np.inf))
            highs[name] = np.maximum(highs.get(name, -np.inf), rows.max(0, initial=-np.inf))
    with np.errstate(all="ignore"):
        wholes = {name: max(highs[name].max(), 0) - min(lows[name].min(), 0) for name in names}
        shares = {name: np.median(highs[name] - lows[name]) / wholes[name] for name in names}
    return {name: float(share) for name, share in shares.items() if np.isfinite(share)}
