"""The pass `fit-layers`: GPTQ and bias correction."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from qlab import (
    ABSENT,
    Array,
    Check,
    Decision,
    Graph,
    GraphView,
    Node,
    OpDef,
    Patch,
    Tensor,
    current_registry,
    inputs_by_role,
    rule,
)
from qlab_ptq import examples
from qlab_ptq.digits import in_three_digits
from qlab_ptq.fit_one_layer import Fit, fit_layer
from qlab_ptq.layer_sums import LayerSums, Values
from qlab_ptq.sampling import batches_for_fitting
from qlab_ptq.side_by_side import Replacement, fittable_nodes, side_by_side

_TEMPORARY_NAMES = ("weights?", "bias?")  # for constants that are not in the graph yet


class _Task(NamedTuple):
    """What to do at one layer: round its weights by GPTQ, correct its bias, or both."""

    weights: Tensor
    gptq: bool
    correct_bias: bool


def _fit_all(
    graph: Graph,
    *,
    data: Any = None,
    weight_rounding: Literal["auto", "nearest", "gptq"] = "auto",
    bias_correction: bool = True,
    overrides: Mapping[str, Mapping[str, Any]],
    skip: Collection[str],
) -> dict[str, Any]:
    """Fit each layer that is to get GPTQ or a corrected bias, and return the rule's `fits`.

    "auto" means GPTQ below 8 bits. Without `data`, or in a model with state, nothing is fitted.
    """
    ops = current_registry().ops
    nodes = [] if data is None else fittable_nodes(graph)
    tasks = {}
    for node in nodes:
        weights = _planned_weights(graph.tensors, node)
        if weights is None or node.name in skip:
            continue
        own = overrides.get(node.name, {})
        rounding = own.get("weight_rounding", weight_rounding)
        gptq = rounding == "gptq" or (rounding == "auto" and weights.code_type != "int8")
        has_bias = _bias_position(graph.tensors, node, ops[node.op]) is not None
        correct_bias = bool(own.get("bias_correction", bias_correction)) and has_bias
        if gptq or correct_bias:
            tasks[node.name] = _Task(weights, gptq, correct_bias)
    return {
        "fits": _fit_in_order(graph, nodes, tasks, batches_for_fitting(graph, data))
        if tasks
        else {}
    }


def _fit_in_order(
    graph: Graph, nodes: list[Node], tasks: Mapping[str, _Task], batches: list[dict[str, Array]]
) -> dict[str, Fit]:
    """Fit the layers that have a task, from first to last, and return the fits by node name."""
    fits = {}

    def fit_one(node: Node, float_values: Values, quantized_values: Values) -> Replacement:
        if (task := tasks.get(node.name)) is None:
            return node, ()
        fit = fits[node.name] = fit_layer(
            LayerSums.of(graph, node, task.weights),
            float_values,
            quantized_values,
            len(batches),
            gptq=task.gptq,
            correct_bias=task.correct_bias,
        )
        if fit.error <= fit.nearest_error:
            op = current_registry().ops[node.op]
            return _with_fit(node, op, graph.tensors, fit, _TEMPORARY_NAMES)
        return node, ()

    side_by_side(graph, nodes, batches, fit_one)
    return fits


@rule("fit-layers", guarantee="lossy", setup=_fit_all, example=examples.fit_layers)
def fit_layers(graph: GraphView, node: Node, *, fits: Mapping[str, Fit]) -> Decision | None:
    """Round a layer's weights, by GPTQ if asked, and add each channel's mean error to its bias.

        b += mean(sums of the float layer - sums of the quantized layer)

    `_fit_all` does the fitting once for the whole graph, and this rule puts each result in place.
    It declines a fit whose error on the data is larger than that of the nearest codes with the old
    bias. Without `data`, or in a model with state, all layers are left alone.
    """
    fit = fits.get(node.name)
    if fit is None or fit.source not in node.inputs:  # once fitted, it reads other weights
        return None
    steps = []
    if fit.used_gptq:
        steps.append("round its weights with error feedback")
    if fit.bias_change is not None:
        steps.append("correct its bias")
    action = " and ".join(steps) or "round its weights"
    names = (graph.fresh_name("c"), graph.fresh_name("c"))
    fitted, added = _with_fit(node, graph.ops[node.op], graph.tensors, fit, names)
    error, plain = in_three_digits(fit.error), in_three_digits(fit.nearest_error)
    check = Check("the error of its sums on the data", error, "<=", plain)
    return Decision(node, action, (check,), Patch((fitted,), added))


def _with_fit(
    node: Node, op: OpDef, tensors: Mapping[str, Tensor], fit: Fit, names: tuple[str, str]
) -> Replacement:
    """Return the layer with a fit's weights and bias, and those new constants under `names`."""
    inputs = list(op.complete(node).inputs)
    (weights_at,) = op.positions(node, "weights")
    added = [
        replace(tensors[inputs[weights_at]], name=names[0], data=fit.weights, quant=fit.params)
    ]
    inputs[weights_at] = names[0]
    if fit.bias_change is not None and (bias_at := _bias_position(tensors, node, op)) is not None:
        old = np.ravel(np.asarray(tensors[inputs[bias_at]].data)) if inputs[bias_at] else 0
        added.append(Tensor(names[1], data=np.asarray(old + fit.bias_change, np.float32)))
        inputs[bias_at] = names[1]
    return replace(node, inputs=tuple(inputs)), tuple(added)


def _bias_position(tensors: Mapping[str, Tensor], node: Node, op: OpDef) -> int | None:
    """Return which input is, or would be, a layer's bias. Return None if the bias is computed."""
    for position, name in enumerate(op.complete(node).inputs):
        described = op.input_at(position)
        if described.role == "bias" and described.optional:
            return position if name == ABSENT or tensors[name].data is not None else None
    return None


def _planned_weights(tensors: Mapping[str, Tensor], node: Node) -> Tensor | None:
    """Return a layer's weights if they are float constants with scales chosen, or else None."""
    weights = inputs_by_role(node, tensors).weights
    if len(weights) != 1 or len(node.outputs) != 1 or weights[0].data is None:
        return None
    return weights[0] if weights[0].quant and not weights[0].is_quantized else None
