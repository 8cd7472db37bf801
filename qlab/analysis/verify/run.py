"""Holding each pass to what it declared, by running the graph before and after each step."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qlab.analysis.real_values import real_values
from qlab.analysis.verify.generated_inputs import generate_inputs
from qlab.analysis.verify.result import Counterexample, Sample, Verification
from qlab.graph import Graph, Tensor
from qlab.quant import quantize
from qlab.rewrite import Trace
from qlab.runtime import Runner, computable_tensors, prepare, samples_of
from qlab.support.errors import DataWarning, Error, check_type
from qlab.support.frozen import Array
from qlab.support.progress import Advance, progress

_FLOAT_NOISE = 1e-4  # of a tensor's largest value: another order of operations rounds differently
_MOST_SHRINKING_RUNS = 200


def verify(trace: Trace, data: Any = None) -> Verification:
    """Run the graph before and after each applied step, and hold the pass to its guarantee.

    - "bit-exact": no output may change.
    - "equal-over-reals": where outputs change, the rewritten nodes' own results may have moved only
      by float rounding error, or by one code.
    - "lossy": the graph must still run, and give outputs of the same shapes.

    `data` is samples or batches. Without it, small integer inputs get every code in every position,
    and others get seeded samples. Passing shows that no counterexample was found, and is no proof.
    """
    check_type("trace", trace, Trace, "qlab.transform(graph, ...)")
    first = trace.original
    samples = generate_inputs(first) if data is None else list(samples_of(first, data))
    with progress("Verifying", len(trace.applied) * len(samples), " checks") as advance:
        return _verify_steps(trace, samples, advance)


def _verify_steps(trace: Trace, samples: Sequence[Sample], advance: Advance) -> Verification:
    """Check the applied steps in turn, up to the first that breaks its guarantee."""
    first, changes = trace.original, {}
    for step, before, after in trace.rewrites():
        decision = trace.decisions[step]
        guarantee = trace.passes[decision.pass_name].guarantee
        try:
            check = _StepCheck(first, before, after, guarantee)
            # Generated inputs lie far outside the usual range on purpose.
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                changes[step], failure = check.over(samples, advance)
        except Error as problem:
            raise Error(
                f"At step {step} ({decision.pass_name} at {decision.node}): {problem}"
            ) from None
        if failure is not None:
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                small, evidence = _shrunk(first, *failure, check)
            case = Counterexample(step, decision, guarantee, small, *evidence)
            return Verification(len(samples), changes, case)
    return Verification(len(samples), changes, None)


Evidence = tuple[str, tuple[int, ...], float, float]
"""A value that breaks a guarantee: its tensor, its index, and its real value before and after."""


class _StepCheck:
    """Runs the graphs before and after one step, and holds them to the pass's guarantee.

    Samples are given in the input types of `first`, the graph at the start of the trace.
    """

    def __init__(self, first: Graph, before: Graph, after: Graph, guarantee: str) -> None:
        self._first, self._guarantee = first, guarantee
        reached = set(computable_tensors(after))
        common = [name for name in computable_tensors(before) if name in reached]
        # Where an opaque node blocks the way, the tensors that it reads count as outputs.
        blocked = {
            name for n in after.nodes if not reached.issuperset(n.outputs) for name in n.inputs
        }
        self._outputs = [name for name in common if name in after.outputs or name in blocked]
        untouched = set(before.nodes) & set(after.nodes)
        self._rewritten = [
            name
            for name in common
            if after.producer(name) not in untouched
            and (name in self._outputs or untouched & set(after.readers(name)))
        ]
        wanted = list(dict.fromkeys([*self._outputs, *self._rewritten]))
        self._runners = [prepare(graph, outputs=wanted) for graph in (before, after)]

    def over(
        self, samples: Sequence[Sample], advance: Advance
    ) -> tuple[float, tuple[Sample, Evidence] | None]:
        """Give the largest change of an output, and the first sample that breaks the promise."""
        largest = 0.0
        for sample in samples:
            change, evidence = self.on(sample)
            largest = max(largest, change)
            advance(1)
            if evidence:
                return largest, (sample, evidence)
        return largest, None

    def on(self, sample: Sample) -> tuple[float, Evidence | None]:
        """Give the largest change of an output on one sample, and what breaks the promise."""
        old, new = (self._run(runner, sample) for runner in self._runners)
        for name in self._outputs:
            if old[name].shape != new[name].shape:
                raise Error(
                    f"The shape of {name!r} changes from {old[name].shape} to {new[name].shape}."
                )
        gaps = {
            name: _absolute_differences(old[name], new[name])
            for name in old
            if old[name].shape == new[name].shape
        }
        change = max((float(gaps[name].max(initial=0)) for name in self._outputs), default=0)
        if change == 0 or self._guarantee == "lossy":
            return change, None
        exact = self._guarantee == "bit-exact"
        # A rewrite may also only rewire nodes, and then the outputs have to tell.
        rewritten = [name for name in self._rewritten if name in gaps] or self._outputs
        for name in self._outputs if exact else rewritten:
            if gaps[name].max(initial=0) > (0 if exact else self._tolerance(name, old[name])):
                index = tuple(map(int, np.unravel_index(gaps[name].argmax(), gaps[name].shape)))
                return change, (name, index, float(old[name][index]), float(new[name][index]))
        return change, None

    def _tolerance(self, name: str, values: Array) -> float:
        """Give how far a tensor may move and be "equal over the reals": a code and float error."""
        tensors = [runner.graph.tensors[name] for runner in self._runners]
        steps = [float(np.max(t.quant.scales())) for t in tensors if t.quant and t.is_quantized]
        return max(steps, default=0) + _FLOAT_NOISE * float(
            np.abs(values[np.isfinite(values)]).max(initial=0)
        )

    def _run(self, runner: Runner, sample: Sample) -> dict[str, Array]:
        """Run one sample from a fresh state, and give each kept tensor's real values."""
        graph = runner.graph
        runner.reset()
        result = runner(
            {n: _as_input(self._first.tensors[n], graph.tensors[n], x) for n, x in sample.items()}
        )
        return {
            name: real_values(np.abs(x) if x.dtype.kind == "c" else x, graph.tensors[name])
            for name, x in result.tensors.items()
        }


def _as_input(given: Tensor, wanted: Tensor, values: Array) -> Array:
    """Convert a sample for an input whose type or parameters a pass may have changed."""
    same = given.dtype == wanted.dtype and (not given.is_quantized or given.quant == wanted.quant)
    return values if same else real_values(values, given).astype(np.float32)


def _absolute_differences(old: Array, new: Array) -> Array:
    """Give |old - new|. It is 0 where both are NaN, and infinite where only one is."""
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(old - new), nan=np.inf, posinf=np.inf)
    return np.where((old == new) | (np.isnan(old) & np.isnan(new)), 0, gaps)


def _shrunk(
    graph: Graph, sample: Sample, evidence: Evidence, check: _StepCheck
) -> tuple[Sample, Evidence]:
    """Simplify a failing sample: set ever smaller parts to real zero, as long as it fails."""
    current = dict(sample)
    for _, (name, part) in zip(
        range(_MOST_SHRINKING_RUNS), _slices_to_zero(graph, current), strict=False
    ):
        tried = current[name].copy()
        tried.flat[part] = _real_zeros(graph.tensors[name], tried).flat[part]
        if still := check.on({**current, name: tried})[1]:
            current[name], evidence = tried, still
    return current, evidence


def _real_zeros(tensor: Tensor, like: Array) -> Array:
    zeros = np.zeros_like(like)
    return (
        quantize(zeros, tensor.quant, tensor.type_name)
        if tensor.quant and tensor.is_quantized
        else zeros
    )


def _slices_to_zero(graph: Graph, current: Sample) -> Iterator[tuple[str, slice]]:
    """Give (input name, flat slice) for each part that is not zero yet, halving their length."""
    length = max((values.size for values in current.values()), default=0)
    while length:
        for name in current:
            for start in range(0, current[name].size, length):
                part = slice(start, start + length)
                is_nonzero = current[name] != _real_zeros(graph.tensors[name], current[name])
                if is_nonzero.flat[part].any():
                    yield name, part
        length //= 2
