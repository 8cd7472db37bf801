"""What a pass decided at one node, and the comparisons that led there."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from qlab.graph import Node, Patch, plain
from qlab.support.errors import Error, check_choice
from qlab.support.text import html_table, join_words, number, printable

_RELATIONS: Mapping[str, tuple[Callable[[Any, Any], Any], str]] = {
    "==": (operator.eq, ""),
    "!=": (operator.ne, "other than "),
    "<=": (operator.le, "at most "),
    ">=": (operator.ge, "at least "),
    "<": (operator.lt, "below "),
    ">": (operator.gt, "above "),
    "in": (lambda value, choices: value in choices, ""),
}


@dataclass(frozen=True)
class Check:
    """One comparison. `label` names the value, so that the check reads as a clause.

    >>> str(Check("the lowest value", -12.8, ">=", 0))
    'the lowest value is -12.8 but must be at least 0'
    """

    label: str
    value: Any
    relation: str
    bound: Any

    def __post_init__(self) -> None:
        check_choice("relation", self.relation, _RELATIONS)
        if getattr(self.value, "size", 1) != 1:
            raise Error(
                f"A check compares one value, but {self.label} is an array. Take its min or max."
            )

    @property
    def passed(self) -> bool:
        """Whether the relation holds."""
        return bool(_RELATIONS[self.relation][0](self.value, self.bound))

    @property
    def found(self) -> str:
        """The value as text, with enough digits to tell it from the bound."""
        return _spell(self.value, self.bound)

    @property
    def needed(self) -> str:
        """The relation and the bound as text: "at most 6"."""
        if self.relation == "in":
            return join_words(self.bound, "or")
        return _RELATIONS[self.relation][1] + _spell(self.bound, self.value)

    def to_dict(self) -> dict[str, Any]:
        """Give the check as plain Python values."""
        names = ("label", "value", "relation", "bound", "passed")
        return {name: plain(getattr(self, name)) for name in names}

    def __str__(self) -> str:
        clause = f"{self.label} is {self.found}"
        if not self.passed and self.relation != "!=":
            return f"{clause} but must be {self.needed}"
        return clause if self.relation in ("==", "!=", "in") else f"{clause} ({self.needed})"


def _spell(value: Any, other: Any) -> str:
    value, other = plain(value), plain(other)
    if isinstance(value, float):
        return number(value, unlike=other if isinstance(other, int | float) else None)
    return str(value)


@dataclass(frozen=True, repr=False)
class Decision:
    """A pass's answer to "shall I do `action` at `node`?".

    The patch is dropped unless every check passed, so the reasons and the outcome cannot
    disagree. `waiting` marks a refusal that a later change may lift. The driver sets `pass_name`.
    """

    node: Node
    action: str
    checks: tuple[Check, ...]
    patch: Patch | None = None
    waiting: bool = False
    pass_name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "checks", tuple(self.checks))
        if strays := [check for check in self.checks if not isinstance(check, Check)]:
            raise Error(
                f"A decision lists Check(label, value, relation, bound), not {strays[0]!r}."
            )
        if not isinstance(self.patch, Patch | None):
            raise TypeError(f"a decision's patch is a Patch or None, not {self.patch!r}")
        if self.failed:
            object.__setattr__(self, "patch", None)

    @property
    def failed(self) -> tuple[Check, ...]:
        """The checks that did not pass."""
        return tuple(check for check in self.checks if not check.passed)

    @property
    def applied(self) -> bool:
        """Whether the graph is changed."""
        return self.patch is not None

    @property
    def outcome(self) -> str:
        """One word: "applied", "waiting" or "declined"."""
        return "applied" if self.applied else "waiting" if self.waiting else "declined"

    @property
    def answer(self) -> str:
        """The outcome as a reply to the question: "Yes", "Not yet" or "No"."""
        return {"applied": "Yes", "waiting": "Not yet", "declined": "No"}[self.outcome]

    @property
    def reason(self) -> str:
        """The checks that settled it: those that failed, or else all of them."""
        return join_words(self.failed or self.checks)

    def to_dict(self) -> dict[str, Any]:
        """Give the decision as plain Python values."""
        return {
            "pass": self.pass_name,
            "node": self.node.name,
            "action": self.action,
            "outcome": self.outcome,
            "applied": self.applied,
            "checks": [check.to_dict() for check in self.checks],
        }

    def __repr__(self) -> str:
        because = f", because {self.reason}" if self.checks else ""
        return printable(f"{self.node}: {self.action}? {self.answer}{because}.")

    def _repr_html_(self) -> str:
        rows = [(c.label, c.found, c.needed, "✓" if c.passed else "✗") for c in self.checks]
        caption = f"{self.node}: {self.action}? {self.outcome.capitalize()}."
        return html_table(caption, ("check", "is", "must be", "holds"), rows)
