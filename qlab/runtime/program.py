"""Running the steps of a schedule on stacks of samples, one chunk at a time."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Literal, Protocol

import numpy as np

from qlab.graph import Node
from qlab.records import Plan, Run
from qlab.runtime.blas import one_blas_thread
from qlab.runtime.float16 import unrounded_name
from qlab.runtime.planning import Planner
from qlab.runtime.schedule import make_schedule
from qlab.runtime.step import Step, join_stacks
from qlab.runtime.stretches import Stretch, find_stretches
from qlab.support.frozen import Array, read_only_view
from qlab.support.progress import Advance

Stacks = Mapping[str, Array]

# Faster kernels are taken to save this share of a job, which is what waiting for them may cost.
_EXPECTED_SAVING = 0.5


class Observer(Protocol):
    """Sees values as they go by, so that they need not be kept."""

    def instrument(self, node: Node, plan: Plan) -> Run:
        """Give what to call in place of `plan.run`."""

    def saw(self, name: str, stack: Array, first: int) -> None:
        """Take note of a node's output. The stack starts with the sample at index `first`."""


class Program:
    """The planned steps that compute some `wanted` tensors. Call it with stacks of samples.

    `batched` are the inputs that may differ from sample to sample. `keep` says which tensors a call
    gives back. With `every_node`, nodes run even if nothing that is wanted needs them.
    """

    def __init__(
        self,
        planner: Planner,
        wanted: Collection[str],
        batched: Collection[str],
        *,
        keep: Literal["wanted", "all", "nothing"] = "wanted",
        every_node: bool = False,
    ) -> None:
        self.planner = planner
        self._request = (wanted, batched, every_node)
        self._constants: dict[str, Array] | None = None
        self._from_shapes: tuple[object, Stacks] = (None, {})  # for the latest inputs' shapes
        self._seconds_spent = 0.0
        self._plan()
        if keep == "nothing":
            wanted = ()
        elif keep == "all":
            computed = {name for step in self.steps for name in step.node.outputs}
            computed |= self.schedule.sources
            wanted = [name for name in planner.graph.tensors if name in computed]
        self.kept = tuple(dict.fromkeys(wanted))
        self._is_kept = frozenset(wanted).__contains__

    def _plan(self) -> None:
        wanted, batched, every_node = self._request
        self.schedule = make_schedule(self.planner, wanted, batched, every_node=every_node)
        self._next_wait = self.planner.wait_for_faster_kernels(step.node for step in self.steps)
        self._stretches: tuple[int, list[Stretch]] = (-1, [])  # one value, so threads can share it

    def stretches(self) -> list[Stretch]:
        """Give the steps that run for each sample, joined as far as their latest plans allow."""
        if (found := self._stretches)[0] != (choices := self.planner.choices_made):
            found = self._stretches = (choices, find_stretches(self.schedule, self.kept))
        return found[1]

    def only_stretch(self) -> Stretch | None:
        """Give the stretch that computes all kept tensors by itself, if there is one."""
        stretches = self.stretches()
        is_whole = len(stretches) == 1 and len(stretches[0].outputs) == len(self.kept)
        return stretches[0] if is_whole and math.isinf(self._next_wait) else None

    @property
    def steps(self) -> list[Step]:
        """All steps, in the order in which they run."""
        return [*self.schedule.constant_steps, *(step for step, _ in self.schedule.steps)]

    def __call__(
        self,
        inputs: Stacks,
        *,
        threads: int = 1,
        observer: Observer | None = None,
        advance: Advance | None = None,
    ) -> dict[str, Array]:
        """Give the stack of each kept tensor. `advance` gets the samples that each step has run."""
        state = self.planner.state
        state_before = dict(state)
        try:
            # Floats overflow to infinity or NaN without a word, as they do in a runtime.
            with one_blas_thread(), np.errstate(all="ignore"):
                given = {**self._constant_stacks(), **inputs}
                chunks = self._run_chunks(given, threads, observer, advance)
        except BaseException:  # after Ctrl-C too, the state is as it was
            state.clear()
            state.update(state_before)
            raise
        return {
            name: join_stacks([chunk[name] for chunk in chunks])
            if name in self.schedule.per_sample
            else chunks[0][name]
            for name in self.kept
        }

    def _constant_stacks(self) -> Stacks:
        """Give the graph's constants and all that follows from them alone."""
        if self._constants is None:
            graph = self.planner.graph
            stacks = {
                tensor.name: tensor.data[np.newaxis]
                for tensor in map(graph.tensors.__getitem__, self.schedule.sources)
                if tensor.data is not None and not (tensor.is_state or tensor.name in graph.inputs)
            }
            for step in self.schedule.constant_steps:
                _run_step(step, stacks)
            self._constants = stacks
        return self._constants

    def _run_chunks(
        self, given: Stacks, threads: int, observer: Observer | None, advance: Advance | None
    ) -> list[Stacks]:
        varying = {name: stack for name, stack in given.items() if len(stack) > 1}
        count = max([1, *map(len, varying.values())])

        def run(start: int, size: int) -> Stacks:
            own = {name: stack[start : start + size] for name, stack in varying.items()}
            return self._run_chunk(
                {**given, **own}, start, min(size, count - start), observer, advance
            )

        chunks, done = [], 0
        self._reconsider()
        if math.isfinite(self._next_wait):  # a first chunk tells how long the job will take
            done, started = min(self.schedule.chunk_size, count), time.perf_counter()
            chunks.append(run(0, done))
            self._seconds_spent += (time.perf_counter() - started) * count / done
            if done < count:  # else it can wait for the next call, which may never come
                self._reconsider()
        size = min(self.schedule.chunk_size, max(1, math.ceil((count - done) / threads)))
        starts = range(done, count, size)
        if threads == 1 or len(starts) < 2 or self.schedule.stateful:
            return chunks + [run(start, size) for start in starts]
        pool = ThreadPoolExecutor(threads)
        try:
            # The context holds an activated registry and NumPy's settings. Each thread gets a copy.
            futures = [pool.submit(copy_context().run, run, start, size) for start in starts]
            return chunks + [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)

    def _reconsider(self) -> None:
        """Plan again with kernels that must be compiled first, once that wait would pay off."""
        if (patience := _EXPECTED_SAVING * self._seconds_spent) >= self._next_wait:
            self.planner.patience = patience
            self._plan()

    def _run_chunk(
        self,
        stacks: dict[str, Array],
        first: int,
        count: int,
        observer: Observer | None,
        advance: Advance | None,
    ) -> Stacks:
        schedule, state, inputs = self.schedule, self.planner.state, self.planner.graph.inputs
        for tensor in schedule.state:
            stacks[tensor.name] = state.setdefault(tensor.name, tensor.real_zeros())[np.newaxis]
        shapes = [(x.dtype, x.shape[1:]) for x in map(stacks.get, inputs) if x is not None]
        latest_shapes, from_shapes = self._from_shapes
        runs_every_step = observer or (schedule.from_shapes and shapes != latest_shapes)
        if not runs_every_step:
            stacks.update(from_shapes)
            if advance and (saved := len(schedule.steps) - len(schedule.later_steps)):
                advance(count * saved)
        for stretch in [Stretch(schedule.steps)] if runs_every_step else self.stretches():
            if stretch.run_as_one(stacks):
                self._free(stacks, stretch.read_last)
                if advance:
                    advance(count * len(stretch.steps))
                continue
            for step, read_last in stretch.steps:
                _run_step(step, stacks, observer)
                if observer:
                    for name in step.node.outputs:
                        observer.saw(name, stacks[name], first)
                self._free(stacks, read_last)
                if advance:
                    advance(count)
        if runs_every_step and not observer:  # an observer may have changed what the kernels give
            names = (*schedule.from_shapes, *map(unrounded_name, schedule.from_shapes))
            self._from_shapes = shapes, {name: stacks[name][:1] for name in names if name in stacks}
        for tensor in schedule.state:
            stacks[tensor.name] = state[tensor.name][np.newaxis]
        for name in schedule.per_sample.intersection(self.kept):
            if len(stack := stacks[name]) != count:
                stacks[name] = np.broadcast_to(stack, (count, *stack.shape[1:]))
        return {name: stacks[name] for name in self.kept}

    def _free(self, stacks: dict[str, Array], names: Iterable[str]) -> None:
        for name in names:
            if not self._is_kept(name):
                del stacks[name]
            stacks.pop(unrounded_name(name), None)


def _run_step(step: Step, stacks: dict[str, Array], observer: Observer | None = None) -> None:
    inputs = [stacks.get(name) for name in step.node.inputs]
    if step.widens:
        named = zip(step.node.inputs, inputs, strict=True)
        inputs = [stacks.get(unrounded_name(name), stack) for name, stack in named]
    outputs = step(inputs, observer.instrument if observer else None)
    stacks.update(zip(step.node.outputs, outputs, strict=True))
    for due in step.choice.outputs if step.widens and step.choice else ():
        if due.dtype == np.float16:
            stacks[unrounded_name(due.name)] = stacks[due.name]
            stacks[due.name] = read_only_view(stacks[due.name].astype(np.float16))
