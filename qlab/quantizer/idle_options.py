"""Refusing an option of `quantize` that can make no difference, and saying why.

Most show from the other options, before any work is done. The rest show in the passes' decisions.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from qlab.graph import Graph, Node, NodeRef
from qlab.quantizer.conversion import Conversion
from qlab.quantizer.pipelines import LACKED_OPTIONS, TO_DYNAMIC, TO_FORMATS, pipeline_for
from qlab.registry import current_registry
from qlab.support.errors import Error, check_choice

Overrides = Mapping[NodeRef, Mapping[str, Any]]

_FOR_OUTPUTS = ("activations", "calibrator", "output_range")
_FOR_ENCODING = ("weights", "weight_bits", "per_channel", "weight_rounding")
_FOR_WEIGHTS = (*_FOR_ENCODING, "bias_correction", "alpha")
_DENSE_OPS = ("fully_connected", "matmul")
_AWQ = "awq"  # a value of weight_rounding, and the pass that it brings in


def check_can_act(
    graph: Graph, options: Mapping[str, Any], chosen: Iterable[str], overrides: Overrides
) -> None:
    """Raise if the other options leave one of the `chosen` ones, or an override, nothing to do.

    `options` are settled, and `overrides` are as the user gave them.
    """
    why_idle, by_node = partial(_why_idle, pipeline_for(options)), options["overrides"]
    for option in chosen:
        # An option for all nodes may act on just those that an override has made different.
        others = ({**options, **own} for own in by_node.values() if option not in own)
        if all(reasons := [why_idle(option, each) for each in (options, *others)]):
            raise Error(f"The option {option} would have no effect: {reasons[0]}. Leave it out.")
    for nodes, option in _overridden(graph, overrides):
        check_choice("option for a single node", option, (*_FOR_OUTPUTS, *_FOR_WEIGHTS))
        if option == "activations" and pipeline_for(options) == TO_DYNAMIC:
            _check_any_acts(option, nodes, ["dynamic layers cannot be mixed with other ones"])
        _check_any_acts(
            option, nodes, [why_idle(option, {**options, **by_node[n.name]}) for n in nodes]
        )


def check_took_effect(
    graph: Graph, conversion: Conversion, options: Mapping[str, Any], overrides: Overrides
) -> None:
    """Raise if no node that an override selects had a use for it, or no layer could be rescaled."""
    for nodes, option in _overridden(graph, overrides):
        _check_any_acts(option, nodes, [_why_passed_over(conversion, n, option) for n in nodes])
    deciding = {decision.pass_name for decision in conversion.trace.decisions}
    rescalings = {
        "smooth-quant": ("alpha", options.get("alpha", "off") != "off"),
        _AWQ: ("weight_rounding", options.get("weight_rounding") == _AWQ),
    }
    for pass_name, (option, is_wanted) in rescalings.items():
        if is_wanted and pass_name not in deciding:
            raise Error(
                f"{option}={options[option]!r} would have no effect: it rescales the input of a "
                f"dense layer, in a model without state, and {graph.name} has none. Leave it out."
            )


def _overridden(graph: Graph, overrides: Overrides) -> Iterator[tuple[Sequence[Node], str]]:
    for selector, own in overrides.items():
        nodes = graph.select(selector)
        yield from ((nodes, option) for option in own)


def _check_any_acts(option: str, nodes: Sequence[Node], reasons: Sequence[str | None]) -> None:
    if all(reasons):
        raise Error(f"The {option} for {nodes[0]} would have no effect: {reasons[0]}.")


def _why_idle(pipeline: str, option: str, settings: Mapping[str, Any]) -> str | None:
    """Return why an option can do nothing at a node with these settings, if that is so."""
    if reason := LACKED_OPTIONS[pipeline].get(option):
        return reason
    value, weights = settings.get(option), settings.get("weights")
    if option == "per_channel" and weights and not weights.is_bare:
        return f"the format {weights.name} itself says which weights share a scale"
    if option == "weight_rounding" and value in ("importance", _AWQ):
        if pipeline != TO_FORMATS:
            return f"{value!r} needs a model whose layers all compute in float"
        if weights and not (weights.scale_rule or weights.is_bare):
            return f"{weights.name} has no scales to search"
    if option in ("calibrator", "executor") and settings["activations"] in ("float", "bfloat16"):
        return f"{settings['activations']} activations need no ranges"
    needs_data = {
        "activations": value not in ("float", "dynamic"),
        "weight_rounding": value in ("gptq", _AWQ),
        "bias_correction": True,
        "alpha": True,
    }
    return "it needs data" if settings["data"] is None and needs_data.get(option) else None


def _why_passed_over(conversion: Conversion, node: Node, option: str) -> str | None:
    """Return why the passes have not used one node's override, if they have not."""
    if conversion.pipeline == TO_FORMATS or node.name in conversion.encoded:
        return _why_passed_over_in_float(conversion, node, option)
    if (converted := conversion.by_node.get(node.name)) is None:
        return (
            "that node is skipped, is not float, or becomes part of the layer before it. In the "
            "last case, name that layer"
        )
    if not converted.applied:
        return f"that node stays in float, because {converted.reason}"
    definition = current_registry().ops[converted.node.op]
    if option in _FOR_WEIGHTS and not definition.positions(converted.node, "weights"):
        return "that node has no weights"
    if option == "alpha" and converted.node.op not in _DENSE_OPS:
        return "only dense layers are smoothed"
    if option == "output_range":
        own = (each for each in conversion.trace.decisions if each.node.name == node.name)
        return next((d.reason for d in own if d.pass_name == "set-ranges" and d.failed), None)
    return None


def _why_passed_over_in_float(conversion: Conversion, node: Node, option: str) -> str | None:
    if (encoded := conversion.encoded.get(node.name)) is None:
        return "that node is skipped, or has no constant float weights"
    if option in _FOR_ENCODING:
        return None if encoded.applied else f"its weights stay float, because {encoded.reason}"
    if conversion.pipeline != TO_FORMATS:
        return "that node computes in float"
    return "a table's input is ids, which are not rounded" if node.op == "gather" else None
