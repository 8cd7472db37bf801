"""Preparing a graph and running it."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from qlab.errors import Error, check_choice, unknown
from qlab.frozen import Array, FrozenMap, frozen_array, read_only_view
from qlab.graph import Graph
from qlab.records import Arithmetic
from qlab.runtime.inputs import read_inputs
from qlab.runtime.planning import Planner
from qlab.runtime.result import Result
from qlab.runtime.schedule import make_schedule
from qlab.runtime.step import Step, join_stacks, merge_samples
from qlab.text import counted, shorten

_OPTIONS = ("arithmetic", "backend", "threads", "keep", "outputs")
_thread_pools = cache(ThreadpoolController)  # finding the BLAS library takes milliseconds


class Runner:
    """A graph with its kernels chosen. Call it with data. `prepare` makes one."""

    def __init__(
        self,
        graph: Graph,
        *,
        arithmetic: str | Arithmetic | None = None,
        backend: str = "auto",
        threads: int = 1,
        keep: str | Iterable[str] = "outputs",
        outputs: Iterable[str] | None = None,
    ) -> None:
        self._planner = Planner(graph, arithmetic, backend)
        if not isinstance(threads, int | np.integer) or threads < 1:
            raise Error(f"threads must be a whole number of at least 1, not {threads!r}.")
        self.graph = graph
        self._threads = int(threads)
        self._outputs = graph.outputs if outputs is None else _tensor_names(graph, outputs)
        keep_all = isinstance(keep, str) and keep == "all"
        if isinstance(keep, str):
            check_choice("keep setting", keep, ("outputs", "all"))
        kept = [*self._outputs, *(() if isinstance(keep, str) else _tensor_names(graph, keep))]

        every_node = keep_all and outputs is None
        self._schedule = make_schedule(self._planner, kept, every_node=every_node)
        if keep_all:
            computed = {name for step in self._steps() for name in step.node.outputs}
            kept = [n for n in graph.tensors if n in computed or n in self._schedule.sources]
        self._kept = tuple(dict.fromkeys(kept))
        self._keep_all = keep_all
        self._arithmetic = self._planner.arithmetic

    def __call__(self, x: Any = None) -> Result:
        """Run on an array, or on a dict of arrays by input name."""
        needed = [name for name in self.graph.inputs if name in self._schedule.sources]
        inputs = read_inputs(self.graph, x, needed, self._arithmetic.input_rounding)
        state = self._planner.state
        state_before = dict(state)
        try:
            # qlab's own threads share the samples out. More threads inside BLAS would compete.
            with _thread_pools().limit(limits=1, user_api="blas"):
                tensors = self._run_samples(inputs)
        except BaseException:  # after Ctrl-C too, the runner is as it was
            state.clear()
            state.update(state_before)
            raise

        choices = {step.node.name: step.choice for step in self._steps() if step.choice}
        return Result(
            self.graph,
            self._outputs,
            FrozenMap(tensors, "kept tensor"),
            self._arithmetic.name,
            kernels=FrozenMap({name: c.kernel.name for name, c in choices.items()}, "node"),
            caveats=FrozenMap({name: c.caveat for name, c in choices.items() if c.caveat}, "node"),
        )

    @property
    def state(self) -> Mapping[str, Any]:
        """What a stateful model has kept from its calls so far."""
        return FrozenMap(self._planner.state)

    @property
    def per_sample(self) -> frozenset[str]:
        """The tensors that have a value for each sample. The others have one for all."""
        return self._schedule.per_sample

    def reset(self) -> None:
        """Forget the state of a stateful model."""
        self._planner.state.clear()

    def _steps(self) -> list[Step]:
        return [*self._schedule.constant_steps, *(step for step, _ in self._schedule.steps)]

    @cached_property
    def _constants(self) -> dict[str, Array]:
        """The graph's constants and all that follows from them alone, computed on first use."""
        tensors = [self.graph.tensors[name] for name in self._schedule.sources]
        stacks = {
            tensor.name: tensor.data[np.newaxis]
            for tensor in tensors
            if tensor.data is not None
            and not tensor.is_state
            and tensor.name not in self.graph.inputs
        }
        for step in self._schedule.constant_steps:
            _run_step(step, stacks)
        return {name: stack[0, ...] for name, stack in stacks.items()}

    def _run_samples(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        constants, size = self._constants, self._schedule.chunk_size
        count = max([1, *map(len, inputs.values())])
        shared = {name: array[np.newaxis] for name, array in constants.items()}

        def run_chunk(start: int) -> dict[str, Array]:
            own = {n: s if len(s) == 1 else s[start : start + size] for n, s in inputs.items()}
            return self._run_chunk(shared | own, min(size, count - start))

        starts = range(0, count, size)
        if self._threads == 1 or self._schedule.stateful:
            chunks = [run_chunk(start) for start in starts]
        else:
            with ThreadPoolExecutor(self._threads) as pool:
                chunks = list(pool.map(run_chunk, starts))

        tensors = {}
        for name in self._kept:
            if name in constants:
                tensors[name] = constants[name]
                continue
            parts = chunks if name in self._schedule.per_sample else chunks[:1]
            array = merge_samples(join_stacks([chunk[name] for chunk in parts]))
            # A view of the user's own array would change when they next write to that.
            aliased = any(np.may_share_memory(array, stack) for stack in inputs.values())
            tensors[name] = frozen_array(array.copy()) if aliased else read_only_view(array)
        return tensors

    def _run_chunk(self, stacks: dict[str, Array], count: int) -> dict[str, Array]:
        state = self._planner.state
        lasting = [t for n in self._schedule.sources if (t := self.graph.tensors[n]).is_state]
        for tensor in lasting:
            stacks[tensor.name] = state.setdefault(tensor.name, tensor.real_zeros())[np.newaxis]
        for step, read_last in self._schedule.steps:
            _run_step(step, stacks)
            for name in () if self._keep_all else read_last:
                del stacks[name]
        for tensor in lasting:
            stacks[tensor.name] = state[tensor.name][np.newaxis]
        for name in self._schedule.per_sample.intersection(self._kept):
            stacks[name] = np.broadcast_to(stacks[name], (count, *stacks[name].shape[1:]))
        return {name: stacks[name] for name in self._kept}

    def __repr__(self) -> str:
        size = counted(len(self._steps()), "node")
        return f"<Runner {shorten(self.graph.name)}: {size}, {self._arithmetic.name}>"


def _run_step(step: Step, stacks: dict[str, Array]) -> None:
    outputs = step([stacks.get(name) for name in step.node.inputs])
    stacks.update(zip(step.node.outputs, outputs, strict=True))


def _tensor_names(graph: Graph, names: Iterable[str]) -> tuple[str, ...]:
    listed = (
        tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    )
    for name in listed:
        if not isinstance(name, str) or name not in graph.tensors:
            raise unknown("tensor", name, graph.tensors, "graph.node(...).outputs lists a node's.")
        tensor = graph.tensors[name]
        is_given = name in graph.inputs or tensor.is_state or tensor.data is not None
        if not (is_given or graph.producer(name)):
            raise Error(f"Nothing in the graph gives the tensor {name!r} a value.")
    return tuple(map(str, listed))


def prepare(graph: Graph, **options: Any) -> Runner:
    """Choose a kernel for each node, and give a `Runner` to call with data.

    Args:
        graph: The model.
        **options: Any of these:
            arithmetic: Whose rounding to use. The default is the model's own runtime.
            backend: "auto", "numpy" or a plugin's. It never changes an integer.
            threads: How many threads share the samples. The default is 1.
            keep: "outputs", "all", or the names of more tensors to keep.
            outputs: Other tensors to give as the outputs. Only the nodes before them run.
    """
    for name in options:
        check_choice("option", name, _OPTIONS)
    return Runner(graph, **options)


def run(graph: Graph, x: Any = None, **options: Any) -> Result:
    """Prepare a graph with the options of `prepare`, and run it once.

    `x` is an array, or a dict of arrays by input name. An array of the input's own type is taken
    as codes, and floats for a quantized input as real values. N samples for a model made for one
    give the results of N runs, joined along axis 0.
    """
    return prepare(graph, **options)(x)
