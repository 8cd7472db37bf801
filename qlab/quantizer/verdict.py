"""The verdict on a quantized model: a sentence for each thing that is wrong with it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from qlab.graph import Graph, Node
from qlab.quantizer.culprit import breakdown_and_cure, culprit_and_cure
from qlab.quantizer.pipeline import Conversion
from qlab.quantizer.trial import Trial
from qlab.registry import current_registry
from qlab.registry.number_formats import number_format
from qlab.runtime import constant_tensors, inputs_by_role
from qlab.support.errors import Error
from qlab.support.text import counted

# At 20 dB the error is a tenth of the signal. Who asks for fewer bits expects more of it.
LEAST_SQNR, LEAST_SQNR_BELOW_8_BITS = 20, 12
_MORE_BITS = (
    "Try a format with more bits or shorter blocks, or activations='float'. "
    "qlab.compare(float_model, model, data) ranks the layers, and overrides= widens single ones."
)


def complaints(
    conversion: Conversion, trial: Trial | None, options: Mapping[str, Any], *, has_few_bits: bool
) -> Iterator[str]:
    """Say if the model is partly float, cannot run or is poor. A good one gets no sentence."""
    graph = conversion.graph
    yield from _substitutions(conversion, options)
    planned = {*options["skip"], *conversion.encoded}
    floats = _unplanned_float_nodes(conversion, planned)
    if floats and not conversion.computes_in_float:
        yield _partly_float(conversion, floats)
    if trial is None:
        return
    try:
        sqnr = trial.sqnr(graph)
    except Error as problem:
        yield (
            f"The quantized model cannot run its own data. {problem} "
            + breakdown_and_cure(conversion, trial)
        )
        return
    if sqnr < (least := LEAST_SQNR_BELOW_8_BITS if has_few_bits else LEAST_SQNR):
        yield (
            f"The quantized model is poor: on {counted(len(trial.samples), 'sample')} of the data, "
            f"its output has an SQNR of {sqnr:.1f} dB, where {least} dB or more is expected. "
            + (_MORE_BITS if conversion.computes_in_float else culprit_and_cure(conversion, trial))
        )


def _substitutions(conversion: Conversion, options: Mapping[str, Any]) -> Iterator[str]:
    """Say which layers did not get the number format that they were to get."""
    reasons = {}
    for name, decision in conversion.encoded.items():
        if decision.patch is None:
            reasons[name] = f"stays float, because {decision.reason}"
            continue
        asked = number_format({**options, **options["overrides"].get(name, {})}["weights"])
        codes = decision.patch.tensors[0]
        if codes.format_name == asked.fallback and codes.quant and codes.quant.blocks:
            blocks = asked.blocks(codes.quant.blocks.along)
            if not blocks.divide(np.shape(np.asarray(codes.data))):
                reasons[name] = (
                    f"is {asked.fallback}, because {asked.name} does not divide its rows"
                )
    if reasons:
        first, reason = next(iter(reasons.items()))
        yield (
            f"{len(reasons)} of {counted(len(conversion.encoded), 'layer')} did not get the format "
            f"that was asked for. The first, {first}, {reason}. qlab.info(model) lists each one's."
        )


def _unplanned_float_nodes(conversion: Conversion, skipped: Collection[str]) -> list[Node]:
    """Return the nodes that compute on floats, though neither the user nor a pass meant them to."""
    graph = conversion.trace.graph
    ops, constants, nodes = current_registry().ops, constant_tensors(graph), []
    for node in graph.order:
        op = ops.get(node.op)
        if node.name in skipped or (op and (op.converts or op.reads_only_shapes)):
            continue
        if node.op == "cast" and not graph.tensors[node.inputs[0]].is_quantized:
            continue  # it computes nothing
        if (decision := conversion.by_node.get(node.name)) and decision.applied:
            continue  # it multiplies integers, even if it gives floats
        names = {*node.present_inputs, *node.outputs} - constants
        floats = [t for t in map(graph.tensors.__getitem__, names) if "float" in t.type_name]
        is_meant = (
            conversion.is_dynamic
            or all(tensor.float_because for tensor in floats)
            or any(graph.tensors[name].float_because for name in node.outputs)
        )
        # Float weights cost so much that the user should hear of them, whatever the reason.
        if floats and (not is_meant or _has_weights(graph, node)):
            nodes.append(node)
    return nodes


def _has_weights(graph: Graph, node: Node) -> bool:
    """Tell whether a node is a layer, or a product with a stored matrix that did not become one."""
    stored = (graph.tensors[name].data for name in node.present_inputs)
    has_matrix = any(x is not None and x.ndim > 1 and 1 not in x.shape[-2:] for x in stored)
    is_product = node.op in ("matmul", "einsum")
    return (is_product and has_matrix) or bool(inputs_by_role(node, graph.tensors).weights)


def _partly_float(conversion: Conversion, floats: list[Node]) -> str:
    graph, first = conversion.trace.graph, floats[0]
    layers = [n for n in floats if n.op == "matmul" or inputs_by_role(n, graph.tensors).weights]
    start = f"The model is partly float: {counted(len(floats), 'node')} of {len(graph.nodes)}"
    start += f", with {counted(len(layers), 'layer')} among them" if layers else ""
    unknown = [node for node in graph.order if node.op not in current_registry().ops]
    if unknown:
        why = f", because {unknown[0].unsupported}" if unknown[0].unsupported else ""
        return (
            f"{start}. qlab cannot run {unknown[0]}{why}, so nothing behind it has a range. "
            f"Install a plugin that has the op {unknown[0].op}, or accept the float nodes with "
            f"skip={_ops_of(floats)}."
        )
    decision = conversion.by_node.get(first.name)
    reason = decision.reason if decision else "it keeps state, or takes no float32 data"
    return (
        f"{start}. The first is {first}, because {reason}. If that is as it should be, say so with "
        f"skip={_ops_of(floats)}."
    )


def _ops_of(nodes: list[Node]) -> list[str]:
    return [f"op:{op}" for op in dict.fromkeys(node.op for node in nodes)]
