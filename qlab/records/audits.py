"""An audit rule looks for one kind of fault, with nothing but the model in hand."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from qlab.graph import Graph, Node, plain
from qlab.support.errors import check_choice
from qlab.support.frozen import FrozenMap
from qlab.support.text import printable

Severity: TypeAlias = Literal["info", "warning", "error"]
"""Harmless but worth knowing; likely to cost accuracy or speed; wrong results or a refusal."""
SEVERITIES: tuple[Severity, ...] = get_args(Severity)


@dataclass(frozen=True, repr=False)
class Finding:
    """What a rule found at a node, in one sentence, and the `numbers` that it compared.

    A rule gives the worst of its findings first. `qlab.audit` fills in the `kind`, and the rule's
    `severity` and `advice` where the finding has none of its own. Where a kind repeats, the worst
    finding stands for the others, which it holds as `similar`.
    """

    node: Node
    message: str
    numbers: Mapping[str, Any] = field(default_factory=FrozenMap)
    severity: Severity | None = None
    advice: str = ""
    kind: str = ""
    similar: tuple["Finding", ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "numbers", FrozenMap(self.numbers, "number"))
        if self.severity is not None:
            check_choice("severity", self.severity, SEVERITIES)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Its own node, and those of the similar findings."""
        return tuple(dict.fromkeys(finding.node for finding in (self, *self.similar)))

    @property
    def place(self) -> str:
        """The node, and how many more there are like it."""
        more = len(self.nodes) - 1
        return f"{self.node} and {more} more" if more else str(self.node)

    def to_dict(self) -> dict[str, Any]:
        """Give the finding as plain Python values."""
        return {
            "kind": self.kind,
            "severity": self.severity,
            "node": self.node.name,
            "message": self.message,
            "advice": self.advice,
            "numbers": {name: plain(value) for name, value in self.numbers.items()},
            "similar": [finding.to_dict() for finding in self.similar],
        }

    def __repr__(self) -> str:
        return printable(f"{self.severity}: {self.kind} at {self.place}. {self.message}")


Search: TypeAlias = Callable[[Graph], Iterable[Finding]]


@dataclass(frozen=True, repr=False)
class AuditRule:
    """A search for one kind of fault, how grave that usually is, and what to do about it."""

    name: str
    find: Search
    severity: Severity = "warning"
    advice: str = ""

    def __post_init__(self) -> None:
        check_choice("severity", self.severity, SEVERITIES)

    @property
    def summary(self) -> str:
        """The first line of the search's docstring."""
        return (inspect.getdoc(self.find) or "").partition("\n")[0]

    def __repr__(self) -> str:
        return f"<AuditRule {self.name} ({self.severity})>"


def audit_rule(
    name: str, *, severity: Severity = "warning", advice: str = ""
) -> Callable[[Search], AuditRule]:
    """Decorate a function from a graph to its findings, to make it an `AuditRule`."""
    return lambda function: AuditRule(name, function, severity, advice)
