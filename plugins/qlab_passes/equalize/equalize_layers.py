"""Cross-layer equalization, after Nagel and others, "Data-Free Quantization" (2019).

With one scale for all of a layer's weights, a channel with small weights gets only a few codes. But
relu(s x) = s relu(x) for s > 0. So a channel may be made s times larger, if the next layer's
weights for it are made s times smaller. With the ranges r1 and r2 on the two sides, the factor
s = sqrt(r2 / r1) gives both the range sqrt(r1 r2).

Here the bias counts towards r1, as the weight of an input that is always 1. Training leaves some
channels with weights near 0 and an ordinary bias. By their weights alone they would get a huge
factor, and the bias would then stretch the range of the activations.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Array, Check, Decision, Graph, GraphView, Node, Patch, Tensor, inputs_by_role, rule
from qlab_passes.equalize import examples
from qlab_passes.equalize.links import WEIGHT_AXES, Link, link_from, weights_of
from qlab_passes.shared.checks import all_passed
from qlab_passes.shared.edits import with_inputs

_WORTH_IT = 1.05  # the least factor for which a pair is rewritten
_SETTLED = 1.005  # well below that, so that the pass does not take up its own result
_MOST_SWEEPS = 1000


def _with_skipped(graph: Graph, *, skip: Collection[str] = ()) -> Mapping[str, Any]:
    """The rule changes layers beyond its own node, so it has to know which to leave alone."""
    return {"skipped": skip}


@rule(
    "equalize-layers",
    guarantee="equal-over-reals",
    ops=WEIGHT_AXES,
    setup=_with_skipped,
    example=examples.equalize_layers,
)
def equalize_layers(graph: GraphView, node: Node, skipped: Collection[str]) -> Decision | None:
    """Scale each channel between two float layers, so that their weights for it match in range.

    A layer in the middle of a chain belongs to two pairs, so the whole chain is done in one step.
    The tensors within it hold other values afterwards, and get new names. It declines if:

    - an op between the layers does not commute with a scale. ReLU6 would cut a scaled channel at 6,
      and not at 6 s;
    - something else uses the channels, such as a skip connection;
    - the layers are not plain float ones, or the channels are mixed on the way;
    - the ranges match already.
    """
    link = link_from(graph, node)
    if link is None or link.second.name in skipped:
        return None
    action = f"equalize its channels with {link.second}"
    if not all_passed(link.checks):
        return Decision(node, action, link.checks)
    needed = _largest(_matching_factors(link, *_magnitudes(graph, [link])))
    checks = (
        *link.checks,
        Check("the largest factor that a channel needs", needed, ">", _WORTH_IT),
    )
    if not all_passed(checks):
        return Decision(node, action, checks)

    chain = [link]
    while (link := link_from(graph, chain[-1].second)) and all_passed(link.checks):
        if link.second.name in skipped:
            break
        chain.append(link)
    if len(chain) > 1:
        action += f", and so on to {chain[-1].second}"
    return Decision(node, action, checks, _patch(graph, chain, _chain_factors(graph, chain)))


def _magnitudes(graph: GraphView, chain: Sequence[Link]) -> list[Array]:
    """Return each layer's largest |weight| in each window, as a matrix (outputs, inputs).

    One more column holds the |bias|.
    """
    matrices = []
    for layer in (chain[0].first, *(link.second for link in chain)):
        weights, axes = weights_of(graph, layer)
        turned = np.moveaxis(np.abs(np.asarray(weights.data, np.float64)), axes, (0, 1))
        windows = turned.reshape(*turned.shape[:2], -1).max(axis=2)
        biases = inputs_by_role(layer, graph.tensors).bias
        bias = np.abs(np.asarray(biases[0].data)).ravel() if biases else 0
        matrices.append(np.column_stack([windows, np.broadcast_to(bias, len(windows))]))
    return matrices


def _matching_factors(link: Link, first: Array, second: Array) -> Array:
    """Return s = sqrt(r2 / r1) for each channel, from the two layers' magnitudes.

    A channel with no weights on one side keeps the factor 1, since no other would help.
    """
    assert link.channels is not None
    second = second[:, :-1]  # its own bias reads no channel
    depth = second.shape[1]  # a grouped or depthwise filter reads only its own group's inputs
    per_input = second.reshape(len(link.channels) // depth, -1, depth).max(axis=1).ravel()
    r1, r2 = first.max(axis=1), np.zeros(len(first))
    np.maximum.at(r2, link.channels, per_input)
    is_alive = (r1 > 0) & (r2 > 0) & np.isfinite(r1 + r2)
    return np.asarray(np.sqrt(np.divide(r2, r1, np.ones_like(r1), where=is_alive)))


def _largest(factors: Array) -> float:
    return float(max(factors.max(), 1 / factors.min()))


def _chain_factors(graph: GraphView, chain: Sequence[Link]) -> list[Array]:
    """Return each link's factors. Each pair upsets its neighbours, so sweep until none moves."""
    matrices = _magnitudes(graph, chain)
    totals = [np.ones(len(matrix)) for matrix in matrices[:-1]]
    for _ in range(_MOST_SWEEPS):
        largest = 1.0
        for place, link in enumerate(chain):
            first, second = matrices[place : place + 2]
            factors = _matching_factors(link, first, second)
            first *= factors[:, np.newaxis]
            second[:, :-1] /= _per_weight(link, factors, second[:, :-1].shape)
            totals[place] *= factors
            largest = max(largest, _largest(factors))
        if largest < _SETTLED:
            break
    return totals


def _per_weight(link: Link, factors: Array, shape: tuple[int, ...]) -> Array:
    """Return the factor of the channel that each (output, input) of the second layer reads."""
    by_group = factors[link.channels].reshape(-1, shape[1])
    return by_group if len(by_group) == 1 else np.repeat(by_group, shape[0] // len(by_group), 0)


def _patch(graph: GraphView, chain: Sequence[Link], factors: Sequence[Array]) -> Patch:
    """Return the patch with scaled copies of the weights and biases, which others may share."""
    within = [node for link in chain for node in (link.first, *link.between)]
    names = {node.outputs[0]: graph.fresh_name(f"{node.outputs[0]}_") for node in within}
    tensors = [replace(graph.tensors[old], name=new) for old, new in names.items()]
    nodes = {node.name: node for node in (*within, chain[-1].second)}

    for place, layer in enumerate((chain[0].first, *(link.second for link in chain))):
        weights, axes = weights_of(graph, layer)
        # With the axes (..., outputs, inputs), the factors broadcast over the window.
        turned = np.moveaxis(np.asarray(weights.data, np.float64), axes, (-2, -1))
        scaled = {}
        if place > 0:
            turned = turned / _per_weight(chain[place - 1], factors[place - 1], turned.shape[-2:])
        if place < len(chain):
            turned = turned * factors[place][:, np.newaxis]
            for bias in inputs_by_role(layer, graph.tensors).bias:
                scaled[bias.name] = bias.data * factors[place]
        scaled[weights.name] = np.moveaxis(turned, (-2, -1), axes)
        copies = {name: graph.fresh_name(f"{name}_") for name in scaled}
        tensors += [Tensor(copies[n], data=each.astype(np.float32)) for n, each in scaled.items()]
        nodes[layer.name] = with_inputs(layer, copies)

    renamed = (
        replace(with_inputs(node, names), outputs=(names.get(node.outputs[0], node.outputs[0]),))
        for node in nodes.values()
    )
    return Patch(tuple(renamed), tuple(tensors))
