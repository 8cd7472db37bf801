"""What one pass does to a small graph: to the ranges of its tensors, and to its output."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qlab.analysis.info.node_ranges import node_ranges
from qlab.graph import Graph, Tensor
from qlab.quant import ACTIVATION_BOUNDS, code_range, dequantize, is_integer, representable_range
from qlab.records import Decision, Pass
from qlab.registry import current_registry
from qlab.rewrite import Trace, transform
from qlab.runtime import computable_tensors, run
from qlab.support.errors import DataWarning, Error
from qlab.support.frozen import Array

Span = tuple[float, float]

_SAMPLES = 64
_FLOAT_INPUTS = (-8.0, 8.0)  # beyond both bounds of a ReLU6


@dataclass(frozen=True)
class TensorRange:
    """One tensor's range against its clamp, in real values. What it does not have is None.

    Attributes:
        tensor: The tensor.
        representable: What its codes can stand for, or will once a float tensor has become codes.
        reachable: The part of that which the clamp lets through.
        bounds: The bounds of the activation that writes it.
        values: The least and the most that it held on the samples.
    """

    tensor: Tensor
    representable: Span | None
    reachable: Span | None
    bounds: Span | None
    values: Span | None


@dataclass(frozen=True)
class PassEffect:
    """A pass's decisions on a graph, and the tensors that it touched, before and after.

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
        """How far the pass moved any output value."""
        if self.outputs is None:
            return None
        return float(np.abs(self.outputs[1] - self.outputs[0]).max(initial=0))


def pass_effect(each: Pass, graph: Graph, options: Mapping[str, Any]) -> PassEffect:
    """Run a pass on a graph, and both graphs on the pass's `data` or on samples made for them."""
    trace = transform(graph, each, **options)
    x, touched, obstacle = options.get("data", _samples(graph)), _touched(trace), ""
    try:
        before = _real_values(graph, x)
        after = _real_values(trace.graph, x) if trace.applied else before
    except Error as problem:
        before, after, obstacle = {}, {}, str(problem)
    outputs = None
    if set(graph.outputs) <= before.keys() & after.keys():
        old, new = (np.concatenate([v[n].ravel() for n in graph.outputs]) for v in (before, after))
        outputs = (old.astype(np.float64), new.astype(np.float64))
    elif not obstacle:
        obstacle = "an op on the way to the output has no kernel"
    ranges = (_ranges(graph, touched, before), _ranges(trace.graph, touched, after))
    return PassEffect(trace, *ranges, outputs, obstacle)


def _samples(graph: Graph) -> dict[str, Array]:
    """Give each input values from all over its range. Codes come as real values."""
    random, samples = np.random.default_rng(0), {}
    for tensor in map(graph.tensors.__getitem__, graph.inputs):
        shape = [size or 1 for size in tensor.shape or ()]
        shape[:1] = [_SAMPLES] if shape[:1] == [1] else shape[:1]
        if is_integer(tensor.dtype):
            codes = random.integers(*code_range(tensor.type_name), shape, endpoint=True)
            params = None if tensor.quant_fault else tensor.quant
            values = dequantize(codes, params) if params else codes.astype(tensor.dtype)
        else:
            values = random.uniform(*tensor.real_range or _FLOAT_INPUTS, shape).astype(tensor.dtype)
        samples[tensor.name] = values
    return samples


def _real_values(graph: Graph, x: Any) -> dict[str, Array]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # an example may well clip on purpose
        result = run(graph, x, outputs=computable_tensors(graph), backend="plain")
    return {name: result.real(name) for name in result}


def _touched(trace: Trace) -> list[str]:
    """Name the tensors at the nodes that were decided on, and those that the patches changed."""
    names: list[str] = []
    for decision in trace.decisions:
        names += [*decision.node.present_inputs, *decision.node.outputs]
        if decision.patch:
            names += [tensor.name for tensor in decision.patch.tensors]
            names += [name for node in decision.patch.nodes for name in node.outputs]
    return list(dict.fromkeys(names))


def _ranges(graph: Graph, names: list[str], values: Mapping[str, Array]) -> dict[str, TensorRange]:
    """Give the ranges in the order of the data's flow. A constant with no range is left out."""
    ops = current_registry().ops
    rows = {row.output.name: row for row in node_ranges(graph) if row.output}
    flow = (name for node in graph.order for name in (*node.present_inputs, *node.outputs))
    ranges = {}
    for name in (name for name in dict.fromkeys(flow) if name in names):
        tensor, row = graph.tensors[name], rows.get(name)
        representable = _representable(tensor)
        if tensor.data is not None and (representable is None or tensor.dtype == np.int32):
            continue
        activation = ops[row.node.op].activation_of(row.node) if row and row.node.op in ops else ""
        seen = values.get(name, _real_data(tensor))
        ranges[name] = TensorRange(
            tensor,
            representable,
            (row and row.reachable) or representable,
            None if activation == "none" else ACTIVATION_BOUNDS.get(activation),
            None if seen is None or not seen.size else (float(seen.min()), float(seen.max())),
        )
    return ranges


def _representable(tensor: Tensor) -> Span | None:
    code_type = tensor.type_name if is_integer(tensor.dtype) else tensor.code_type
    if tensor.quant and code_type and not tensor.quant.fault(code_type):
        return representable_range(tensor.quant, code_type)
    return tensor.real_range


def _real_data(tensor: Tensor) -> Array | None:
    if tensor.data is not None and tensor.quant and tensor.is_quantized:
        return dequantize(tensor.data, tensor.quant)
    return tensor.data
