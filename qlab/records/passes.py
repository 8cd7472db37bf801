"""A pass is a rule that looks at one node. A pipeline runs passes in stages."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, get_args, get_origin

from qlab.graph import Node, Tensor
from qlab.records.decisions import Decision
from qlab.records.ops import OpDef
from qlab.records.pass_examples import PassExample
from qlab.support.errors import check_choice
from qlab.support.frozen import FrozenMap

Guarantee: TypeAlias = Literal["bit-exact", "equal-over-reals", "lossy"]
Rule: TypeAlias = Callable[..., Decision | None]
"""(graph view, node, **options) -> a decision, or None for "not my pattern"."""
Setup: TypeAlias = Callable[..., Mapping[str, Any]]


class GraphView(Protocol):
    """The graph as a rule sees it, in the middle of a rewrite. Every look-up is O(1)."""

    @property
    def tensors(self) -> Mapping[str, Tensor]:
        """The tensors by name."""

    @property
    def ops(self) -> Mapping[str, OpDef]:
        """The op definitions by name. An opaque node's op is not among them."""

    @property
    def arithmetic(self) -> str:
        """The name of the arithmetic that the graph was made for."""

    def producer(self, tensor: str) -> Node | None:
        """Give the node that writes a tensor."""

    def readers(self, tensor: str) -> tuple[Node, ...]:
        """Give the nodes that read a tensor."""

    def is_output(self, tensor: str) -> bool:
        """Tell whether a tensor is an output of the graph."""

    def fresh_name(self, stem: str) -> str:
        """Give a name that no node or tensor has, and that was not given before."""


@dataclass(frozen=True, repr=False)
class Pass:
    """A rule, what it promises about the outputs, and the ops that it looks at (None for all).

    The rule's keyword-only parameters are the pass's options. A `Literal` type lists the choices.

    A pass that needs to know something of the whole graph has a `setup(graph, **options)`. It is
    called once before the rule, has the options in its place, and gives the rule's keywords. If
    it has the parameters `overrides` and `skip`, it gets those of `transform`, by node name.

    `example` is what `qlab.widgets.atlas` shows the pass on.
    """

    name: str
    rule: Rule
    guarantee: Guarantee
    ops: tuple[str, ...] | None = None
    setup: Setup | None = None
    example: PassExample | None = None

    def __post_init__(self) -> None:
        check_choice("guarantee", self.guarantee, get_args(Guarantee))

    @property
    def summary(self) -> str:
        """The first line of the rule's docstring."""
        return (inspect.getdoc(self.rule) or "").partition("\n")[0]

    @property
    def options(self) -> dict[str, tuple[object, ...]]:
        """Each option's choices. An option that takes any value has none."""
        parameters = inspect.signature(self.setup or self.rule, eval_str=True).parameters.values()
        return {
            p.name: get_args(p.annotation) if get_origin(p.annotation) is Literal else ()
            for p in parameters
            if p.kind is p.KEYWORD_ONLY and p.name not in ("overrides", "skip")
        }

    def __repr__(self) -> str:
        return f"<Pass {self.name} ({self.guarantee})>"


def rule(
    name: str,
    *,
    guarantee: Guarantee,
    ops: Iterable[str] | None = None,
    setup: Setup | None = None,
    example: PassExample | None = None,
) -> Callable[[Rule], Pass]:
    """Decorate a function to make it a `Pass`."""
    wanted = None if ops is None else (ops,) if isinstance(ops, str) else tuple(ops)
    return lambda function: Pass(name, function, guarantee, wanted, setup, example)


@dataclass(frozen=True, repr=False)
class Pipeline:
    """Named stages. The passes of one stage run together until none changes anything.

    `defaults` has the options for which the pipeline has other defaults than its passes.
    """

    name: str
    summary: str
    stages: Mapping[str, tuple[str, ...]]
    defaults: Mapping[str, Any] = field(default_factory=FrozenMap)

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", FrozenMap(self.stages, kind="stage"))
        object.__setattr__(self, "defaults", FrozenMap(self.defaults, kind="option"))

    def __repr__(self) -> str:
        return f"<Pipeline {self.name}: {', '.join(self.stages)}>"
