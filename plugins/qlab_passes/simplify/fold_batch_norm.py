"""Fold a batch norm into the weights and the bias of the layer before it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, inputs_by_role, rule
from qlab_passes.shared.checks import all_passed, either, only_reader
from qlab_passes.shared.lookups import fused_activation, is_float
from qlab_passes.simplify import examples


@rule(
    "fold-batch-norm",
    guarantee="equal-over-reals",
    ops=["batch_norm", "mul", "add"],
    example=examples.fold_batch_norm,
)
def fold_batch_norm(graph: GraphView, node: Node) -> Decision | None:
    """Fold a factor and an offset per channel into a layer: a (w x + b) + c = (a w) x + (a b + c).

    The factor a and the offset c may come as a `batch_norm`, or as the `mul` and `add` by a
    constant that converters write for one. It declines if:

    - something else uses the layer's output, which would change;
    - the layer has a fused activation, which stands between the two;
    - the layer's weights or bias are not float constants;
    - a or c varies within a channel, whose outputs all share their weights and bias.
    """
    varying = [name for name in node.present_inputs if graph.tensors[name].data is None]
    layer = graph.producer(varying[0]) if len(varying) == 1 else None
    if layer is None or (node.op == "batch_norm" and varying[0] != node.inputs[0]):
        return None
    layer_output = graph.tensors[varying[0]]
    _, weights, bias = inputs_by_role(layer, graph.tensors)
    if len(weights) != 1 or not is_float(layer_output):
        return None
    definition = graph.ops[layer.op]
    if [each.role for each in definition.inputs].count("bias") != 1:
        return None

    are_known = all(each.data is not None and is_float(each) for each in (*weights, *bias))
    factor, offset = _factor_and_offset(graph, node, layer_output.name)
    is_image = "layout" in definition.attrs
    rank = len((weights[0] if is_image else layer_output).shape or (0,))
    is_per_channel = _is_per_channel(node, layer, rank, factor, offset)
    checks = (
        only_reader(graph, layer_output.name),
        Check("the layer's activation", definition.activation_of(layer), "==", "none"),
        either("each of the layer's parameters", are_known, "a float constant", "something else"),
        either("its constant", is_per_channel, "per channel", "per position"),
    )
    action = f"fold it into {layer}"
    if not all_passed(checks):
        return Decision(node, action, checks)

    folded, constants = _scaled_and_shifted(graph, layer, factor, offset)
    folded = replace(folded, outputs=node.outputs)
    if (activation := fused_activation(node)) != "none":
        folded = folded.with_attrs(activation=activation)
    return Decision(node, action, checks, Patch((folded,), constants, (node.name,)))


def _is_per_channel(node: Node, layer: Node, rank: int, factor: Any, offset: Any) -> bool:
    """Tell whether the factor and the offset are the same everywhere within a channel."""
    from_the_end = rank - 1 if layer.attrs.get("layout") == "NCHW" else 1  # where the channels are
    if node.op == "batch_norm":
        return bool(node.attrs.get("axis", -1) % rank == rank - from_the_end)
    shape = np.broadcast_shapes(np.shape(factor), np.shape(offset), (1,) * from_the_end)
    return len(shape) <= rank and math.prod(shape) == shape[-from_the_end]


def _scaled_and_shifted(
    graph: GraphView, layer: Node, factor: Any, offset: Any
) -> tuple[Node, tuple[Tensor, ...]]:
    """Return the layer with the weights a w and the bias a b + c, and those two new constants."""
    definition = graph.ops[layer.op]
    roles = [each.role for each in definition.inputs]
    weights_at, bias_at = roles.index("weights"), roles.index("bias")
    inputs = list(definition.complete(layer).inputs)
    weights = np.asarray(graph.tensors[inputs[weights_at]].data)
    bias = np.ravel(np.asarray(graph.tensors[inputs[bias_at]].data)) if inputs[bias_at] else 0

    axis = definition.channel_axis(layer)
    factor = np.broadcast_to(np.ravel(factor), weights.shape[axis])
    weights = np.moveaxis(np.moveaxis(weights, axis, -1) * factor, -1, axis)
    bias = factor * bias + np.ravel(offset)

    new_weights = Tensor(graph.fresh_name("c"), data=weights.astype(np.float32))
    new_bias = Tensor(graph.fresh_name("c"), data=np.asarray(bias, np.float32))
    inputs[weights_at], inputs[bias_at] = new_weights.name, new_bias.name
    return replace(layer, inputs=tuple(inputs)), (new_weights, new_bias)


def _factor_and_offset(graph: GraphView, node: Node, varying: str) -> tuple[Any, Any]:
    """Return a and c such that the node computes a x + c, where x is the tensor `varying`."""
    constants = [np.asarray(graph.tensors[n].data, np.float64) for n in node.inputs if n != varying]
    if node.op == "mul":
        return constants[0], 0.0
    if node.op == "add":
        return 1.0, constants[0]
    scale, offset, mean, variance = constants
    factor = scale / np.sqrt(variance + graph.ops[node.op].complete(node).attrs["epsilon"])
    return factor, offset - mean * factor
