"""What `quantize` refuses: a model with nothing to do, an idle override, or an unfit target."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from qlab.graph import Graph, Node
from qlab.quantizer.pipeline import Conversion
from qlab.registry import current_registry
from qlab.rewrite import transform
from qlab.runtime import inputs_by_role
from qlab.support.errors import Error, check_choice
from qlab.support.text import counted

_FOR_OUTPUTS = ("activations", "calibrator", "output_range")
_FOR_ENCODING = ("weights", "weight_bits", "per_channel", "weight_rounding")
_FOR_WEIGHTS = ("weight_bits", "per_channel", "weight_rounding", "bias_correction", "alpha")


def nothing_to_quantize(graph: Graph) -> Error:
    """Make the error for a model that is quantized already."""
    return Error(f"{graph.name} has no float node to quantize. Start from its float model.")


def check_has_float_layers(graph: Graph) -> None:
    """Raise if every layer is quantized already.

    A QDQ model's layers look like float ones, so its pairs are first folded as its runtime would.
    """
    if not any(tensor.is_quantized for tensor in graph.tensors.values()):
        return
    arithmetic = current_registry().arithmetics.get(graph.arithmetic)
    if arithmetic and arithmetic.on_load:
        graph = transform(graph, arithmetic.on_load).graph
    layers = [node for node in graph.nodes if inputs_by_role(node, graph.tensors).weights]
    if layers and all(graph.tensors[layer.outputs[0]].is_quantized for layer in layers):
        raise nothing_to_quantize(graph)


def check_took_effect(
    conversion: Conversion, nodes: Sequence[Node], options: Mapping[str, Any]
) -> None:
    """Raise if one of the `overrides` for some nodes could have no effect on any, and say why."""
    for option in options:
        check_choice("option for a single node", option, (*_FOR_OUTPUTS, "weights", *_FOR_WEIGHTS))
        if all(reasons := [_why_no_effect(conversion, node, option) for node in nodes]):
            raise Error(f"The {option} for {nodes[0]} would have no effect: {reasons[0]}.")


def _why_no_effect(conversion: Conversion, node: Node, option: str) -> str | None:
    if conversion.computes_in_float or node.name in conversion.encoded:
        return _why_no_effect_in_float(conversion, node, option)
    if (converted := conversion.by_node.get(node.name)) is None:
        return (
            "that node is skipped, is not float, or becomes part of the layer before it. In the "
            "last case, name that layer"
        )
    if not converted.applied:
        return f"that node stays in float, because {converted.reason}"
    definition = current_registry().ops[converted.node.op]
    if option in ("weights", *_FOR_WEIGHTS) and not definition.positions(converted.node, "weights"):
        return "that node has no weights"
    if option == "output_range":
        own = (each for each in conversion.trace.decisions if each.node.name == node.name)
        return next((d.reason for d in own if d.pass_name == "set-ranges" and d.failed), None)
    return None


def _why_no_effect_in_float(conversion: Conversion, node: Node, option: str) -> str | None:
    if (encoded := conversion.encoded.get(node.name)) is None:
        return "that node is skipped, or has no constant float weights"
    if option in _FOR_ENCODING:
        return None if encoded.applied else f"its weights stay float, because {encoded.reason}"
    has_input = conversion.computes_in_float and option in ("activations", "calibrator")
    return None if has_input else "that node computes in float"


def for_target(graph: Graph, target: str | None) -> Graph:
    """Return a model as one for the target. Raise if that runtime loads another kind of file."""
    if target is None:
        return graph
    runtimes = current_registry().arithmetics
    check_choice("target", target, runtimes)
    wanted = runtimes[target].file_format
    if wanted and graph.file_format and wanted != graph.file_format:
        others = [name for name, each in runtimes.items() if each.file_format == graph.file_format]
        raise Error(
            f"{target} loads {wanted} files, and qlab does not convert {graph.name} from "
            f"{graph.file_format}. Start from a {wanted} file, or choose a target among {others}."
        )
    return replace(graph, arithmetic=target)


def check_target_loads(graph: Graph) -> None:
    """Raise if the runtime that a quantized model is for would refuse or miscompute a node."""
    runtime = current_registry().arithmetics[graph.arithmetic]
    found = [(n, each) for n in graph.order for each in runtime.objections(n, graph.tensors)]
    if found:
        node, restriction = found[0]
        count = counted(len({node.name for node, _ in found}), "node")
        raise Error(
            f"{runtime.name} would not run {count} of the quantized model rightly. It "
            f"{restriction.effect} {node}, because {restriction.reason}. Choose another target or "
            "other options, or change the float model."
        )
