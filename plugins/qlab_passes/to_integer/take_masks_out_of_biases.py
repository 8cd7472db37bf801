"""Take a mask out of a layer's bias, so that the layer can go to integers."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Decision, Graph, GraphView, Node, Patch, Tensor, inputs_by_role, rule
from qlab_passes.shared.edits import with_inputs
from qlab_passes.shared.lookups import fused_activation
from qlab_passes.to_integer import examples
from qlab_passes.to_integer.exact_values.sentinels import HIGHEST_SENTINEL, sentinel_constants


def _find(graph: Graph) -> dict[str, Any]:
    """Return the rule's `sentinels`: the constants with values that stand for minus infinity."""
    return {"sentinels": set(sentinel_constants(graph))}


@rule(
    "take-masks-out-of-biases",
    guarantee="equal-over-reals",
    setup=_find,
    example=examples.take_masks_out_of_biases,
)
def take_masks_out_of_biases(
    graph: GraphView, node: Node, *, sentinels: Collection[str]
) -> Decision | None:
    """Move the values that stand for minus infinity from a bias to an `add` of their own.

        layer(x, bias=[0.3, -10000])      becomes      add(layer(x, bias=[0.3, 0]), [0, -10000])

    The layer's output then has an ordinary range, and only the `add` has to stay in float. It
    never declines. A layer with a fused activation is left alone.
    """
    biases = inputs_by_role(node, graph.tensors).bias
    if len(biases) != 1 or biases[0].name not in sentinels or fused_activation(node) != "none":
        return None
    values, output = np.ravel(np.asarray(biases[0].data)), graph.tensors[node.outputs[0]]
    is_masked = values <= HIGHEST_SENTINEL
    if not is_masked.any() or output.shape is None:
        return None
    axes_behind_channels = len(output.shape) - 2 if node.attrs.get("layout") == "NCHW" else 0
    spread = np.where(is_masked, values, 0).reshape(-1, *[1] * axes_behind_channels)
    mask = Tensor(graph.fresh_name("c"), data=spread)
    bias = Tensor(graph.fresh_name("c"), data=np.where(is_masked, 0, values))
    sums = replace(output, name=graph.fresh_name("t"), origin={})
    layer = replace(with_inputs(node, {biases[0].name: bias.name}), outputs=(sums.name,))
    add = Node(graph.fresh_name("add_"), "add", (sums.name, mask.name), node.outputs)
    action = f"move {is_masked.sum()} of the {values.size} values of its bias to an add"
    return Decision(node, action, (), Patch((layer, add), (mask, bias, sums)))
