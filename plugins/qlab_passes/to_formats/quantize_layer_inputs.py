"""Round the inputs of float layers to a small float, or to integers."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any, Literal, TypeAlias

import numpy as np

from qlab import (
    Calibrator,
    Decision,
    Graph,
    GraphView,
    Node,
    Patch,
    QuantParams,
    Tensor,
    inputs_by_role,
    profile,
    rule,
)
from qlab.quant import grid_of, is_small_float, parse_type
from qlab_passes.shared.calibration import calibrator_named, check_all_finite, chosen_range
from qlab_passes.shared.edits import with_inputs
from qlab_passes.shared.lookups import is_float, writer_of
from qlab_passes.shared.parameters import TINY, parameters_for
from qlab_passes.shared.ranges import Span
from qlab_passes.to_formats import examples

InputType: TypeAlias = Literal[
    "float", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int8", "int16"
]


def _find_ranges(
    graph: Graph,
    *,
    data: Any = None,
    activations: InputType = "float",
    calibrator: str | Calibrator = "minmax",
    executor: Executor | None = None,
    overrides: Mapping[str, Mapping[str, Any]],
) -> dict[str, Any]:
    """Return the rule's `plans`: by layer, the type and the range of an input to round."""
    layers = {}
    for node in graph.nodes:
        own, (xs, weights, _) = overrides.get(node.name, {}), inputs_by_role(node, graph.tensors)
        chosen = calibrator_named(own.get("calibrator", calibrator))
        code_type = own.get("activations", activations)
        if code_type != "float" and weights and xs and is_float(xs[0]):
            layers[node.name] = xs[0].name, code_type, chosen
    if data is None or not layers:
        return {"plans": {}}
    inputs = {name for name, _, _ in layers.values()}
    others = {name for node in graph.nodes for name in node.outputs} - inputs
    profiles = profile(graph, data, executor, leave_out=others)
    seen = {name: each for name, each in profiles.items() if name in inputs}
    check_all_finite(seen)
    plans = {}
    for layer, (x, code_type, chosen) in layers.items():
        if x in seen:  # calibrators know only even steps, so a small float counts as 8 bits
            codes = 2**16 if code_type in ("int16", "bfloat16") else 2**8
            plans[layer] = code_type, chosen_range(chosen, seen[x].distribution, codes)
    return {"plans": plans}


@rule(
    "quantize-layer-inputs",
    guarantee="lossy",
    setup=_find_ranges,
    example=examples.quantize_layer_inputs,
)
def quantize_layer_inputs(
    graph: GraphView, node: Node, *, plans: Mapping[str, tuple[str, Span]]
) -> Decision | None:
    """Round a float layer's input to the type `activations`, with one scale from its range on data.

        x -> layer      becomes      x -> quantize -> dequantize -> layer

    A small float gets the scale max|x| / its largest value, and bfloat16 needs none. Sums and all
    other ops stay float, as on hardware with such types. It never declines. An input that is
    rounded already, or that no data reaches, is left alone.
    """
    if node.name not in plans:
        return None
    (code_type, span), x = plans[node.name], inputs_by_role(node, graph.tensors).data[0]
    source = writer_of(graph, x.name, "dequantize")
    if source and graph.tensors[source.inputs[0]].is_quantized:
        return None
    params = _parameters(*span, code_type)
    action = f"round its input to {code_type}, with {params}"
    # Another layer may have had it rounded already.
    for reader in graph.readers(x.name):
        codes = graph.tensors[reader.outputs[0]]
        if reader.op == "quantize" and (codes.type_name, codes.quant) == (code_type, params):
            for decode in (n for n in graph.readers(codes.name) if n.op == "dequantize"):
                patch = Patch((with_inputs(node, {x.name: decode.outputs[0]}),))
                return Decision(node, action, (), patch)

    codes = Tensor(
        graph.fresh_name("q"), parse_type(code_type)[0], x.shape, params, open_sizes=x.open_sizes
    )
    reals = Tensor(graph.fresh_name("t"), x.dtype, x.shape, open_sizes=x.open_sizes)
    nodes = (
        Node(
            graph.fresh_name("quantize_"), "quantize", (x.name,), (codes.name,), {"to": code_type}
        ),
        Node(graph.fresh_name("dequantize_"), "dequantize", (codes.name,), (reals.name,)),
        with_inputs(node, {x.name: reals.name}),
    )
    return Decision(node, action, (), Patch(nodes, (codes, reals)))


def _parameters(low: float, high: float, code_type: str) -> QuantParams:
    if not is_small_float(code_type):
        return parameters_for(low, high, code_type)
    if code_type == "bfloat16" or max(-low, high) < TINY:
        return QuantParams(1.0)
    return QuantParams(np.float32(max(-low, high) / grid_of(code_type).bounds[1]))
