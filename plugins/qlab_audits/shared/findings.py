"""What the rules share in wording, grading and ordering their findings."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import TypeAlias

from qlab import Finding, Graph, Node

Scored: TypeAlias = Iterable[tuple[float, Finding]]
"""Pairs of (score, finding). The higher the score, the worse the finding."""

# Trained networks have the odd idle or faint channel, and survive the loss of a few.
_NOTABLE_SHARE = 1 / 10
_MOST_OPS_NAMED = 4


def worst_first(search: Callable[[Graph], Scored]) -> Callable[[Graph], list[Finding]]:
    """Turn a rule that yields (score, finding) into one that lists findings, worst first."""

    @wraps(search)
    def sorted_search(graph: Graph) -> list[Finding]:
        return [finding for _, finding in sorted(search(graph), key=lambda pair: -pair[0])]

    return sorted_search


def is_widespread(affected: int, channels: int) -> bool:
    """Tell whether a tenth of the channels or more are affected, which raises the severity."""
    return affected / channels >= _NOTABLE_SHARE


def counted(count: int, noun: str) -> str:
    """Return "1 code" or "2 codes"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_ops(nodes: Iterable[Node]) -> str:
    """Return the first few ops of some nodes: "add, gelu, mul, softmax, ..."."""
    ops = list(dict.fromkeys(node.op for node in nodes))
    return ", ".join(ops[:_MOST_OPS_NAMED]) + (", ..." if ops[_MOST_OPS_NAMED:] else "")


def share(part: int, whole: int, noun: str) -> str:
    """Return "3 of 16 channels"."""
    return f"{part:,} of {counted(whole, noun)}"
