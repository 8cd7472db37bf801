"""Holding each pass to what it declared, by running the graph before and after each step."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qlab.analysis.real_values import real_values
from qlab.analysis.verify.generated_inputs import generate_inputs
from qlab.analysis.verify.result import Counterexample, Sample, Verification
from qlab.graph import Graph, Patch, Tensor
from qlab.quant import quantize
from qlab.registry import current_registry
from qlab.rewrite import Trace
from qlab.runtime import Runner, computable_tensors, prepare, samples_of
from qlab.support.errors import DataWarning, Error, check_type
from qlab.support.frozen import Array
from qlab.support.progress import Advance, progress

_FLOAT_NOISE = 1e-4  # of a tensor's largest value: another order of operations rounds differently
_MOST_SHRINKING_RUNS = 200

Values = Mapping[str, Array]
"""The real values of some tensors on one sample, by name."""

Evidence = tuple[str, tuple[int, ...], float, float]
"""A value that breaks a guarantee: its tensor, its index, and its real value before and after."""


class _Outcome(NamedTuple):
    """One step on one sample: the largest `change` of an output, and the `outputs` after it."""

    change: float
    evidence: Evidence | None
    outputs: Values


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
    with (
        progress("Verifying", len(trace.applied) * len(samples), " checks") as advance,
        # Generated inputs lie far outside the usual range on purpose.
        warnings.catch_warnings(action="ignore", category=DataWarning),
    ):
        return _verify_steps(trace, samples, advance)


def _verify_steps(trace: Trace, samples: Sequence[Sample], advance: Advance) -> Verification:
    """Check the applied steps in turn, up to the first that breaks its guarantee."""
    first, changes = trace.original, {}
    # One step's outputs are the next step's "before", so each graph has to run only once.
    latest: list[Values] = [{} for _ in samples]
    for step, before, after in trace.rewrites():
        decision, changes[step] = trace.decisions[step], 0.0
        if decision.patch and _leaves_the_run_as_it_is(decision.patch, before):
            advance(len(samples))
            continue
        guarantee = trace.passes[decision.pass_name].guarantee
        try:
            check = _StepCheck(first, before, after, guarantee)
            for position, sample in enumerate(samples):
                change, evidence, latest[position] = check.on(sample, latest[position])
                changes[step] = max(changes[step], change)
                advance(1)
                if evidence:
                    small, evidence = _shrunk(first, sample, evidence, check)
                    case = Counterexample(step, decision, guarantee, small, *evidence)
                    return Verification(len(samples), changes, case)
        except Error as problem:
            raise Error(
                f"At step {step} ({decision.pass_name} at {decision.node}): {problem}"
            ) from None
    return Verification(len(samples), changes, None)


def _leaves_the_run_as_it_is(patch: Patch, graph: Graph) -> bool:
    """Tell whether a patch only drops unread nodes, or leaves notes that no kernel is shown."""
    ops = current_registry().ops
    dropped = (graph.node(name).op for name in patch.remove)
    if patch.nodes or any(op not in ops or ops[op].stateful for op in dropped):
        return False
    return all(
        new.name in graph.tensors and _without_notes(new) == _without_notes(graph.tensors[new.name])
        for new in patch.tensors
    )


def _without_notes(tensor: Tensor) -> Tensor:
    return replace(tensor, real_range=None, code_type=None, float_because="")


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
        self._wanted = list(dict.fromkeys([*self._outputs, *self._rewritten]))
        self._before, self._after = before, after
        self._runner_after = prepare(after, outputs=self._wanted)

    @cached_property
    def _runner_before(self) -> Runner:
        return prepare(self._before, outputs=self._wanted)

    def on(self, sample: Sample, known: Values) -> _Outcome:
        """Check the step on one sample. `known` has any outputs of the graph before it."""
        is_known = all(name in known for name in self._outputs)
        old = known if is_known else self._run(self._runner_before, sample)
        new = self._run(self._runner_after, sample)
        for name in self._outputs:
            if old[name].shape != new[name].shape:
                raise Error(
                    f"The shape of {name!r} changes from {old[name].shape} to {new[name].shape}."
                )
        outputs = {name: new[name] for name in self._outputs}
        gaps = (_absolute_differences(old[name], new[name]) for name in outputs)
        change = max((float(gap.max(initial=0)) for gap in gaps), default=0)
        if change == 0 or self._guarantee == "lossy":
            return _Outcome(change, None, outputs)
        if self._guarantee == "bit-exact":
            return _Outcome(change, _first_beyond(dict.fromkeys(outputs, 0.0), old, new), outputs)

        old = self._run(self._runner_before, sample) if is_known else old
        # A rewrite may also only rewire nodes, and then the outputs have to tell.
        names = [n for n in self._rewritten if old[n].shape == new[n].shape] or self._outputs
        tolerances = {name: self._tolerance(name, old[name]) for name in names}
        return _Outcome(change, _first_beyond(tolerances, old, new), outputs)

    def _tolerance(self, name: str, values: Array) -> float:
        """Give how far a tensor may move and be "equal over the reals": a code and float error."""
        tensors = [self._before.tensors[name], self._after.tensors[name]]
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


def _first_beyond(tolerances: Mapping[str, float], old: Values, new: Values) -> Evidence | None:
    """Give the largest change in the first tensor that has moved by more than its tolerance."""
    for name, tolerance in tolerances.items():
        gaps = _absolute_differences(old[name], new[name])
        if gaps.max(initial=0) > tolerance:
            index = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
            return name, index, float(old[name][index]), float(new[name][index])
    return None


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
        if still := check.on({**current, name: tried}, {}).evidence:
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
