"""What one pass does to a small graph: to the ranges of its tensors, and to its output."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.analysis.info.channel_ranges import channel_ranges
from qlab.analysis.info.node_ranges import node_ranges
from qlab.analysis.real_values import real_values
from qlab.graph import Graph, Node, Tensor
from qlab.quant import (
    ACTIVATION_BOUNDS,
    code_range,
    fake_quant_range,
    is_integer,
    representable_range,
)
from qlab.records import Decision, Pass
from qlab.registry import current_registry
from qlab.rewrite import Trace, transform
from qlab.runtime import computable_tensors, run
from qlab.support.errors import DataWarning, Error
from qlab.support.frozen import Array

Span = tuple[float, float]

_SAMPLES = 32
_FLOAT_INPUTS = (-8.0, 8.0)  # beyond both bounds of a ReLU6


@dataclass(frozen=True)
class TensorRange:
    """One tensor's range against its clamp, in real values. What it does not have is None.

    Attributes:
        tensor: The tensor.
        representable: What its codes can stand for, or will once a float tensor has become codes.
            Codes with no parameters stand for themselves.
        reachable: The part of that which the clamp lets through.
        bounds: The bounds of the activation, clip, minimum, maximum or fake-quant that writes it.
        values: The least and the most that it held on the samples.
        is_touched: Whether it is at a node that the pass decided on, or is part of a patch.
        channels: For a layer's float weights, the least and the most in each output channel.
    """

    tensor: Tensor
    representable: Span | None
    reachable: Span | None
    bounds: Span | None
    values: Span | None
    is_touched: bool
    channels: tuple[Span, ...] = ()


@dataclass(frozen=True)
class PassEffect:
    """A pass's decisions on a graph, and the ranges of its tensors, before and after.

    `outputs` has the real values of all outputs, before and after, on the same samples. If either
    graph cannot run it is None, and `obstacle` says why.
    """

    trace: Trace
    before: Mapping[str, TensorRange]
    after: Mapping[str, TensorRange]
    outputs: tuple[Array, Array] | None
    obstacle: str = ""

    @property
    def decision(self) -> Decision | None:
        """The first decision that changed the graph, or else the first of all."""
        return next(iter((*self.trace.applied, *self.trace.decisions)), None)

    @property
    def largest_change(self) -> float | None:
        """How far the pass moved any output value. To or from NaN counts as infinitely far."""
        if self.outputs is None:
            return None
        old, new = self.outputs
        moved = (old != new) & ~(np.isnan(old) & np.isnan(new))
        changes = np.nan_to_num(np.abs(new[moved] - old[moved]), nan=np.inf, posinf=np.inf)
        return float(changes.max(initial=0))


def pass_effect(each: Pass, graph: Graph, options: Mapping[str, Any]) -> PassEffect:
    """Run a pass on a graph, and both graphs on the pass's `data` or on samples made for them."""
    trace = transform(graph, each, **options)
    x = _samples(graph) if options.get("data") is None else options["data"]
    old, obstacle = _run_on(graph, x)
    before = _ranges(graph, trace, old)
    new, after = old, before
    if trace.applied:
        new, new_obstacle = _run_on(trace.graph, x)
        after, obstacle = _ranges(trace.graph, trace, new), obstacle or new_obstacle
    if obstacle:
        return PassEffect(trace, before, after, None, obstacle)
    first, second = (
        np.concatenate([values[name].ravel() for name in side.outputs], dtype=np.float64)
        for side, values in ((graph, old), (trace.graph, new))
    )
    if first.size != second.size:
        return PassEffect(trace, before, after, None, "The pass changes the output's size.")
    return PassEffect(trace, before, after, (first, second))


def _samples(graph: Graph) -> dict[str, Array]:
    """Give each input values from all over its range, with both ends. Codes come as real values."""
    random, samples = np.random.default_rng(0), {}
    for tensor in map(graph.tensors.__getitem__, graph.inputs):
        shape = [size or 1 for size in tensor.shape or ()]
        shape[:1] = [_SAMPLES] if shape[:1] == [1] else shape[:1]
        if is_integer(tensor.dtype):
            lowest, highest = code_range(tensor.type_name)
            values = random.integers(lowest, highest, shape, tensor.dtype, endpoint=True)
            values.flat[0], values.flat[-1] = lowest, highest
        else:
            ends = zip(tensor.real_range or _FLOAT_INPUTS, _FLOAT_INPUTS, strict=True)
            low, high = (end if math.isfinite(end) else default for end, default in ends)
            values = random.uniform(low, high, shape).astype(tensor.dtype or np.float32)
            values.flat[0], values.flat[-1] = low, high
        samples[tensor.name] = _real(values, tensor)
    return samples


def _run_on(graph: Graph, x: Any) -> tuple[dict[str, Array], str]:
    """Give the values of the tensors that can be computed, and what keeps an output from it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # an example may well clip on purpose
            result = run(graph, x, outputs=computable_tensors(graph), backend="plain")
        values = {name: result.real(name) for name in result}
    except Error as problem:
        return {}, str(problem)
    values |= {n: _real(t.data, t) for n, t in graph.tensors.items() if t.data is not None}
    is_complete = values.keys() >= set(graph.outputs)
    return values, "" if is_complete else "A node on the way to it cannot run."


def _touched(trace: Trace) -> set[str]:
    """Name the tensors at the nodes that were decided on, and those that the patches changed."""
    names: set[str] = set()
    for decision in trace.decisions:
        patch = decision.patch
        for node in (decision.node, *(patch.nodes if patch else ())):
            names.update(node.present_inputs, node.outputs)
        names.update(tensor.name for tensor in (patch.tensors if patch else ()))
    return names


def _ranges(graph: Graph, trace: Trace, values: Mapping[str, Array]) -> dict[str, TensorRange]:
    """Give the ranges of one of a trace's two graphs, in the order of the data's flow.

    Constants are left out, but for weights, which have several axes, and those that the pass made
    from a node.
    """
    touched = _touched(trace)
    kernels = {row.output.name: row.reachable for row in node_ranges(graph) if row.output}
    flow = (name for node in graph.order for name in (*node.present_inputs, *node.outputs))
    layers = filter(None, (channel_ranges(graph, node) for node in graph.order))
    channels = {
        each.weights.name: tuple(map(tuple, each.used.tolist()))
        for each in layers
        if each.representable is None
    }
    ranges = {}
    for name in dict.fromkeys((*graph.inputs, *flow)):
        tensor, writer = graph.tensors[name], graph.producer(name)
        if tensor.data is not None and tensor.data.ndim < 2 and not trace.original.producer(name):
            continue
        representable = _representable(tensor)
        bounds, reachable = None, kernels.get(name)
        if writer and (bounds := _constant_bounds(graph, writer)):
            reachable = None  # such a node clamps by its inputs, of which its kernel says nothing
        elif writer:
            bounds = _activation_bounds(writer)
        reachable = reachable or _within(
            representable, bounds if is_integer(tensor.dtype) else None
        )
        seen = _span_of(values.get(name) if tensor.data is None else _real(tensor.data, tensor))
        ranges[name] = TensorRange(
            tensor, representable, reachable, bounds, seen, name in touched, channels.get(name, ())
        )
    return ranges


def _representable(tensor: Tensor) -> Span | None:
    has_codes = is_integer(tensor.dtype) or tensor.is_quantized
    code_type = tensor.type_name if has_codes else tensor.code_type
    if tensor.quant and code_type and not tensor.quant.fault(code_type):
        return representable_range(tensor.quant, code_type)
    if tensor.quant is None and code_type and np.dtype(tensor.dtype).itemsize == 1:
        return code_range(code_type)  # that of a wider type would dwarf everything else
    return tensor.real_range


def _within(span: Span | None, bounds: Span | None) -> Span | None:
    if span is None or bounds is None:
        return span
    low, high = np.clip(bounds, *span).tolist()
    return low, high


def _activation_bounds(node: Node) -> Span | None:
    definition = current_registry().ops.get(node.op)
    activation = definition.activation_of(node) if definition else "none"
    return None if activation == "none" else ACTIVATION_BOUNDS.get(activation)


def _constant_bounds(graph: Graph, node: Node) -> Span | None:
    """Give the real bounds of a node that reads them as constants. Any other gives None."""
    if node.op not in ("clip", "fake_quant", "maximum", "minimum"):
        return None
    node = current_registry().ops[node.op].complete(node)
    given = [graph.tensors[name].data if name else None for name in node.inputs]
    if node.op in ("maximum", "minimum"):
        bound = given[0] if given[1] is None else given[1]
        given = [None, bound, None] if node.op == "maximum" else [None, None, bound]
    _, low, high = given
    if low is None and high is None:
        return None
    output = graph.tensors[node.outputs[0]]
    # These ops compare raw codes. Of several bounds, the loosest is drawn.
    bounds = (
        -math.inf if low is None else float(_real(low.min(), output).min()),
        math.inf if high is None else float(_real(high.max(), output).max()),
    )
    if node.op == "fake_quant" and low is not None and high is not None and bounds[0] < bounds[1]:
        return fake_quant_range(*bounds, node.attrs["bits"], narrow=node.attrs["narrow"])
    return bounds


def _real(values: Array, tensor: Tensor) -> Array:
    """Give the real values of a tensor's codes, or the values as they are if it has no scale."""
    params = tensor.quant
    if params is None or not tensor.is_quantized or tensor.quant_fault:
        return values
    if params.per_channel and not values.ndim:
        values = np.full([size or 1 for size in tensor.shape or ()], values)
    return real_values(values, tensor)


def _span_of(values: Array | None) -> Span | None:
    finite = np.empty(0) if values is None else values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else None
