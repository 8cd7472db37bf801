"""Fitting a model with float layers into a number of bytes, by mixing number formats.

Every layer starts at the narrowest format. The bytes that are left go, step by step, to the layer
where a wider one takes away most harm for each byte.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qlab.analysis.compare.language.harm import tokens_for
from qlab.analysis.compare.language.result import TensorHarm
from qlab.analysis.compare.run import compare
from qlab.data.model_files import saved_size
from qlab.graph import Graph, Tensor
from qlab.quant import NumberFormat
from qlab.quantizer.conversion import Conversion
from qlab.quantizer.formats import formats_by_bits
from qlab.quantizer.trial import Trial, error_share
from qlab.registry.number_formats import number_format
from qlab.runtime import encoded_weights
from qlab.support.errors import Error

_SAMPLES = 16
_HARM_WORK = 2e12  # less than `compare` spends on a language model, since the fitting follows
_PADDING = 32  # bytes that a file may spend to align a tensor
# Fitting takes away over half of a layer's harm, and none of a table's.
_LEFT_BY_FITTING = 0.4


@dataclass(frozen=True)
class Rung:
    """One format that a layer could have: its size, and the harm that it is expected to do.

    A layer's *ladder* is its rungs, from the narrowest format up.
    """

    format: NumberFormat
    bytes: int
    harm: float


def conversion_within(
    float_graph: Graph, options: Mapping[str, Any], trial: Trial, max_bytes: int
) -> Conversion:
    """Quantize with the mix of formats that does least harm in a file of at most `max_bytes`.

    `weights` is the narrowest. A layer with a format of its own in `overrides` keeps it.
    """
    narrowest: NumberFormat = options["weights"]
    by_bits = map(number_format, formats_by_bits(float_graph).values())
    wider = [each for each in by_bits if each.grid.bits > narrowest.grid.bits]
    unfitted = {**options, "data": None, "activations": "float", "weight_rounding": "nearest"}
    # Named one by one, the embedding tables get the narrowest format too.
    free, quick = _layers(float_graph, options), replace(narrowest, searches=False)
    probe = Conversion.of(float_graph, unfitted, {name: {"weights": quick} for name in free}).graph
    if (least := saved_size(probe)) > max_bytes:
        raise _too_small(float_graph, max_bytes, least)

    harms, ladders = _harms(float_graph, probe, trial), {}
    is_fitted = options.get("weight_rounding", "auto") in ("auto", "gptq")
    for node in (node for node in probe.order if node.name in harms and node.name in free):
        if codes := encoded_weights(probe, node):
            share = _LEFT_BY_FITTING if is_fitted and node.op != "gather" else 1
            ladders[node.name] = _ladder(codes, share * harms[node.name], narrowest, wider)
    del probe  # the fitting needs its memory

    spare = max_bytes - least - _PADDING * len(ladders)
    while True:
        chosen = climb(ladders, spare)
        formats = {name: {"weights": rung.format} for name, rung in chosen.items()}
        conversion = Conversion.of(float_graph, options, formats)
        if (excess := saved_size(conversion.graph) - max_bytes) <= 0:
            return conversion
        used = sum(rung.bytes - ladders[name][0].bytes for name, rung in chosen.items())
        if not used:
            raise _too_small(float_graph, max_bytes, max_bytes + excess)
        spare = used - excess  # the file spends more on them than their own layouts do


def climb(ladders: Mapping[str, list[Rung]], spare: int) -> dict[str, Rung]:
    """Spend `spare` bytes on the steps that take away most harm for each byte."""

    def steps_up(name: str) -> Iterator[tuple[float, str, int, int]]:
        now = ladders[name][places[name]]
        for place, rung in enumerate(ladders[name]):
            if rung.bytes > now.bytes and rung.harm < now.harm:
                yield (rung.harm - now.harm) / (rung.bytes - now.bytes), name, places[name], place

    places = dict.fromkeys(ladders, 0)
    steps = sorted(step for name in ladders for step in steps_up(name))
    while steps:
        _, name, start, end = heapq.heappop(steps)
        cost = ladders[name][end].bytes - ladders[name][start].bytes
        if places[name] == start and cost <= spare:
            places[name], spare = end, spare - cost
            for step in steps_up(name):
                heapq.heappush(steps, step)
    return {name: ladders[name][place] for name, place in places.items()}


def _layers(graph: Graph, options: Mapping[str, Any]) -> list[str]:
    """Return the nodes that could have weights, but for those whose format `overrides` fixes."""
    fixed = [graph.node(name) for name, own in options["overrides"].items() if "weights" in own]
    taken = {n for node in fixed for n in node.present_inputs if graph.tensors[n].data is not None}
    return [node.name for node in graph.nodes if taken.isdisjoint(node.inputs)]


def _harms(float_graph: Graph, probe: Graph, trial: Trial) -> dict[str, float]:
    """Measure what each layer of the probe does to the output, if it alone is quantized."""
    if float_graph.language:
        sizes = [t.data.size for t in probe.tensors.values() if t.has_format and t.data is not None]
        tokens = tokens_for(_HARM_WORK, len(sizes), sum(sizes))
        found = compare(float_graph, probe, trial.samples, harm_tokens=tokens)
    else:
        found = compare(float_graph, probe, trial.samples[:_SAMPLES])
    return {
        each.node.name: each.kl.value
        if isinstance(each, TensorHarm)
        else error_share(each.output_sqnr)
        for each in found.layers
        if each.node
    }


def _ladder(
    codes: Tensor, harm: float, narrowest: NumberFormat, wider: list[NumberFormat]
) -> list[Rung]:
    """Return a layer's rungs, from the format of its `codes` up. Each bit leaves a quarter."""
    params, shape = codes.quant, np.shape(np.asarray(codes.data))
    assert params is not None
    assert params.format is not None
    others = tuple(axis for axis in range(len(shape)) if axis != params.axis)
    along = params.blocks.along if params.blocks else others
    own = narrowest if params.format.name == narrowest.name else params.format
    fitting = (each for each in wider if not each.fallback or each.blocks(along).divide(shape))
    return [
        Rung(each, each.size(shape, along), harm / 4 ** (each.grid.bits - own.grid.bits))
        for each in (own, *(each for each in fitting if each.grid.bits > own.grid.bits))
    ]


def _too_small(graph: Graph, max_bytes: int, least: int) -> Error:
    return Error(
        f"No mix of formats fits {graph.name} into {max_bytes:,} bytes. The least is {least:,}. "
        "Ask for that much, or for narrower weights."
    )
