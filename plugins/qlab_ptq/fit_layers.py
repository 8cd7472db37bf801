"""Go through a model layer by layer, and let each make up for the errors before it."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from qlab import (
    ABSENT,
    Array,
    Check,
    Decision,
    Error,
    Graph,
    GraphView,
    Node,
    OpDef,
    Patch,
    Tensor,
    computable_tensors,
    current_registry,
    inputs_by_role,
    progress,
    rule,
)
from qlab.quant import dequantize, quantize
from qlab_ptq.fit_one_layer import Fit, fit_layer
from qlab_ptq.layer_sums import Sums, run_node
from qlab_ptq.sampling import some_batches

_TRIAL_NAMES = ("weights?", "bias?")  # for constants that are not in the graph yet


class _Task(NamedTuple):
    """What is to be done at one layer."""

    weights: Tensor
    feedback: bool
    moves_bias: bool


def _fit_all(
    graph: Graph,
    *,
    data: Any = None,
    weight_rounding: Literal["auto", "nearest", "gptq"] = "auto",
    bias_correction: bool = True,
    overrides: Mapping[str, Mapping[str, Any]],
    skip: Collection[str],
) -> dict[str, Any]:
    """Fit each layer that is to get error feedback or a corrected bias."""
    ops = current_registry().ops
    if data is None or any(ops[node.op].stateful for node in graph.nodes if node.op in ops):
        return {"fits": {}}
    computable = set(computable_tensors(graph))
    nodes = [node for node in graph.order if node.outputs and computable.issuperset(node.outputs)]
    tasks = {}
    for node in nodes:
        weights = _planned_weights(graph.tensors, node, ops[node.op])
        if weights is None or node.name in skip:
            continue
        own = overrides.get(node.name, {})
        rounding = own.get("weight_rounding", weight_rounding)
        feedback = rounding == "gptq" or (rounding == "auto" and weights.code_type != "int8")
        has_bias = _bias_position(graph.tensors, node, ops[node.op]) is not None
        moves_bias = bool(own.get("bias_correction", bias_correction)) and has_bias
        if feedback or moves_bias:
            tasks[node.name] = _Task(weights, feedback, moves_bias)
    return {"fits": _fit_in_order(graph, nodes, tasks, some_batches(graph, data)) if tasks else {}}


def _fit_in_order(
    graph: Graph, nodes: list[Node], tasks: Mapping[str, _Task], batches: list[dict[str, Array]]
) -> dict[str, Fit]:
    """Run the float model, and beside it one that is rounded wherever the integer model will be."""
    ops = current_registry().ops
    count = len(batches)
    exact = {name: [batch[name] for batch in batches] for name in graph.inputs}
    noisy = {name: _rounded(graph.tensors[name], arrays) for name, arrays in exact.items()}
    reads_left = Counter(name for node in nodes for name in node.inputs)
    fits = {}
    with progress("Fitting the layers", len(nodes), " nodes") as advance:
        for node in nodes:
            fitted = node
            tensors = {name: graph.tensors[name] for name in (*node.present_inputs, *node.outputs)}
            if task := tasks.get(node.name):
                sums = Sums.of(graph, node, task.weights)
                fit = fits[node.name] = fit_layer(
                    sums, exact, noisy, count, feedback=task.feedback, moves_bias=task.moves_bias
                )
                if fit.error <= fit.plain_error:
                    fitted, added = _applied(node, ops[node.op], tensors, fit, _TRIAL_NAMES)
                    tensors |= {tensor.name: tensor for tensor in added}

            for values, each in ((exact, node), (noisy, fitted)):
                by_output = zip(*run_node(each, tensors, values, count), strict=True)
                values.update(zip(node.outputs, map(list, by_output), strict=True))
            for name in node.outputs:
                _check_rounding_is_survived(node, exact[name], noisy[name])
                noisy[name] = _rounded(tensors[name], noisy[name])

            reads_left.subtract(node.inputs)
            for name in [name for name in exact if reads_left[name] <= 0]:
                del exact[name], noisy[name]
            advance(1)
    return fits


@rule("fit-layers", guarantee="lossy", setup=_fit_all)
def fit_layers(graph: GraphView, node: Node, *, fits: Mapping[str, Fit]) -> Decision | None:
    """Round a layer's weights, perhaps with error feedback, and move its mean error to its bias."""
    fit = fits.get(node.name)
    if fit is None or fit.source not in node.inputs:  # once fitted, it reads other weights
        return None
    steps = []
    if fit.with_feedback:
        steps.append("round its weights with error feedback")
    if fit.bias_change is not None:
        steps.append("correct its bias")
    action = " and ".join(steps) or "round its weights"
    names = (graph.fresh_name("c"), graph.fresh_name("c"))
    fitted, added = _applied(node, graph.ops[node.op], graph.tensors, fit, names)
    # In three digits, since the last ones differ between processors.
    error, plain = (float(f"{value:.3g}") for value in (fit.error, fit.plain_error))
    check = Check("the error of its sums on the data", error, "<=", plain)
    return Decision(node, action, (check,), Patch((fitted,), added))


def _planned_weights(tensors: Mapping[str, Tensor], node: Node, op: OpDef) -> Tensor | None:
    """Give a layer's weights, if they are float constants that have their parameters."""
    weights = inputs_by_role(node, tensors).weights
    if len(weights) != 1 or len(node.outputs) != 1 or weights[0].data is None:
        return None
    return weights[0] if weights[0].quant and not weights[0].is_quantized else None


def _bias_position(tensors: Mapping[str, Tensor], node: Node, op: OpDef) -> int | None:
    """Give the place of a bias that is constant, or that the layer could be given."""
    for position, name in enumerate(op.complete(node).inputs):
        described = op.input_at(position)
        if described.role == "bias" and described.optional:
            return position if name == ABSENT or tensors[name].data is not None else None
    return None


def _applied(
    node: Node, op: OpDef, tensors: Mapping[str, Tensor], fit: Fit, names: tuple[str, str]
) -> tuple[Node, tuple[Tensor, ...]]:
    """Give the layer with its new weights and bias, and those two under these names."""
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


def _check_rounding_is_survived(node: Node, exact: list[Array], noisy: list[Array]) -> None:
    for before, after in zip(exact, noisy, strict=True):
        if after.dtype.kind == "f" and np.isnan(after).any() and not np.isnan(before).any():
            raise Error(
                f"{node} gives NaN once the values before it are rounded to codes, as when a "
                "divisor rounds to 0. Leave the nodes that lead up to it in float, with skip."
            )


def _rounded(tensor: Tensor, arrays: list[Array]) -> list[Array]:
    """Give a tensor's values as its codes will hold them."""
    if (params := tensor.quant) is None or tensor.is_quantized:
        return arrays
    return [dequantize(quantize(a, params, tensor.code_type or "int8"), params) for a in arrays]
