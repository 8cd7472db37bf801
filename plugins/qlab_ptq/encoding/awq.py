"""The pass `awq`: activation-aware weight quantization, after Lin and others (2023)."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from qlab import Array, Check, Decision, Graph, GraphView, Node, NumberFormat, encode, rule
from qlab_ptq import examples
from qlab_ptq.encoding.choices import Rounding, choices_for
from qlab_ptq.side_by_side import fittable_nodes
from qlab_ptq.smoothing.folding import absorbing_path, smoothing_patch
from qlab_ptq.smoothing.groups import LAYERS, group_of, weight_matrix
from qlab_ptq.smoothing.search import Smoothing, observe, some_outputs

_ALPHAS = (0.15, 0.3, 0.45, 0.6)
_MOST_SAMPLES = 8  # a mean for each channel settles soon


def _search_all(
    graph: Graph,
    *,
    data: Any = None,
    weights: Any = None,
    per_channel: bool = True,
    weight_rounding: Rounding = "auto",
    overrides: Mapping[str, Mapping[str, Any]],
    skip: Collection[str],
) -> dict[str, Any]:
    """Search alpha for each group of dense layers of which one is to be rounded by "awq"."""
    planned = choices_for(graph, weights, per_channel, weight_rounding, overrides, skip)
    groups = {}
    for node in [] if data is None else fittable_nodes(graph):
        group = group_of(graph, node, graph.outputs.__contains__, skip)
        own = [planned.get(layer.inputs[1]) for layer in group.layers] if group else []
        is_wanted = any(each and each.rounding == "awq" for each in own)
        # Weights that another node reads too would have to be stored twice.
        if group and is_wanted and all(len(graph.readers(n.inputs[1])) == 1 for n in group.layers):
            groups[group.source] = [
                (some_outputs(np.asarray(weight_matrix(graph.tensors, layer))), each.format)
                for layer, each in zip(group.layers, own, strict=True)
                if each and each.is_possible
            ]
    seen = observe(graph, list(groups), data, _MOST_SAMPLES) if groups else {}
    choices = {source: _best_smoothing(each.rows, groups[source]) for source, each in seen.items()}
    return {"choices": choices, "skipped": skip}


def _best_smoothing(rows: Array, layers: Sequence[tuple[Array, NumberFormat]]) -> Smoothing:
    """Return the alpha at which rounding the weights changes the layers' outputs least."""
    sizes = np.abs(rows).mean(axis=0)
    typical = np.median(sizes[sizes > 0]) if sizes.any() else 1
    relative = np.maximum(sizes / typical, 1 / 16)  # a dead channel must not get the factor 0

    def error_with(factors: Array) -> float:
        noise = power = 0.0
        for matrix, number_format in layers:
            rounded = encode(matrix * factors, number_format, pad=True).decode() / factors
            noise += np.square(rows @ (rounded - matrix).T, dtype=np.float64).sum()
            power += np.square(rows @ matrix.T, dtype=np.float64).sum()
        return float(np.sqrt(noise / power)) if power else 0.0

    plain_error = error_with(np.ones_like(relative))
    trials = (Smoothing(a, relative**a, error_with(relative**a), plain_error) for a in _ALPHAS)
    return min(trials, key=lambda trial: trial.error)


@rule("awq", guarantee="equal-over-reals", ops=LAYERS, setup=_search_all, example=examples.awq)
def awq(
    graph: GraphView, node: Node, *, choices: Mapping[str, Smoothing], skipped: Collection[str]
) -> Decision | None:
    """Enlarge the weights that meet large inputs, so that rounding takes a smaller share of them.

        x @ W.T = (x / s) @ (W * s).T,  where s = mean|x| ** alpha for each input channel

    The norm, layer or constant product before them takes over the division, so the model gains no
    node. It declines if there is none that can, or if no alpha lessens the error that the format
    `weights` causes on `data`. Unless `weight_rounding` is "awq", all layers are left alone.
    """
    group = group_of(graph, node, graph.is_output, skipped)
    # Once scaled, the layers read another tensor.
    if group is None or group.source not in choices or node != group.layers[0]:
        return None
    choice, path = choices[group.source], absorbing_path(graph, group, skipped)
    error, plain = choice.percents
    checks = (
        Check("a node that can divide its input", "found" if path else "missing", "==", "found"),
        Check("the outputs' error in percent", error, "<", plain),
    )
    action = f"scale its weights by its inputs' sizes to the power {choice.alpha:g}"
    applies = all(check.passed for check in checks)
    patch = smoothing_patch(graph, group, path, choice.factors) if applies else None
    return Decision(node, action, checks, patch)
