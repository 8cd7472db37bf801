"""The pass `encode-weights`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qlab import Decision, Error, Graph, GraphView, Node, Patch, Tensor, rule
from qlab.quant import dequantize
from qlab_ptq import examples
from qlab_ptq.encoding.choices import Choice, Rounding, choice_at, choices_for
from qlab_ptq.encoding.fitting import Inputs, gptq_codes, unfitted_codes, weighted_codes
from qlab_ptq.layer_sums import LayerSums, Values
from qlab_ptq.sampling import batches_for_fitting
from qlab_ptq.side_by_side import Replacement, fittable_nodes, side_by_side

_SEARCHED = "with a search for each scale"


class Rounded(NamedTuple):
    """The `codes` of a constant, and `how` they were found, in words."""

    codes: Tensor
    how: str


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
    choices = choices_for(graph, weights, per_channel, weight_rounding, overrides, skip)
    return {
        "choices": choices,
        "rounded": {} if data is None else _fit_in_order(graph, data, choices),
    }


def _fit_in_order(graph: Graph, data: Any, choices: Mapping[str, Choice]) -> dict[str, Rounded]:
    """Round the weights, by their name, up to the last layer whose rounding turns on its inputs."""
    nodes = fittable_nodes(graph)
    by_node = {
        n.name: c for n in nodes if (c := choice_at(n, graph.tensors, choices)) and c.is_possible
    }
    to_fit = {
        n.name for n in nodes if n.name in by_node and _needs_inputs(graph, n, by_node[n.name])
    }
    if not to_fit:
        return {}
    batches = batches_for_fitting(graph, data)
    rounded: dict[str, Rounded] = {}
    inputs: Inputs | None = None  # of the latest layer

    def fit(node: Node, float_values: Values, rounded_values: Values) -> Replacement:
        nonlocal inputs
        if (choice := by_node.get(node.name)) is None:
            return node, ()
        name = choice.weights.name
        if node.name in to_fit:
            sums = LayerSums.of(graph, node, choice.weights)
            if not (inputs and inputs.also_serve(sums)):
                inputs = Inputs(sums, float_values, rounded_values, len(batches))
            rounded[name] = _with_inputs(node, choice, sums, inputs)
        elif name not in rounded:  # the layers after it are to make up for its errors too
            rounded[name] = _without_inputs(choice)
        codes = rounded[name].codes
        assert codes.quant is not None
        return node, (Tensor(name, data=dequantize(np.asarray(codes.data), codes.quant)),)

    last = max(place for place, node in enumerate(nodes) if node.name in to_fit)
    side_by_side(graph, nodes[: last + 1], batches, fit)
    return rounded


def _needs_inputs(graph: Graph, node: Node, choice: Choice) -> bool:
    """Tell whether the rounding of a layer's weights turns on what the layer gets."""
    is_own = len(graph.readers(choice.weights.name)) == 1
    return choice.rounding != "nearest" and node.op != "gather" and is_own


def _with_inputs(node: Node, choice: Choice, sums: LayerSums, inputs: Inputs) -> Rounded:
    source = sums.data_name
    if not all(np.isfinite(each).all() for each in inputs.rounded_values.get(source, ())):
        raise Error(f"The data gives {node} NaN or infinity in {source!r}. Remove or repair it.")
    if not sums.is_sum_of_products(inputs.rounded_values):
        return _without_inputs(choice)
    if choice.rounding == "gptq":
        return Rounded(gptq_codes(choice, sums, inputs), "with error feedback")
    return Rounded(weighted_codes(choice, sums, inputs), _SEARCHED)  # `awq` has done its part


def _without_inputs(choice: Choice) -> Rounded:
    return Rounded(unfitted_codes(choice), _how_without_inputs(choice))


def _how_without_inputs(choice: Choice) -> str:
    return "each to its nearest level" if choice.rounding == "nearest" else _SEARCHED


@rule("encode-weights", guarantee="lossy", setup=_encode_all, example=examples.encode_weights)
def encode_weights(
    graph: GraphView, node: Node, *, choices: Mapping[str, Choice], rounded: Mapping[str, Rounded]
) -> Decision | None:
    """Store a layer's weights, or a table of embeddings, in the number format `weights`.

        w      becomes      dequantize(codes of w),  and the layer still computes in float

    Blocks run along all that one output channel reads, and the last one may be short. With `data`,
    `_encode_all` rounds the layers from first to last, by `weight_rounding`. It declines weights
    that are not finite, and rows so short that the format would take more room than float32.
    Without `weights`, all layers are left alone.
    """
    if (choice := choice_at(node, graph.tensors, choices)) is None:
        return None
    name, checks = choice.weights.name, choice.checks
    how = rounded[name].how if name in rounded else _how_without_inputs(choice)
    action = f"store its weights as {choice.format.name}, {how}"
    action += f" ({choice.because})" if choice.because else ""
    if not choice.is_possible:
        return Decision(node, action, checks)

    codes = rounded[name].codes if name in rounded else unfitted_codes(choice)
    reals = Tensor(graph.fresh_name("t"), choice.weights.dtype, choice.weights.shape)
    decode = Node(graph.fresh_name("dequantize_"), "dequantize", (name,), (reals.name,))
    readers = (
        replace(each, inputs=tuple(reals.name if n == name else n for n in each.inputs))
        for each in graph.readers(name)
    )
    return Decision(node, action, checks, Patch((decode, *readers), (codes, reals)))
