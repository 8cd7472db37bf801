"""The verdict on a quantized model: a sentence for each thing that is wrong with it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qlab.graph import Graph, Node, Tensor
from qlab.quant import NumberFormat
from qlab.quantizer.conversion import Conversion
from qlab.quantizer.culprit import breakdown_and_cure, culprit_and_cure
from qlab.quantizer.pipelines import TO_DYNAMIC, TO_FORMATS
from qlab.quantizer.trial import Trial
from qlab.registry import current_registry
from qlab.runtime import constant_tensors, inputs_by_role
from qlab.support.errors import Error
from qlab.support.text import counted, join_words

# At 20 dB the error is a tenth of the signal. Who asks for fewer bits expects more of it.
LEAST_SQNR, LEAST_SQNR_BELOW_8_BITS = 20, 12
POOR = "The quantized model is poor"


def complaints(
    conversion: Conversion, trial: Trial | None, options: Mapping[str, Any], *, has_few_bits: bool
) -> Iterator[str]:
    """Say if the model is partly float, cannot run or is poor. A good one gets no sentence."""
    graph = conversion.graph
    yield from _substitutions(conversion, options)
    yield from _unfitted(graph, options)
    in_float = conversion.pipeline == TO_FORMATS
    planned = {*options["skip"], *conversion.encoded}
    if not in_float and (floats := _unplanned_float_nodes(conversion, planned)):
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
            f"{POOR}: on {counted(len(trial.samples), 'sample')} of the data, "
            f"its output has an SQNR of {sqnr:.1f} dB, where {least} dB or more is expected. "
            + (_cures(options) if in_float else culprit_and_cure(conversion, trial))
        )


def _cures(options: Mapping[str, Any]) -> str:
    """Say what may help layers that compute in float. What is in use already is not named."""
    cures = ["a format with more bits or shorter blocks"]
    rounding = options.get("weight_rounding", "auto")
    if rounding != "gptq" and (rounding != "auto" or options["weights"].grid.bits >= 8):
        cures.insert(0, "weight_rounding='gptq'")
    if options.get("activations") != "float":
        cures.append("activations='float'")
    return (
        f"Try {join_words(cures, 'or')}. qlab.compare(float_model, model, data) ranks the layers, "
        "and overrides= widens single ones."
    )


def _substitutions(conversion: Conversion, options: Mapping[str, Any]) -> Iterator[str]:
    """Say which layers did not get the number format that they were to get."""
    reasons = {}
    for name, decision in conversion.encoded.items():
        asked = {**options, **options["overrides"].get(name, {})}.get("weights")
        if decision.patch is None:
            reasons[name] = f"stays float, because {decision.reason}"
        elif asked and _has_fallen_back(decision.patch.tensors[0], asked):
            reasons[name] = f"is {asked.fallback}, because {asked.name} does not divide its rows"
    if conversion.pipeline == TO_FORMATS:
        for node in _passed_over(conversion, options["skip"]):
            reasons[node.name] = "stays float, because it is no dense layer or convolution"
    if reasons:
        first, reason = next(iter(reasons.items()))
        yield (
            f"{len(reasons)} of {counted(len({*conversion.encoded, *reasons}), 'layer')} did not "
            f"get the format that was asked for. The first, {first}, {reason}. "
            "qlab.info(model) lists each one's."
        )


def _passed_over(conversion: Conversion, skip: Collection[str]) -> list[Node]:
    """Return the layers whose float weights no pass has taken up, though none is skipped."""
    graph = conversion.trace.graph

    def is_passed_over(weights: Tensor) -> bool:
        is_skipped = any(reader.name in skip for reader in graph.readers(weights.name))
        return weights.data is not None and weights.data.dtype.kind == "f" and not is_skipped

    return [
        node
        for node in graph.order
        if node.name not in conversion.encoded and any(map(is_passed_over, _weights(graph, node)))
    ]


def _has_fallen_back(codes: Tensor, asked: NumberFormat) -> bool:
    """Tell whether codes are in the fallback of a format, and that format would not have fitted."""
    if not (codes.format_name == asked.fallback and codes.quant and codes.quant.blocks):
        return False
    return not asked.blocks(codes.quant.blocks.along).divide(np.shape(np.asarray(codes.data)))


def _unfitted(graph: Graph, options: Mapping[str, Any]) -> Iterator[str]:
    """Say so if GPTQ was asked for by name, in a model that cannot be fitted."""
    ops = current_registry().ops
    roundings = {own.get("weight_rounding") for own in (options, *options["overrides"].values())}
    stateful = [node for node in graph.order if node.op in ops and ops[node.op].stateful]
    if stateful and "gptq" in roundings:
        yield f"No layer was rounded by GPTQ, because {stateful[0]} keeps state between runs."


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
            conversion.pipeline == TO_DYNAMIC
            or all(tensor.float_because for tensor in floats)
            or any(graph.tensors[name].float_because for name in node.outputs)
        )
        # Float weights cost so much that the user should hear of them, whatever the reason.
        if floats and (not is_meant or _weights(graph, node)):
            nodes.append(node)
    return nodes


def _weights(graph: Graph, node: Node) -> Sequence[Tensor]:
    """Return a layer's weights, or the stored matrices of a product that did not become a layer."""
    if node.op not in ("matmul", "einsum"):
        return inputs_by_role(node, graph.tensors).weights
    inputs = (graph.tensors[name] for name in node.present_inputs)
    return [
        x for x in inputs if x.data is not None and x.data.ndim > 1 and 1 not in x.data.shape[-2:]
    ]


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
