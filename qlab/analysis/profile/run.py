"""Streaming data through a model, and counting each tensor's values before its clamp."""

from collections.abc import Collection, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from qlab.analysis.profile.axis_ranges import AxisRanges, channels_first_tensors
from qlab.analysis.profile.histograms import CodeHistogram, EncodedHistogram, FloatHistogram
from qlab.analysis.profile.result import Profile, TensorProfile
from qlab.graph import Graph, Node, Tensor, check_graph
from qlab.quant import Clamp, code_range, dequantize, unclamped_codes
from qlab.records import UNWATCHED, Arithmetic, Plan, Run
from qlab.runtime import Planner, computable_tensors
from qlab.runtime.batches import Batch, for_one_sample
from qlab.runtime.executors import map_batches
from qlab.runtime.inputs import in_input_types
from qlab.runtime.program import Program
from qlab.support.frozen import Array, FrozenMap

# How far beyond its type's codes a histogram reaches, by the type's size in bytes.
_MARGINS = {1: 4 << 8, 2: 1 << 16}


def profile(
    graph: Graph,
    data: Any,
    executor: Executor | None = None,
    *,
    arithmetic: str | Arithmetic | None = None,
    backend: str = "auto",
    leave_out: Collection[str] = (),
) -> Profile:
    """Run a model on a data set, and give each tensor's histogram before its clamp.

    It also has the range of each channel and each token, and names the `outliers` among them.

    `data` is an array of samples, or any iterable of batches. Memory does not grow with its length.
    An `executor` shares the batches out, and the counts stay the same. A stateful model takes its
    samples in order, and so runs here. Tensors behind an opaque node are left out, as are those
    named in `leave_out`, which saves the time to count them.
    """
    check_graph(graph)
    single = for_one_sample(graph)
    planner = Planner(single, arithmetic, backend)
    executor = None if any(map(planner.is_stateful, graph.nodes)) else executor
    profiler = partial(_BatchProfiler, single, arithmetic, backend, frozenset(leave_out))
    total = _Histograms(single)
    for counts in map_batches(profiler, single, data, executor, "Profiling"):
        total.merge(counts)
    tensors = {
        name: TensorProfile.of(
            graph.tensors[name], histogram, total.clamps.get(name), total.ranges.get(name)
        )
        for name in computable_tensors(single)
        if name not in leave_out and (histogram := total.histograms.get(name))
    }
    return Profile(graph, total.samples, FrozenMap(tensors, "profiled tensor"))


class _BatchProfiler:
    """Runs a model on a batch, and gives the histograms of its tensors."""

    def __init__(
        self,
        graph: Graph,
        arithmetic: str | Arithmetic | None,
        backend: str,
        leave_out: Collection[str],
    ) -> None:
        self._leave_out = leave_out
        self._graph, planner = graph, Planner(graph, arithmetic, backend)
        self._rounding = planner.arithmetic.input_rounding
        self._program = Program(planner, computable_tensors(graph), graph.inputs, keep="nothing")
        self._channels_first = channels_first_tensors(graph)

    def __call__(self, batch: Batch) -> "_Histograms":
        inputs = in_input_types(self._graph, batch.stacks, self._rounding, batch.first)
        counts = _Histograms(
            self._graph, batch.first, batch.count, self._channels_first, self._leave_out
        )
        for name, given in batch.stacks.items():
            tensor = self._graph.tensors[name]
            if tensor.quant and _has_a_bin_per_code(tensor) and given.dtype.kind == "f":
                counts.saw(name, unclamped_codes(given, tensor.quant, self._rounding), 0)
            else:
                counts.saw(name, inputs[name], 0)
        self._program(inputs, observer=counts)
        return counts


class _Histograms:
    """The histogram of each tensor over some samples.

    It is the observer of a running `Program`, which calls `instrument` and `saw`.
    """

    def __init__(
        self,
        graph: Graph,
        first: int = 0,
        samples: int = 0,
        channels_first: Collection[str] = (),
        leave_out: Collection[str] = (),
    ) -> None:
        self._tensors: Mapping[str, Tensor] = graph.tensors
        self._first, self.samples = first, samples
        self.histograms: dict[str, Any] = {}
        self.clamps: dict[str, Clamp] = {}  # for the tensors that are counted before their clamp
        self.ranges: dict[str, AxisRanges] = {}  # in codes, where there is a bin per code
        self._channels_first, self._leave_out = channels_first, leave_out

    def instrument(self, node: Node, plan: Plan) -> Run:
        """Give a function that runs a node's plan, and counts its values before the clamp.

        A plan that cannot give those values runs as it is, and `saw` counts its output.
        """
        if node.op == "quantize" and self._tensors[node.outputs[0]].needs_decoding:
            return self._counting_encoded(self._tensors[node.outputs[0]], plan)
        clamp, unclamped = plan.clamp, plan.unclamped
        if not (clamp and unclamped and len(node.outputs) == 1):
            return plan.run
        if not _has_a_bin_per_code(output := self._tensors[node.outputs[0]]):
            return plan.run
        self.clamps[output.name], histogram = clamp, self._histogram_of(output)
        if plan.tallied:
            return partial(plan.tallied, histogram.counts, histogram.first)

        def run(*inputs: Array | None) -> Array:
            histogram.add(values := unclamped(UNWATCHED, *inputs))
            return np.asarray(np.clip(values, clamp.low, clamp.high), output.dtype)

        return run

    def _counting_encoded(self, output: Tensor, plan: Plan) -> Run:
        """Give a function that runs a conversion into a number format, and counts what goes in."""
        assert output.quant is not None
        params, grid = output.quant, output.quant.grid(output.type_name)
        highest = grid.size - 1
        self.clamps[output.name] = Clamp(0, highest, 0, highest)

        def run(x: Array) -> Any:
            self._histogram_of(output).add_encoded(x, codes := plan.run(x), params, grid)
            return codes

        return run

    def saw(self, name: str, stack: Array, first: int) -> None:
        """Count a tensor's values, unless that was done before the clamp, and note its ranges."""
        tensor = self._tensors[name]
        if name in self._leave_out or not (stack.dtype.kind in "iuf" or tensor.is_quantized):
            return
        is_codes = _has_a_bin_per_code(tensor)
        if (params := tensor.quant) and tensor.is_quantized and not is_codes:
            stack = np.stack([dequantize(sample, params) for sample in stack])
        if name not in self.clamps:
            where = () if is_codes else (self._first + first,)  # only floats can be invalid
            self._histogram_of(tensor).add(stack, *where)
        if stack.ndim > 2 and stack.size and (tensor.is_quantized or stack.dtype.kind == "f"):
            self._widen(name, AxisRanges.of(stack, channels_first=name in self._channels_first))

    def _widen(self, name: str, ranges: AxisRanges) -> None:
        if self.ranges.setdefault(name, ranges) is not ranges:
            self.ranges[name].merge(ranges)

    def merge(self, other: "_Histograms") -> None:
        self.samples += other.samples
        self.clamps |= other.clamps
        for name, histogram in other.histograms.items():
            self._histogram_of(self._tensors[name]).merge(histogram)
        for name, ranges in other.ranges.items():
            self._widen(name, ranges)

    def _histogram_of(self, tensor: Tensor) -> Any:
        if tensor.name not in self.histograms:
            of_reals = EncodedHistogram if tensor.needs_decoding else FloatHistogram
            self.histograms[tensor.name] = (
                _empty_code_histogram(tensor) if _has_a_bin_per_code(tensor) else of_reals()
            )
        return self.histograms[tensor.name]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tensors": {}}  # a worker's answer need not carry the model back


def _has_a_bin_per_code(tensor: Tensor) -> bool:
    """Tell whether a tensor holds 8-bit or 16-bit codes with one scale for all of them."""
    if tensor.quant is None or tensor.dtype is None or not tensor.is_quantized:
        return False
    if tensor.needs_decoding:
        return False
    return tensor.dtype.itemsize in _MARGINS and not tensor.quant.per_channel


def _empty_code_histogram(tensor: Tensor) -> CodeHistogram:
    (low, high), margin = code_range(tensor.type_name), _MARGINS[np.dtype(tensor.dtype).itemsize]
    return CodeHistogram(low - margin, np.zeros(high - low + 1 + 2 * margin, np.int64))
