"""Go through a model layer by layer, and let each make up for the errors before it."""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal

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
    computable_tensors,
    current_registry,
    progress,
    rule,
    samples_of,
)
from qlab.quant import dequantize, quantize
from qlab_ptq.fitting import Fit, fit_layer
from qlab_ptq.one_node import Sums, run_node

# All samples' values are held at once, for one layer at a time.
_MOST_SAMPLES, _MOST_VALUES, _VALUES_AT_ONCE = 512, 1 << 25, 1 << 17


def _fit_all(
    graph: Graph,
    *,
    data: Any = None,
    weight_rounding: Literal["auto", "nearest", "gptq"] = "auto",
    bias_correction: bool = True,
    overrides: Mapping[str, Mapping[str, Any]],
    skip: Collection[str],
) -> dict[str, Any]:
    """Run the float model, and beside it one that is rounded wherever the integer model will be."""
    ops, computable = current_registry().ops, set(computable_tensors(graph))
    nodes = [node for node in graph.order if node.outputs and computable.issuperset(node.outputs)]
    wishes = {}
    for node in nodes:
        if node.name not in skip and (
            weights := _planned_weights(graph.tensors, node, ops[node.op])
        ):
            own = overrides.get(node.name, {})
            rounding = own.get("weight_rounding", weight_rounding)
            feedback = rounding == "gptq" or (rounding == "auto" and weights.code_type != "int8")
            has_bias = _bias_position(graph.tensors, node, ops[node.op]) is not None
            moves_bias = bool(own.get("bias_correction", bias_correction)) and has_bias
            if feedback or moves_bias:
                wishes[node.name] = (weights, feedback, moves_bias)
    if data is None or not wishes or any(op.stateful for n in graph.nodes if (op := ops.get(n.op))):
        return {"fits": {}}

    samples, fits = _some_samples(graph, data), {}
    count, reads_left = len(samples), Counter(name for node in nodes for name in node.inputs)
    exact = {name: [sample[name] for sample in samples] for name in graph.inputs}
    noisy = {name: _rounded(graph.tensors[name], arrays) for name, arrays in exact.items()}
    with progress("Fitting the layers", len(nodes), " nodes") as advance:
        for node in nodes:
            fitted, tensors = (
                node,
                {n: graph.tensors[n] for n in (*node.present_inputs, *node.outputs)},
            )
            if node.name in wishes:
                weights, feedback, moves_bias = wishes[node.name]
                sums = Sums.of(graph, node, weights)
                fit = fit_layer(sums, exact, noisy, count, feedback=feedback, moves_bias=moves_bias)
                if fit.error <= fit.plain_error:
                    fitted, added = _applied(
                        node, ops[node.op], tensors, fit, ("weights?", "bias?")
                    )
                    tensors |= {tensor.name: tensor for tensor in added}
                fits[node.name] = (weights.name, fit)
            for values, each in ((exact, node), (noisy, fitted)):
                outputs = zip(*run_node(each, tensors, values, count), strict=True)
                values.update(zip(node.outputs, map(list, outputs), strict=True))
            noisy |= {name: _rounded(tensors[name], noisy[name]) for name in node.outputs}
            reads_left.subtract(node.inputs)
            for name in [name for name in exact if reads_left[name] <= 0]:
                del exact[name], noisy[name]
            advance(1)
    return {"fits": fits}


@rule("fit-layers", guarantee="lossy", setup=_fit_all)
def fit_layers(
    graph: GraphView, node: Node, *, fits: Mapping[str, tuple[str, Fit]]
) -> Decision | None:
    """Round a layer's weights, perhaps with error feedback, and move its mean error to its bias."""
    if node.name not in fits or fits[node.name][0] not in node.inputs:
        return None
    _, fit = fits[node.name]
    steps = ["round its weights with error feedback"] * fit.with_feedback
    steps += ["correct its bias"] * (fit.bias_change is not None)
    names = (graph.fresh_name("c"), graph.fresh_name("c"))
    fitted, added = _applied(node, graph.ops[node.op], graph.tensors, fit, names)
    # In three digits, since the last ones differ between processors.
    error, plain = (float(f"{value:.3g}") for value in (fit.error, fit.plain_error))
    check = Check("the error of its sums on the data", error, "<=", plain)
    return Decision(
        node, " and ".join(steps) or "round its weights", (check,), Patch((fitted,), added)
    )


def _planned_weights(tensors: Mapping[str, Tensor], node: Node, op: OpDef) -> Tensor | None:
    """Give a layer's weights, if they are float constants that have their parameters."""
    weights = [tensors[node.inputs[position]] for position in op.positions(node, "weights")]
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
    inputs, (at,) = list(op.complete(node).inputs), op.positions(node, "weights")
    added = {at: replace(tensors[inputs[at]], name=names[0], data=fit.weights, quant=fit.params)}
    if fit.bias_change is not None and (at_bias := _bias_position(tensors, node, op)) is not None:
        old = np.ravel(np.asarray(tensors[inputs[at_bias]].data)) if inputs[at_bias] else 0
        added[at_bias] = Tensor(names[1], data=np.asarray(old + fit.bias_change, np.float32))
    renamed = tuple(added[i].name if i in added else name for i, name in enumerate(inputs))
    return replace(node, inputs=renamed), tuple(added.values())


def _rounded(tensor: Tensor, arrays: list[Array]) -> list[Array]:
    if (params := tensor.quant) is None or tensor.is_quantized:
        return arrays
    return [dequantize(quantize(a, params, tensor.code_type or "int8"), params) for a in arrays]


def _some_samples(graph: Graph, data: Any) -> list[dict[str, Array]]:
    """Give as many samples as fit the memory, spread evenly over the data."""
    varying = [tensor for tensor in graph.tensors.values() if tensor.data is None]
    largest = max(math.prod(size or 1 for size in tensor.shape or ()) for tensor in varying)
    most, stride = min(max(_MOST_VALUES // largest, 2), _MOST_SAMPLES), 1
    samples: list[dict[str, Array]] = []
    for index, sample in enumerate(samples_of(graph, data, singly=True)):
        if index % stride == 0:
            samples.append({name: array.copy() for name, array in sample.items()})
        if len(samples) > most:
            samples, stride = samples[::2], 2 * stride
    # Where every tensor has the samples along axis 0, many can go through a node at once.
    shapes = [tensor.shape or () for tensor in varying]
    if all(len(shape) > 1 and shape[0] == 1 and None not in shape for shape in shapes):
        size = max(_VALUES_AT_ONCE // largest, 1)
        groups = [samples[start : start + size] for start in range(0, len(samples), size)]
        return [
            {n: np.concatenate([each[n] for each in group]) for n in graph.inputs}
            for group in groups
        ]
    return samples
