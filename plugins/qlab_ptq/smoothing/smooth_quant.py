"""The pass `smooth-quant`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from qlab import Check, Decision, Error, Graph, GraphView, Node, rule
from qlab_ptq import examples
from qlab_ptq.digits import in_three_digits
from qlab_ptq.side_by_side import fittable_nodes
from qlab_ptq.smoothing.folding import absorbing_path, smoothing_patch
from qlab_ptq.smoothing.groups import LAYERS, group_of, weight_matrix
from qlab_ptq.smoothing.search import ALPHAS, Smoothing, best_smoothing, observe

_WORTH_IT = 0.8  # the share of the error that may be left, for a searched alpha to be used
_EVEN = 1.05  # factors that are this close together change nothing but the scales


def _choose_all(
    graph: Graph,
    *,
    data: Any = None,
    alpha: float | str = "auto",
    activations: str = "int8",
    weight_bits: int = 8,
    per_channel: bool = True,
    overrides: Mapping[str, Mapping[str, Any]],
    skip: Collection[str],
) -> dict[str, Any]:
    """Choose the factors of each group of layers, and return them as the rule's `choices`.

    `alpha` is a number from 0 to 1, "auto" to search it, or "off". "transformers" is "auto" in a
    model for which `keep-float-parts` has planned float parts, and else "off". A group takes the
    overrides of any of its layers. Without `data`, or in a model with state, nothing is chosen.
    """
    common = {"alpha": alpha, "activations": activations}
    common |= {"weight_bits": weight_bits, "per_channel": per_channel}
    for own in (common, *overrides.values()):
        _alphas(own.get("alpha", alpha))  # a bad one shows before the long run
    wanted = {}
    has_float_parts = any(tensor.is_unrounded for tensor in graph.tensors.values())
    for node in [] if data is None else fittable_nodes(graph):
        if group := group_of(graph, node, graph.outputs.__contains__, skip):
            options = dict(common)
            for layer in group.layers:
                options |= overrides.get(layer.name, {})
            if options["alpha"] == "transformers":
                options["alpha"] = "auto" if has_float_parts else "off"
            if _alphas(options["alpha"]):
                wanted[group.source] = group, options

    choices = {}
    for source, seen in (observe(graph, list(wanted), data) if wanted else {}).items():
        group, options = wanted[source]
        layers = [np.asarray(weight_matrix(graph.tensors, layer)) for layer in group.layers]
        widths = {name: options[name] for name in ("weight_bits", "per_channel")}
        widths["input_type"] = "int16" if options["activations"] == "int16" else "int8"
        if all(np.isfinite(matrix).all() for matrix in layers):
            is_dynamic = options["activations"] == "dynamic"
            choice = best_smoothing(
                seen, layers, _alphas(options["alpha"]), widths, is_dynamic=is_dynamic
            )
            choices[source] = choice, options["alpha"] == "auto"
    return {"choices": choices, "skipped": skip}


def _alphas(option: Any) -> Sequence[float]:
    """Return the alphas to try."""
    if isinstance(option, str) and option in ("auto", "transformers", "off"):
        return () if option == "off" else ALPHAS
    try:
        if 0 <= float(option) <= 1 and not isinstance(option, bool):
            return (float(option),)
    except (TypeError, ValueError):
        pass
    raise Error(
        f"alpha must be a number from 0 to 1, 'auto', 'transformers' or 'off', not {option!r}."
    )


@rule(
    "smooth-quant",
    guarantee="equal-over-reals",
    ops=LAYERS,
    setup=_choose_all,
    example=examples.smooth_quant,
)
def smooth_quant(
    graph: GraphView,
    node: Node,
    *,
    choices: Mapping[str, tuple[Smoothing, bool]],
    skipped: Collection[str],
) -> Decision | None:
    """Move the outliers of a dense layer's input into its weights, which can bear them better.

        x @ W.T = (x / s) @ (W * s).T,  where s = max|x| ** alpha / max|W| ** (1 - alpha)

    Each input channel has its own s. Its max|x| gets some headroom, as `smoothing_factors` in
    `qlab.quant` explains. Layers that share an input are done together. The norm, layer or constant
    product before them takes over the division. Where it cannot, as when a residual add reads x
    too, a new `mul` does it. That has to stay in float, or x would be rounded with its outliers.

    With alpha="auto" it declines unless the best alpha takes a fifth off the error that rounding
    causes in the layers' outputs, on `data`. With a given alpha it declines if the factors are all
    alike. Without `data`, all layers are left alone.
    """
    group = group_of(graph, node, graph.is_output, skipped)
    # Once smoothed, the layers read another tensor.
    if group is None or group.source not in choices or node != group.layers[0]:
        return None
    choice, was_searched = choices[group.source]
    if was_searched:
        error, plain = choice.percents
        label = f"the outputs' error in percent, which is {plain:g} without smoothing,"
        check = Check(label, error, "<", in_three_digits(_WORTH_IT * plain))
    else:
        spread = in_three_digits(choice.factors.max() / choice.factors.min())
        check = Check("the largest factor over the smallest", spread, ">", _EVEN)

    path = absorbing_path(graph, group, skipped)
    others = ", ".join(map(str, group.layers[1:]))
    what = f"the input that it shares with {others}" if others else "its input"
    place = f"in {path[-1]}" if path else "in a new mul"
    action = f"smooth {what} with alpha {choice.alpha:g}, {place}"
    patch = smoothing_patch(graph, group, path, choice.factors) if check.passed else None
    return Decision(node, action, (check,), patch)
