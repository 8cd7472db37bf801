"""Making a quantized model from a float one."""

import inspect
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from qlab.graph import Graph, NodeRef, check_graph
from qlab.quant import NumberFormat
from qlab.quantizer.budget import Budget, whole_bytes
from qlab.quantizer.checks import (
    check_has_float_layers,
    check_target_loads,
    for_target,
    nothing_to_quantize,
)
from qlab.quantizer.conversion import Conversion
from qlab.quantizer.float16_models import in_float32
from qlab.quantizer.format_budget import conversion_within
from qlab.quantizer.formats import computes_in_float, has_few_bits, with_formats_settled
from qlab.quantizer.idle_options import check_can_act, check_took_effect
from qlab.quantizer.trial import Trial
from qlab.quantizer.verdict import complaints
from qlab.records import Calibrator
from qlab.registry.number_formats import number_format
from qlab.rewrite.options import overrides_by_node, skipped_nodes
from qlab.support.errors import Error, QualityWarning, warn_user
from qlab.support.replay import replayable


class _Omitted(str):
    """A default that can be told from the same word when a caller writes it out."""


# The signature has to say "int8", which programs rely on. But a language model's default is
# "float", and who asks it for "int8" must get that.
_INT8_OR_FLOAT = _Omitted("int8")


def quantize(
    float_graph: Graph,
    data: Any,
    *,
    activations: str = _INT8_OR_FLOAT,
    weight_bits: int = 8,
    per_channel: bool = True,
    calibrator: str | Calibrator = "minmax",
    weight_rounding: str = "auto",
    bias_correction: bool = True,
    overrides: Mapping[NodeRef, Mapping[str, Any]] | None = None,
    skip: Iterable[NodeRef] = (),
    float_edges: bool = False,
    executor: Executor | None = None,
    target: str | None = None,
    max_bytes: int | None = None,
    weights: str | NumberFormat | None = None,
    float_parts: bool = True,
    alpha: float | str | None = None,
) -> Graph:
    """Quantize a model after training, by running the pipeline "to-integer".

    `qlab.transform(float_graph, "to-integer", data=data, ...)` gives each decision as well. Some
    `activations` and `weights` lead to "to-dynamic" or "to-formats". An option that can then make
    no difference is an error. The result is tried on some of the data: if it is poor, partly float
    or cannot run, a `QualityWarning` says where, why, and what to try.

    Args:
        float_graph: The model.
        data: Typical inputs: an array of samples, any iterable of batches, or a function that
            gives one. An iterator is needed twice, so it is kept in a temporary file. With the
            activations "float" or "dynamic" it may be None.
        activations: "int8" or "int16". Or "dynamic", for scales that each layer finds as it runs.
            Or "float", to quantize the weights alone, or a small float such as "float8_e4m3fn", to
            which each layer's input is rounded. For a language model the default is "float".
        weight_bits: From 2 to 8, for every layer. Up to 4 bits are stored as int4.
        per_channel: Whether each output channel's weights have a scale of their own.
        calibrator: Chooses each range: "minmax", "percentile", "mse", "entropy" or a plugin's.
        weight_rounding: "nearest", "gptq", or "auto", which is GPTQ below 8 bits. For layers that
            compute in float, also "importance" and "awq".
        bias_correction: Whether to move each integer layer's mean error into its bias.
        overrides: Other values of the six options above, `weights` or `alpha` for some nodes, or a
            range: `{"conv2d_0": {"weight_bits": 8, "output_range": (0, 6)}}`. The keys are as in
            `skip`, and later ones win.
        skip: Nodes to leave in float: by name, by op as in "op:softmax", or as in "*/head/*".
        float_edges: Whether the model still takes and gives floats.
        executor: Shares out the run that finds the ranges.
        target: The runtime that is to load the model, named as in `arithmetic=`. The default is the
            float model's own.
        max_bytes: The most that the saved file may have. The layers that bear it best get 4-bit
            weights, and tensors get short names if their own do not fit. Layers that compute in
            float get `weights`, or wider formats where those take away most harm.
        weights: The weights' number format, such as "q4_0", "nf4" or "int4_block32". If integer
            kernels cannot take it, the pipeline is "to-formats": each layer decodes its weights and
            computes in float, and only its input is rounded to `activations`. A bare type, such as
            "int4", gets its scales by `per_channel`: it is "int4_channel" or "int4_tensor".
        float_parts: Whether what cannot bear 8 bits in a transformer stays in float. Without it,
            every tensor gets codes as in any other model, which usually ruins a transformer.
        alpha: How far SmoothQuant moves the outliers of a dense layer's input into its weights:
            from 0 to 1, "auto" to search that for each layer, or "off". By default it is "auto" in
            a model with float parts or dynamic layers, and else "off".
    """
    check_graph(float_graph)
    if activations is _INT8_OR_FLOAT:
        activations = "float" if float_graph.language else "int8"
    given = {name: value for name, value in locals().items() if name != "float_graph"}
    float_graph, options = prepared(float_graph, given)
    narrow_layers: list[str] = []
    if max_bytes is None:
        conversion = Conversion.of(float_graph, options)
        trial = None if data is None else Trial.of(float_graph, options["data"])
        graph = conversion.graph
    elif computes_in_float(options):
        trial = Trial.of(float_graph, options["data"])
        conversion = conversion_within(float_graph, options, trial, whole_bytes(max_bytes))
        graph = conversion.graph
    else:
        trial = Trial.of(float_graph, options["data"])
        budget = Budget(float_graph, options, trial)
        narrow_layers, graph = budget.choice_for(whole_bytes(max_bytes))
        conversion = budget.conversion(narrow_layers)
    if not (conversion.by_node or conversion.encoded or options["skip"]):
        raise nothing_to_quantize(float_graph)
    check_took_effect(float_graph, conversion, options, overrides or {})
    if target is not None:
        check_target_loads(graph)

    is_coarse = bool(narrow_layers) or has_few_bits(options)
    for complaint in complaints(conversion, trial, options, has_few_bits=is_coarse):
        warn_user(complaint, QualityWarning)
    if weights is None and not computes_in_float(options):
        kind = activations if int(weight_bits) == 8 else f"{activations}-w{weight_bits}"
    else:
        kind = number_format(weights or options["weights"]).name
        kind += "" if activations in ("float", kind) else f"-{activations}"
    return replace(graph, name=f"{float_graph.name}-as-{kind}")


def prepared(float_graph: Graph, given: Mapping[str, Any]) -> tuple[Graph, dict[str, Any]]:
    """Check the arguments of `quantize`. Return the model for its target, and the passes' options.

    In those, `skip` and `overrides` name single nodes, and the data can be read many times.
    """
    check_graph(float_graph)
    needs_no_ranges = given.get("activations") in ("float", "dynamic")
    needs_no_data = needs_no_ranges and given.get("max_bytes") is None
    if given["data"] is None and not needs_no_data:
        raise Error("Quantizing needs data: some typical inputs, from which it takes the ranges.")
    check_has_float_layers(float_graph)
    float_graph = in_float32(float_graph)
    options = {name: value for name, value in given.items() if name not in ("target", "max_bytes")}
    if options.get("alpha") is None:  # each pipeline has a default of its own
        options.pop("alpha", None)
    options |= {
        "data": replayable(given["data"]),
        "skip": skipped_nodes(float_graph, given.get("skip")),
        "overrides": overrides_by_node(float_graph, given.get("overrides")),
    }
    has_budget = given.get("max_bytes") is not None
    options = with_formats_settled(float_graph, options, has_budget=has_budget)
    defaults = inspect.signature(quantize).parameters
    plain = (name for name in given if name not in ("data", "skip", "overrides"))
    chosen = [name for name in plain if given[name] != defaults[name].default]
    check_can_act(float_graph, options, chosen, given.get("overrides") or {})
    return for_target(float_graph, given.get("target")), options
