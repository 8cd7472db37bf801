"""What a runner works out once: which nodes to run, and what to do with each tensor."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import cast

from qlab.graph import Node, Shape, Tensor
from qlab.records import Operand
from qlab.runtime.planning import Planner
from qlab.runtime.queries import constant_tensors
from qlab.runtime.step import Step
from qlab.support.gc_pause import gc_paused

_CHUNK_BYTES = 1 << 21  # what the hungriest step may work on, so that it stays in the cache
_FEW_SAMPLES, _MOST_CHUNK_BYTES = 8, 1 << 24


@dataclass(frozen=True)
class Schedule:
    """The steps that lead to some wanted tensors."""

    constant_steps: tuple[Step, ...]  # they read constants only, so they run once
    steps: tuple[tuple[Step, tuple[str, ...]], ...]  # each with the tensors that it reads last
    later_steps: tuple[tuple[Step, tuple[str, ...]], ...]  # those left once `from_shapes` are known
    sources: frozenset[str]  # the inputs, constants and state that are read
    per_sample: frozenset[str]  # the tensors that differ from sample to sample
    constant: frozenset[str]  # the tensors that no input and no state has a part in
    from_shapes: frozenset[str]  # the tensors that follow from the inputs' shapes alone
    state: tuple[Tensor, ...]  # the sources that last from one run to the next
    stateful: bool
    chunk_size: int  # how many samples go through the steps together


@gc_paused()
def make_schedule(
    planner: Planner, wanted: Collection[str], batched: Collection[str], *, every_node: bool
) -> Schedule:
    """Schedule the nodes that `wanted` needs, and plan those whose shapes are already known."""
    graph = planner.graph
    nodes = graph.order if every_node else _needed_nodes(planner, wanted)
    steps = [Step(planner, node) for node in nodes]
    written = {name for node in nodes for name in node.outputs}
    sources = {*wanted, *(name for node in nodes for name in node.present_inputs)} - written
    stateful = any(map(planner.is_stateful, nodes))

    constant = constant_tensors(graph)
    state = tuple(graph.tensors[name] for name in sources if graph.tensors[name].is_state)
    per_sample = {*batched, *(tensor.name for tensor in state)}
    constant_steps, other_steps = [], []
    for step in steps:
        node = step.node
        if constant.issuperset(node.present_inputs) and not planner.is_stateful(node):
            constant_steps.append(step)
            continue
        other_steps.append(step)
        for position, name in enumerate(node.outputs):
            passed = step.passes_on.get(position)
            origins = node.inputs if passed is None else [node.inputs[passed]]
            if planner.is_stateful(node) or not per_sample.isdisjoint(origins):
                per_sample.add(name)

    largest = _plan_ahead(planner, steps, sources, per_sample)
    # Samples whose tensors may differ in shape cannot be stacked.
    goes_singly = stateful or any(step.shapes_from_data for step in other_steps)
    from_shapes = set() if goes_singly else _following_from_shapes(other_steps, constant)
    later_steps = [step for step in other_steps if from_shapes.isdisjoint(step.node.outputs)]
    lasting = constant | from_shapes.intersection(n for s in later_steps for n in s.node.inputs)
    return Schedule(
        tuple(constant_steps),
        _with_last_reads(other_steps, lasting),
        _with_last_reads(later_steps, lasting),
        frozenset(sources),
        frozenset(per_sample),
        frozenset(constant),
        frozenset(from_shapes),
        state,
        stateful,
        chunk_size=1 if goes_singly else _chunk_size(largest),
    )


def _following_from_shapes(steps: Iterable[Step], constant: set[str]) -> set[str]:
    """Give the tensors that are computed from shapes. In a transformer, a third of all nodes are.

    If the data steers any node, it may change every shape after it, and so there are none.
    """
    known = set(constant)
    for step in steps:
        node = step.node
        if not known.issuperset(node.inputs[position] for position in step.computed_settings):
            return set()
        if step.reads_only_shapes or known.issuperset(node.present_inputs):
            known.update(node.outputs)
    return known - constant


def _chunk_size(bytes_per_sample: int) -> int:
    fitting = _CHUNK_BYTES // bytes_per_sample
    # Where hardly a sample fits the cache, a few together at least share each call's overhead.
    return max(fitting, min(_FEW_SAMPLES, _MOST_CHUNK_BYTES // bytes_per_sample), 1)


def _needed_nodes(planner: Planner, wanted: Iterable[str]) -> list[Node]:
    needed_tensors, nodes = set(wanted), []
    for node in reversed(planner.graph.order):
        if planner.is_stateful(node) or not needed_tensors.isdisjoint(node.outputs):
            needed_tensors.update(node.inputs)
            nodes.append(node)
    return nodes[::-1]


def _plan_ahead(
    planner: Planner, steps: Iterable[Step], sources: Iterable[str], per_sample: Collection[str]
) -> int:
    """Plan each step whose shapes need no data, and give the largest footprint per sample."""
    known: dict[str, Operand | None] = {}
    for name in sources:
        tensor = planner.graph.tensors[name]
        if tensor.dtype is not None and tensor.shape is not None and None not in tensor.shape:
            known[name] = Operand.of(tensor, tensor.dtype, cast(Shape, tensor.shape))
    largest = 1
    for step in steps:
        if not step.computed_settings and all(name in known for name in step.node.present_inputs):
            choice = step.plan_ahead([known.get(name) for name in step.node.inputs])
            if step.shapes_from_data:
                continue
            known |= {operand.name: operand for operand in choice.outputs}
            sizes = [math.prod(t.shape) for t in choice.outputs if t.name in per_sample]
            largest = max(largest, sum(sizes) * choice.plan.footprint)
    return largest


def _with_last_reads(
    steps: list[Step], lasting: Collection[str]
) -> tuple[tuple[Step, tuple[str, ...]], ...]:
    """Pair each step with the tensors that no later step needs, so that they can be freed."""
    seen, paired = set(lasting), []
    for step in reversed(steps):
        last = {*step.node.present_inputs, *step.node.outputs} - seen
        seen |= last
        paired.append((step, tuple(last)))
    return tuple(paired[::-1])
