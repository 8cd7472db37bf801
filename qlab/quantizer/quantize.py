"""Making an integer model from a float one."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from qlab.graph import Graph, Node, NodeRef, Tensor, check_graph
from qlab.records import Calibrator
from qlab.registry import current_registry
from qlab.rewrite import Trace, transform
from qlab.support.errors import Error, check_choice

_CONVERTING_PASS = "quantize-nodes"  # its decisions tell which nodes became integer ones
_FOR_OUTPUTS = ("activations", "calibrator", "output_range")
_FOR_WEIGHTS = ("weight_bits", "per_channel", "weight_rounding", "bias_correction")


def quantize(
    float_graph: Graph,
    data: Any,
    *,
    activations: str = "int8",
    weight_bits: int = 8,
    per_channel: bool = True,
    calibrator: str | Calibrator = "minmax",
    weight_rounding: str = "auto",
    bias_correction: bool = True,
    overrides: Mapping[NodeRef, Mapping[str, Any]] | None = None,
    skip: Iterable[NodeRef] = (),
    float_edges: bool = False,
    executor: Executor | None = None,
) -> Graph:
    """Quantize a model after training, by running the pipeline "to-integer".

    `qlab.transform(float_graph, "to-integer", data=data, ...)` takes the same options, and gives
    each decision as well.

    Args:
        float_graph: The model.
        data: Typical inputs: an array of samples, any iterable of batches, or a function that
            gives one. An iterator is needed twice, so it is kept in a temporary file.
        activations: "int8" or "int16".
        weight_bits: From 2 to 8, for every layer. Up to 4 bits are stored as int4.
        per_channel: Whether each output channel's weights have a scale of their own.
        calibrator: Chooses each range: "minmax", "percentile", "mse", "entropy" or a plugin's.
        weight_rounding: "nearest", "gptq", or "auto", which is GPTQ below 8 bits.
        bias_correction: Whether to move each layer's mean error into its bias.
        overrides: Other values of the six options above for some nodes, or their output's range:
            `{"conv2d_0": {"weight_bits": 8, "output_range": (0, 6)}}`. One that can have no effect
            is an error.
        skip: Nodes to leave in float.
        float_edges: Whether the model still takes and gives floats.
        executor: Shares out the run that finds the ranges.
    """
    options = {name: value for name, value in locals().items() if name != "float_graph"}
    check_graph(float_graph)
    if data is None:
        raise Error("Quantizing needs data: some typical inputs, from which it takes the ranges.")
    if any(tensor.is_quantized for tensor in float_graph.tensors.values()):
        _check_not_quantized_yet(float_graph)
    # Fused activations are kept: they cost nothing, and tell `profile` which cuts are meant.
    trace = transform(float_graph, "to-integer", keep_activations=True, **options)
    if not any(decision.pass_name == _CONVERTING_PASS for decision in trace.decisions) and not skip:
        raise _nothing_to_do(float_graph)
    for ref, own in (overrides or {}).items():
        _check_took_effect(trace, float_graph.node(ref), own)
    kind = activations if int(weight_bits) == 8 else f"{activations}-w{weight_bits}"
    tensors = {name: _without_quantization(tensor) for name, tensor in trace.graph.tensors.items()}
    quantized = replace(trace.graph, name=f"{float_graph.name}-as-{kind}", tensors=tensors)
    return quantized.with_tensors_renamed(_old_names(trace))


def _old_names(trace: Trace) -> dict[str, str]:
    """Map the new names of quantized tensors back to those of the floats that they replace.

    While the passes run, both exist side by side, so the codes get names of their own. A name that
    is still in use is not given back.
    """
    before, after = trace.original, trace.graph
    old_nodes, new_nodes = ({node.name: node for node in each.nodes} for each in (before, after))
    successors: dict[str, str] = {}
    for decision in trace.applied:
        if decision.pass_name == _CONVERTING_PASS and (new := new_nodes.get(decision.node.name)):
            successors |= zip(decision.node.outputs, new.outputs, strict=True)
            for was, now in zip(old_nodes.get(new.name, new).inputs, new.inputs, strict=False):
                if now and after.tensors[now].data is not None:
                    successors.setdefault(was, now)
    return {
        now: was
        for was, now in successors.items()
        if was in before.tensors and was not in after.tensors and now not in before.tensors
    }


def _nothing_to_do(graph: Graph) -> Error:
    return Error(f"{graph.name} has no float node to quantize. Start from its float model.")


def _check_not_quantized_yet(graph: Graph) -> None:
    """Raise if every layer is quantized already.

    A QDQ model's layers look like float ones, so its pairs are first folded as its runtime would.
    """
    registry = current_registry()
    if (arithmetic := registry.arithmetics.get(graph.arithmetic)) and arithmetic.on_load:
        graph = transform(graph, arithmetic.on_load).graph
    ops = registry.ops
    layers = [n for n in graph.nodes if n.op in ops and ops[n.op].positions(n, "weights")]
    if layers and all(graph.tensors[layer.outputs[0]].is_quantized for layer in layers):
        raise _nothing_to_do(graph)


def _check_took_effect(trace: Trace, node: Node, options: Mapping[str, Any]) -> None:
    """Raise if one of the `overrides` for this node could have no effect, and say why."""
    decisions = {d.pass_name: d for d in trace.decisions if d.node.name == node.name}
    for option in options:
        check_choice("option for a single node", option, (*_FOR_OUTPUTS, *_FOR_WEIGHTS))
        start = f"The {option} for {node} would have no effect"
        if (converted := decisions.get(_CONVERTING_PASS)) is None:
            raise Error(
                f"{start}: that node is skipped, is not float, or becomes part of the layer "
                "before it. In the last case, name that layer."
            )
        if not converted.applied:
            raise Error(f"{start}: that node stays in float, because {converted.reason}.")
        definition = current_registry().ops[converted.node.op]
        if option in _FOR_WEIGHTS and not definition.positions(converted.node, "weights"):
            raise Error(f"{start}: that node has no weights.")
        if option == "output_range" and (asked := decisions.get("set-ranges")) and asked.failed:
            raise Error(f"{start}: {asked.reason}.")


def _without_quantization(tensor: Tensor) -> Tensor:
    """Clear the range and parameters that calibration noted on a tensor that stayed in float."""
    if tensor.is_quantized:
        return tensor
    return replace(tensor, quant=None, real_range=None, code_type=None)
