"""Fold a batch norm into the weights and the bias of the layer before it."""

from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Check, Decision, GraphView, Node, Patch, Tensor, rule
from qlab_passes.checks import all_passed, only_reader
from qlab_passes.lookups import fused_activation, is_float, tensors_with_role


@rule("fold-batch-norm", guarantee="equal-over-reals", ops=["batch_norm", "mul", "add"])
def fold_batch_norm(graph: GraphView, node: Node) -> Decision | None:
    """Fold a factor and an offset per channel into a layer: a (w x + b) + c = (a w) x + (a b + c).

    They may come as a `batch_norm`, or as the `mul` and `add` that converters write for one.
    """
    varying = [name for name in node.present_inputs if graph.tensors[name].data is None]
    layer = graph.producer(varying[0]) if len(varying) == 1 else None
    if layer is None or (node.op == "batch_norm" and varying[0] != node.inputs[0]):
        return None
    definition, weights = graph.ops.get(layer.op), tensors_with_role(graph, layer, "weights")
    slots = (
        [i for i, each in enumerate(definition.inputs) if each.role == "bias"] if definition else []
    )
    if (
        definition is None
        or len(weights) != 1
        or len(slots) != 1
        or not is_float(graph.tensors[varying[0]])
    ):
        return None

    parameters = [*weights, *tensors_with_role(graph, layer, "bias")]
    known = all(each.data is not None and is_float(each) for each in parameters)
    factor, offset = _factor_and_offset(graph, node, varying[0])
    rank = len(graph.tensors[varying[0]].shape or (0,))
    behind = 2 if layer.attrs.get("layout") == "NCHW" else 0  # axes after the channels
    if node.op == "batch_norm":
        per_channel = node.attrs.get("axis", -1) % rank == rank - 1 - behind
    else:
        shape = np.broadcast_shapes(np.shape(factor), np.shape(offset), (1,) * (behind + 1))
        per_channel = len(shape) <= rank and np.prod(shape) == shape[-1 - behind]
    checks = (
        only_reader(graph, varying[0]),
        Check("the layer's activation", definition.activation_of(layer), "==", "none"),
        Check(
            "each of the layer's parameters",
            "a float constant" if known else "something else",
            "==",
            "a float constant",
        ),
        Check(
            "its constant", "per channel" if per_channel else "per position", "==", "per channel"
        ),
    )
    action = f"fold it into {layer}"
    if not all_passed(checks):
        return Decision(node, action, checks)

    position = definition.positions(layer, "weights")[0]
    axis, old = definition.channel_axis(layer), np.asarray(weights[0].data)
    factor, offset = (np.broadcast_to(np.ravel(x), old.shape[axis]) for x in (factor, offset))
    bias = np.ravel(np.asarray(parameters[1].data)) if len(parameters) > 1 else 0
    values = {
        position: np.moveaxis(np.moveaxis(old, axis, -1) * factor, -1, axis),
        slots[0]: factor * bias + offset,
    }
    new = {
        at: Tensor(graph.fresh_name("c"), data=data.astype(np.float32))
        for at, data in values.items()
    }
    inputs = [
        new[at].name if at in new else name
        for at, name in enumerate(definition.complete(layer).inputs)
    ]
    folded = replace(layer, inputs=tuple(inputs), outputs=node.outputs)
    if (activation := fused_activation(node)) != "none":
        folded = folded.with_attrs(activation=activation)
    return Decision(node, action, checks, Patch((folded,), tuple(new.values()), (node.name,)))


def _factor_and_offset(graph: GraphView, node: Node, varying: str) -> tuple[Any, Any]:
    constants = [np.asarray(graph.tensors[n].data, np.float64) for n in node.inputs if n != varying]
    if node.op != "batch_norm":
        return (constants[0], 0.0) if node.op == "mul" else (1.0, constants[0])
    scale, offset, mean, variance = constants
    factor = scale / np.sqrt(variance + graph.ops[node.op].complete(node).attrs["epsilon"])
    return factor, offset - mean * factor
