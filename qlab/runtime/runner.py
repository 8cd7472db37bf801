"""Preparing a graph and running it."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from qlab.graph import Graph, check_graph
from qlab.graph.names import tensor_named
from qlab.records import Arithmetic
from qlab.runtime.batches import count_samples, runs_of
from qlab.runtime.inputs import takes_batches
from qlab.runtime.planning import Planner
from qlab.runtime.program import Program
from qlab.runtime.result import Result
from qlab.runtime.step import Step, join_stacks, merge_samples
from qlab.support.errors import Error, check_choice, one_or_many, unknown
from qlab.support.frozen import Array, FrozenMap, read_only_view
from qlab.support.progress import progress_unless_nested
from qlab.support.text import counted, quoted, shorten

_OPTIONS = ("arithmetic", "backend", "threads", "keep", "outputs")
_KEEPS = ("outputs", "all")

_Notes = tuple[Mapping[str, str], Mapping[str, Mapping[str, str]], Mapping[str, str]]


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
            raise Error(f"threads must be a whole number of at least 1, not {quoted(threads)}.")
        self.graph = graph
        self._threads = int(threads)
        self._outputs = graph.outputs if outputs is None else _tensor_names(graph, outputs)
        keep_all = isinstance(keep, str) and keep == "all"
        is_setting = isinstance(keep, str) and (keep in _KEEPS or not tensor_named(graph, keep))
        if is_setting:
            check_choice("keep setting", keep, _KEEPS, "Or name some tensors or nodes.")
        kept = [*self._outputs, *(() if is_setting else _tensor_names(graph, keep))]

        batched = [name for name in graph.inputs if takes_batches(graph.tensors[name])]
        self._program = Program(
            self._planner,
            kept,
            batched,
            keep="all" if keep_all else "wanted",
            every_node=keep_all and outputs is None,
        )
        self._arithmetic = self._planner.arithmetic
        self._latest_notes: tuple[int, _Notes] | None = None  # one value, so threads can share it
        # Codes that are narrower than their type need a check, and so the long way.
        self._has_plain_input = len(graph.inputs) == 1 and not graph.tensors[graph.inputs[0]].bits

    def __call__(self, x: Any = None) -> Result:
        """Run on an array, a dict of arrays by input name, or an iterable of such batches."""
        check_graph(self.graph)
        tensors = FrozenMap(self._run_at_once(x) or self._run_in_pieces(x), "kept tensor")
        return Result(self.graph, self._outputs, tensors, self._arithmetic.name, *self._notes())

    def _run_at_once(self, x: Any) -> dict[str, Array] | None:
        """Take the short way, if `x` is one sample and a single stretch can take it as it is.

        A small model needs less time than the long way does to find out what `x` is.
        """
        stretch = self._has_plain_input and type(x) is np.ndarray and self._program.only_stretch()
        if not (stretch and stretch.inputs == self.graph.inputs):
            return None
        stacks = {stretch.inputs[0]: x[np.newaxis]}
        if not stretch.run_as_one(stacks):
            return None
        return {name: stacks[name][0, ...] for name in self._program.kept}

    def _run_in_pieces(self, x: Any) -> dict[str, Array]:
        needed = [name for name in self.graph.inputs if name in self._program.schedule.sources]
        pieces: dict[str, list[Array]] = {}
        with progress_unless_nested("Running", partial(self._work, x), " node runs") as advance:
            for inputs in runs_of(self.graph, x, needed, self._arithmetic.input_rounding):
                stacks = self._program(inputs, threads=self._threads, advance=advance)
                for name, stack in stacks.items():
                    if name in pieces and name in self._program.schedule.constant:
                        continue
                    # A view of the user's own array would change when they next write to that.
                    aliased = any(np.may_share_memory(stack, given) for given in inputs.values())
                    pieces.setdefault(name, []).append(stack.copy() if aliased else stack)
        return {name: read_only_view(_end_to_end(stacks)) for name, stacks in pieces.items()}

    def _notes(self) -> _Notes:
        """Give a result's `kernels`, `declined` and `caveats`, which change only with a plan."""
        latest, choices_made = self._latest_notes, self._planner.choices_made
        if latest is None or latest[0] != choices_made:
            latest = self._latest_notes = (choices_made, _notes_on(self._program.steps))
        return latest[1]

    def _work(self, x: Any) -> int | None:
        """Give the number of nodes times that of samples, if it is known beforehand."""
        try:
            samples = count_samples(self.graph, x)
        except Error:  # `x` may leave out inputs that the wanted outputs do not need
            return None
        return samples and samples * len(self._program.schedule.steps)

    @property
    def state(self) -> Mapping[str, Any]:
        """What a stateful model has kept from its calls so far."""
        return FrozenMap(self._planner.state)

    @property
    def per_sample(self) -> frozenset[str]:
        """The tensors that have a value for each sample. The others have one for all."""
        return self._program.schedule.per_sample

    def reset(self) -> None:
        """Forget the state of a stateful model."""
        self._planner.state.clear()

    def __repr__(self) -> str:
        size = counted(len(self._program.steps), "node")
        return f"<Runner {shorten(self.graph.name)}: {size}, {self._arithmetic.name}>"


def _notes_on(steps: Iterable[Step]) -> _Notes:
    choices = {step.node.name: step.choice for step in steps if step.choice}
    caveats = {name: c.caveat or c.difference for name, c in choices.items()}
    return (
        FrozenMap({name: c.kernel.name for name, c in choices.items()}, "node"),
        FrozenMap({name: c.declined for name, c in choices.items()}, "node"),
        FrozenMap({name: text for name, text in caveats.items() if text}, "node"),
    )


def _end_to_end(stacks: list[Array]) -> Array:
    """Join the results of several calls along axis 0, where their sizes may differ."""
    if stacks[0].ndim == 1:
        return merge_samples(join_stacks(stacks))
    return join_stacks([merge_samples(stack) for stack in stacks])


def _tensor_names(graph: Graph, names: Iterable[str]) -> tuple[str, ...]:
    found = []
    for ref in one_or_many(names):
        if (name := tensor_named(graph, ref)) is None:
            raise unknown("tensor", ref, graph.tensors, "graph.node(...).outputs lists a node's.")
        tensor = graph.tensors[name]
        is_given = name in graph.inputs or tensor.is_state or tensor.data is not None
        if not (is_given or graph.producer(name)):
            raise Error(f"Nothing in the graph gives the tensor {name!r} a value.")
        found.append(str(name))
    return tuple(found)


def prepare(graph: Graph, **options: Any) -> Runner:
    """Choose a kernel for each node, and give a `Runner` to call with data.

    Args:
        graph: The model.
        **options: Any of these:
            arithmetic: Whose rounding to use. The default is the model's own runtime.
            backend: "auto", "numpy", a plugin's, or "plain" for the kernels that `qlab.source`
                shows, with no shortcut. It never changes an integer.
            threads: How many threads share the samples. The default is 1.
            keep: "outputs", "all", or the names of more tensors to keep, or of their nodes.
            outputs: Other tensors to give as the outputs. Only the nodes before them run.
    """
    for name in options:
        check_choice("option", name, _OPTIONS)
    return Runner(graph, **options)


def run(graph: Graph, x: Any = None, **options: Any) -> Result:
    """Prepare a graph with the options of `prepare`, and run it once.

    `x` is an array, or a dict of arrays by input name. An array of the input's own type is taken
    as codes, and floats for a quantized input as real values. N samples for a model made for one
    give the results of N runs, joined along axis 0. So does an iterable of batches.
    """
    return prepare(graph, **options)(x)
