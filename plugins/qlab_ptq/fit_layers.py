"""The pass `fit-layers`: GPTQ and bias correction."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from qlab import (
    Check,
    Decision,
    Graph,
    GraphView,
    Node,
    Patch,
    Tensor,
    current_registry,
    inputs_by_role,
    rule,
)
from qlab_ptq import examples
from qlab_ptq.fit_one_layer import Fit
from qlab_ptq.layer_by_layer import Task, bias_position, fit_in_order, fittable_nodes, with_fit
from qlab_ptq.sampling import batches_for_fitting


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
        has_bias = bias_position(graph.tensors, node, ops[node.op]) is not None
        correct_bias = bool(own.get("bias_correction", bias_correction)) and has_bias
        if gptq or correct_bias:
            tasks[node.name] = Task(weights, gptq, correct_bias)
    return {
        "fits": fit_in_order(graph, nodes, tasks, batches_for_fitting(graph, data)) if tasks else {}
    }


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
    fitted, added = with_fit(node, graph.ops[node.op], graph.tensors, fit, names)
    # In three digits, since the last ones differ between processors.
    error, plain = (float(f"{value:.3g}") for value in (fit.error, fit.nearest_error))
    check = Check("the error of its sums on the data", error, "<=", plain)
    return Decision(node, action, (check,), Patch((fitted,), added))


def _planned_weights(tensors: Mapping[str, Tensor], node: Node) -> Tensor | None:
    """Return a layer's weights if they are float constants with scales chosen, or else None."""
    weights = inputs_by_role(node, tensors).weights
    if len(weights) != 1 or len(node.outputs) != 1 or weights[0].data is None:
        return None
    return weights[0] if weights[0].quant and not weights[0].is_quantized else None
