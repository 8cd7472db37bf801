"""What `quantize` refuses: a model with nothing to do, or a target that would not run it."""

from dataclasses import replace

from qlab.graph import Graph
from qlab.registry import current_registry
from qlab.rewrite import transform
from qlab.runtime import inputs_by_role
from qlab.support.errors import Error, check_choice
from qlab.support.text import counted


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
