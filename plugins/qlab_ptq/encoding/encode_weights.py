"""The pass `encode-weights`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qlab import Check, Decision, Error, Graph, GraphView, Node, Patch, Tensor, rule
from qlab.quant import dequantize
from qlab_ptq import examples
from qlab_ptq.encoding.choices import Choice, Rounding, choices_for
from qlab_ptq.encoding.fitting import Inputs, gptq_codes, nearest_codes, weighted_codes
from qlab_ptq.layer_by_layer import Replacement, fittable_nodes, side_by_side
from qlab_ptq.layer_sums import LayerSums, Values
from qlab_ptq.sampling import batches_for_fitting

_ACTIONS = {
    "nearest": "each to its nearest level",
    "importance": "with a search for each scale",
    "awq": "with a search for each scale",  # the pass `awq` has done the rest
    "gptq": "with error feedback",
}


def _encode_all(
    graph: Graph,
    *,
    data: Any = None,
    weights: Any = None,
    per_channel: bool = True,
    weight_rounding: Rounding = "auto",
    overrides: Mapping[str, Mapping[str, Any]],
    skip: Collection[str],
) -> dict[str, Any]:
    """Choose each constant's format, and round those that need data. Return the rule's keywords.

    "auto" means GPTQ below 8 bits. Where no data reaches a layer, only its scales are searched.
    """
    options = {"weights": weights, "per_channel": per_channel, "weight_rounding": weight_rounding}
    choices = choices_for(graph, options, overrides, skip)
    nodes = [] if data is None else fittable_nodes(graph)
    layers = {n.name: choice for n in nodes if (choice := _choice_to_fit(graph, n, choices))}
    fitted: dict[str, Tensor] = {}
    if not layers:
        return {"choices": choices, "fitted": fitted}
    batches = batches_for_fitting(graph, data)
    inputs: Inputs | None = None  # of the latest layer

    def fit(node: Node, float_values: Values, rounded_values: Values) -> Replacement:
        nonlocal inputs
        choice = next((choices[name] for name in node.inputs if name in choices), None)
        if choice is None or not all(check.passed for check in _checks(choice)):
            return node, ()
        if node.name in layers:
            sums = LayerSums.of(graph, node, choice.weights)
            if not (inputs and inputs.also_serve(sums)):
                inputs = Inputs(sums, float_values, rounded_values, len(batches))
            fitted[choice.weights.name] = _fitted(node, choice, sums, inputs)
        codes = fitted.get(choice.weights.name) or nearest_codes(choice)
        assert codes.quant is not None
        return node, (Tensor(codes.name, data=dequantize(np.asarray(codes.data), codes.quant)),)

    last = max(place for place, node in enumerate(nodes) if node.name in layers)
    side_by_side(graph, nodes[: last + 1], batches, fit)
    return {"choices": choices, "fitted": fitted}


def _choice_to_fit(graph: Graph, node: Node, choices: Mapping[str, Choice]) -> Choice | None:
    """Return the choice for a layer's weights, if their rounding turns on its inputs."""
    choice = next((choices[name] for name in node.inputs if name in choices), None)
    if choice is None or choice.rounding == "nearest" or node.op == "gather":
        return None
    return choice if len(graph.readers(choice.weights.name)) == 1 else None


def _fitted(node: Node, choice: Choice, sums: LayerSums, inputs: Inputs) -> Tensor:
    source = sums.data_name
    if not all(np.isfinite(each).all() for each in inputs.rounded_values.get(source, ())):
        raise Error(f"The data gives {node} NaN or infinity in {source!r}. Remove or repair it.")
    if not sums.is_sum_of_products(inputs.rounded_values):
        return nearest_codes(choice)
    return (gptq_codes if choice.rounding == "gptq" else weighted_codes)(choice, sums, inputs)


def _checks(choice: Choice) -> tuple[Check, Check]:
    values = np.asarray(choice.weights.data)
    bits = 8 * choice.format.size(values.shape, choice.along) / values.size
    return (
        Check("the largest weight", float(max(values.max(), -values.min())), "<", np.inf),
        Check("the number of bits for each weight", bits, "<", 32),
    )


@rule("encode-weights", guarantee="lossy", setup=_encode_all, example=examples.encode_weights)
def encode_weights(
    graph: GraphView, node: Node, *, choices: Mapping[str, Choice], fitted: Mapping[str, Tensor]
) -> Decision | None:
    """Store a layer's weights, or a table of embeddings, in the number format `weights`.

        w      becomes      dequantize(codes of w),  and the layer still computes in float

    Blocks run along all that one output channel reads, and the last one may be short. With `data`,
    `_encode_all` rounds the layers from first to last, by `weight_rounding`. It declines weights
    that are not finite, and rows so short that the format would take more room than float32.
    Without `weights`, all layers are left alone.
    """
    floats = [name for name in node.present_inputs if not graph.tensors[name].is_quantized]
    if (choice := next((choices[name] for name in floats if name in choices), None)) is None:
        return None
    name, checks = choice.weights.name, _checks(choice)
    rounding = "importance" if choice.rounding == "gptq" and name not in fitted else choice.rounding
    action = f"store its weights as {choice.format.name}, {_ACTIONS[rounding]}"
    action += f" ({choice.because})" if choice.because else ""
    if not all(check.passed for check in checks):
        return Decision(node, action, checks)

    codes = fitted.get(name) or nearest_codes(choice)
    reals = Tensor(graph.fresh_name("t"), choice.weights.dtype, choice.weights.shape)
    decode = Node(graph.fresh_name("dequantize_"), "dequantize", (name,), (reals.name,))
    readers = (
        replace(each, inputs=tuple(reals.name if n == name else n for n in each.inputs))
        for each in graph.readers(name)
    )
    return Decision(node, action, checks, Patch((decode, *readers), (codes, reals)))
