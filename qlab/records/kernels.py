"""A kernel prepares a plan once, and the plan runs many times.

plan = kernel.prepare(site, x, weights, bias)    # checks types, and does all work on scales
q_y = plan.run(q_x, q_w, q_bias)                 # integers in, integers out
"""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from qlab.graph import Node
from qlab.quant import Clamp, Multiplier
from qlab.records.arithmetic import Method, Rounding
from qlab.records.ops import Operand
from qlab.support.errors import Error
from qlab.support.frozen import Array, FrozenMap


class Declined(Error):  # noqa: N818
    """Raised while preparing, with the reason, so that the next kernel is tried."""


@dataclass(frozen=True)
class Site:
    """All that a kernel is told besides its inputs: the node, its outputs, and how to round.

    `state` belongs to one runner and lasts until its `reset()`. Replace its values; do not change
    them in place.
    """

    node: Node
    outputs: tuple[Operand, ...]
    rounding: Rounding
    state: MutableMapping[str, Any]

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The node's attributes, with the defaults filled in."""
        return self.node.attrs

    @property
    def output(self) -> Operand:
        """The first output."""
        return self.outputs[0]


@dataclass(frozen=True)
class Watch:
    """Lets a kernel show its intermediate values, for the one output element at `index`.

    A kernel passes each intermediate through `watch(label, values)`. In an ordinary run `index`
    is None and nothing is recorded. So an explanation is the computation itself, not a retelling.
    """

    index: tuple[int, ...] | None = None
    notes: list[tuple[str, Array]] = field(default_factory=list)
    output: int = 0  # which of the node's outputs is wanted

    def __call__(self, label: str, values: ArrayLike) -> Array:
        """Record the element of `values` that broadcasts to `index`, and hand `values` back."""
        values = np.asarray(values)
        if self.index is not None:
            trailing = self.index[len(self.index) - values.ndim :]
            at = tuple(
                0 if size == 1 else i for i, size in zip(trailing, values.shape, strict=True)
            )
            self.note(label, values[at])
        return values

    def note(self, label: str, values: ArrayLike) -> None:
        """Record `values` whole, such as the window of inputs under the element."""
        if self.index is not None:
            self.notes.append((label, np.array(values)))


UNWATCHED = Watch()

Run: TypeAlias = Callable[..., Any]
"""(*input arrays) -> the output array, or a tuple of them. An absent input is None."""

Unclamped: TypeAlias = Callable[..., Array]
"""(watch, *input arrays) -> the integer output before its clamp, in a type that holds it."""

Tallied: TypeAlias = Callable[..., Array]
"""(counts, first, *input arrays) -> the output, as from `run`. For each value before the clamp it
also adds 1 to the int64 `counts[value - first]`, or to the nearer end of `counts`."""


Join: TypeAlias = Callable[[Sequence[Any], Sequence[str], Sequence[str]], Run]
"""(the parts of some nodes, the tensors that they read from others, those that others need)
-> a function from the former to a list of the latter."""


@dataclass(frozen=True, repr=False)
class Joinable:
    """A plan's `run` that can share one call with its neighbours, to save Python's cost per node.

    Nodes that follow each other and have the same `join` form a *stretch*, and the runner hands
    their `part`s to that function. Each array of the function that it gives has one more axis in
    front, which counts the samples; an input that all samples share has the size 1 there. It gives
    new arrays, or None for inputs that it was not planned for. Then the nodes run `alone`.

    `reads` names the inputs that the node needs at run time. Its others must be constants.
    """

    alone: Run
    join: Join
    reads: tuple[str, ...]
    part: Any

    def __call__(self, *inputs: Array | None) -> Any:
        """Run the node alone."""
        return self.alone(*inputs)

    def __repr__(self) -> str:
        return f"<Joinable that reads {', '.join(self.reads)}>"


@dataclass(frozen=True, repr=False)
class Plan:
    """A kernel made ready for one node. All float work on scales is already done.

    `batch_inputs` are the inputs whose axis 0 the op carries, row by row, to every output's
    axis 0. The runner may then join many samples along that axis and call `run` once. Without
    them it calls `run` per sample, which is always right.

    An integer plan also shows its `multipliers` and its `clamp`, and gives its values before the
    clamp. One that turns its integer sums into floats has `unclamped` alone, to show its steps.
    `caveat` says why the result may differ from the runtime's, if it may. A pass makes no node
    whose plan has one. `difference` is also shown as a result's caveat, but stops no pass: the
    runtime is known to have the op, and only its float error differs.

    A plan for float16 has `in_float32`, which is `run` without the last rounding.

    The rest only serves speed. `footprint` is about how many bytes the plan works on for each
    output value, by which the runner cuts batches to fit the cache. `tallied` spares
    `qlab.profile` the detour through `unclamped`. `table` is what the kernel looks its values up
    in, for a faster kernel to share. `run` may be a `Joinable`.
    """

    run: Run
    batch_inputs: tuple[int, ...] = ()
    multipliers: Mapping[str, Multiplier] = field(default_factory=FrozenMap)
    clamp: Clamp | None = None
    unclamped: Unclamped | None = None
    caveat: str | None = None
    footprint: int = 32
    tallied: Tallied | None = None
    difference: str | None = None
    in_float32: Run | None = None
    table: Array | None = None

    @classmethod
    def clamped(cls, unclamped: Unclamped, clamp: Clamp, output: Operand, **fields: Any) -> "Plan":
        """Make the usual integer plan: compute in int64, clamp, and store in the output's type."""

        def run(*inputs: Array | None) -> Array:
            values = unclamped(UNWATCHED, *inputs)
            return np.asarray(np.clip(values, clamp.low, clamp.high), output.dtype)

        return cls(run, clamp=clamp, unclamped=unclamped, **fields)

    def __repr__(self) -> str:
        parts = [f"{name} {multiplier}" for name, multiplier in self.multipliers.items()]
        if self.clamp:
            parts.append(f"clamp to [{self.clamp.low}, {self.clamp.high}]")
        return f"<Plan: {', '.join(parts) or 'no multiplier, no clamp'}>"


@dataclass(frozen=True, repr=False)
class Kernel:
    """One way to compute an op. `prepare(site, *operands)` gives a `Plan` or raises `Declined`.

    A kernel that has to be loaded or compiled has `startup`, which quickly guesses how many seconds
    that would still take. `backend="auto"` passes it over until a job is long enough to repay them.

    A kernel with `methods` is offered only the nodes whose `Rounding.method` is one of them. A
    `fast_path` is a shortcut to the results of another kernel, and `backend="plain"` leaves it out.
    Only a kernel that `decodes` is offered small floats, tables, or scales per block.
    """

    op: str
    prepare: Callable[..., Plan]
    backend: str = "numpy"
    startup: Callable[[], float] | None = None
    methods: tuple[Method | str, ...] = ()
    fast_path: bool = False
    decodes: bool = False

    @property
    def name(self) -> str:
        """The op, the back end and the preparing function: "add/numpy/prepare_float"."""
        function = self.prepare
        if not hasattr(function, "__name__"):
            function = getattr(function, "func", function)  # look through functools.partial
        return f"{self.op}/{self.backend}/{getattr(function, '__name__', 'kernel')}"

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"
