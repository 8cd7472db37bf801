"""Making an integer model from a float one."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from qlab.errors import Error
from qlab.graph import Graph, NodeRef, check_graph
from qlab.records import Calibrator
from qlab.rewrite import transform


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
        data: Typical inputs: an array of samples, or any iterable of batches.
        activations: "int8" or "int16".
        weight_bits: From 2 to 8, for every layer. Up to 4 bits are stored as int4.
        per_channel: Whether each output channel's weights have a scale of their own.
        calibrator: Chooses each range: "minmax", "percentile", "mse", "entropy" or a plugin's.
        weight_rounding: "nearest", "gptq", or "auto", which is GPTQ below 8 bits.
        bias_correction: Whether to move each layer's mean error into its bias.
        overrides: Other values of the six options above for some nodes, or their output's range:
            `{"conv2d_0": {"weight_bits": 8, "output_range": (0, 6)}}`.
        skip: Nodes to leave in float.
        float_edges: Whether the model still takes and gives floats.
        executor: Shares out the run that finds the ranges.
    """
    options = {name: value for name, value in locals().items() if name != "float_graph"}
    check_graph(float_graph)
    if data is None:
        raise Error("Quantizing needs data: some typical inputs, from which it takes the ranges.")
    # A fused activation costs nothing, and tells a profile which values are meant to be cut.
    trace = transform(float_graph, "to-integer", keep_activations=True, **options)
    if not any(decision.pass_name == "quantize-nodes" for decision in trace.decisions) and not skip:
        raise Error(f"{float_graph.name} has no float node to quantize. Start from its float twin.")
    kind = activations if weight_bits == 8 else f"{activations}-w{weight_bits}"
    return replace(trace.graph, name=f"{float_graph.name}-as-{kind}")
