"""The record of a transformation."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from qlab.graph import Graph
from qlab.records import Decision, Pass
from qlab.rewrite.editor import Editor
from qlab.support.errors import Error
from qlab.support.text import abridged, html_table, quoted

_MOST_DECISIONS_SHOWN = 40


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The first graph, every decision in order, and the final `graph`.

    The graphs in between are not stored. `before` and `after` replay the patches to get them.
    """

    original: Graph
    decisions: tuple[Decision, ...]
    graph: Graph
    passes: Mapping[str, Pass]

    @property
    def applied(self) -> tuple[Decision, ...]:
        """The decisions that changed the graph."""
        return tuple(decision for decision in self.decisions if decision.applied)

    @property
    def summary(self) -> str:
        """The passes, and how often each outcome occurred."""
        counts = Counter(decision.outcome for decision in self.decisions)
        tally = [f"{counts[word]} {word}" for word in ("applied", "declined")]
        if counts["waiting"]:
            tally.append(f"{counts['waiting']} waiting")
        names = (
            f"{len(self.passes)} passes"
            if len(self.passes) > 3
            else ", ".join(self.passes) or "no pass"
        )
        return f"{names}: {', '.join(tally)}"

    def before(self, step: int) -> Graph:
        """Give the graph as the decision at index `step` found it."""
        return self._replay(self._position(step))

    def after(self, step: int) -> Graph:
        """Give the graph as the decision at index `step` left it."""
        return self._replay(self._position(step) + 1)

    def rewrites(self) -> Iterator[tuple[int, Graph, Graph]]:
        """Give each applied step's index, with the graph before it and after it."""
        editor, before = Editor(self.original, ops={}), self.original
        for step, decision in enumerate(self.decisions):
            if decision.patch:
                editor.apply(decision.patch)
                yield step, before, (before := editor.freeze())

    def _position(self, step: int) -> int:
        try:
            return range(len(self.decisions))[step]
        except (IndexError, TypeError):
            count = len(self.decisions)
            raise Error(f"There is no step {quoted(step)} among the {count} decisions.") from None

    def _replay(self, count: int) -> Graph:
        patches = [decision.patch for decision in self.decisions[:count] if decision.patch]
        if not patches:
            return self.original
        editor = Editor(self.original, ops={})
        for patch in patches:
            editor.apply(patch)
        return editor.freeze()

    def to_dict(self) -> dict[str, Any]:
        """Give the decisions as plain Python values."""
        return {
            "passes": list(self.passes),
            "applied": len(self.applied),
            "decisions": [decision.to_dict() for decision in self.decisions],
        }

    def _abridged(self, rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
        """Keep a row for each outcome that the summary counts, and then those that were applied."""
        outcomes = [decision.outcome for decision in self.decisions]
        firsts = map(outcomes.index, dict.fromkeys(outcomes))
        applied = (step for step, outcome in enumerate(outcomes) if outcome == "applied")
        return abridged(rows, _MOST_DECISIONS_SHOWN, [*firsts, *applied])

    def __repr__(self) -> str:
        rows = self._abridged([(str(decision),) for decision in self.decisions])
        return "\n".join([self.summary, *(f"  {line}" for (line,) in rows)])

    def _repr_html_(self) -> str:
        rows = self._abridged(
            [(str(d.node), d.action, d.outcome, d.reason) for d in self.decisions]
        )
        return html_table(self.summary, ("node", "action", "outcome", "because"), rows)
