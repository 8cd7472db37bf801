"""What `qlab.audit` found."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from qlab.graph import Graph
from qlab.records import SEVERITIES, Finding
from qlab.support.errors import check_choice
from qlab.support.frozen import FrozenMap
from qlab.support.text import counted, html_table, printable, shorten

_MOST_NAMED = 12
_WHERE_THE_REST_IS = "The details are in .findings, or --json."


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The findings in a graph, the gravest first.

    `unjudged` says, by node, why the rules could not look into it. `target` names the runtime
    whose restrictions were checked. With `folds_info`, all harmless findings print as one line.
    """

    graph: Graph
    findings: tuple[Finding, ...]
    unjudged: Mapping[str, str] = field(default_factory=FrozenMap)
    target: str | None = None
    folds_info: bool = False

    def at_least(self, severity: str) -> tuple[Finding, ...]:
        """Give the findings of this severity or a graver one."""
        check_choice("severity", severity, SEVERITIES)
        wanted = SEVERITIES[list(map(str, SEVERITIES)).index(severity) :]
        return tuple(finding for finding in self.findings if finding.severity in wanted)

    @property
    def summary(self) -> str:
        """How many findings there are of each severity, and how many nodes were not judged."""
        counts = Counter(finding.severity for finding in self.findings)
        words = [counted(counts["error"], "error"), counted(counts["warning"], "warning")]
        tally = ", ".join([*words, f"{counts['info']} for information"])
        if self.unjudged:
            nodes = counted(len(self.graph.nodes), "node")
            tally += f"; {len(self.unjudged):,} of {nodes} not judged"
        elif not counts:
            tally = "nothing found"
        return f"Audit of {shorten(self.graph.name)}: {tally}"

    def to_dict(self) -> dict[str, Any]:
        """Give the findings as plain Python values."""
        return {
            "model": self.graph.name,
            "findings": [each.to_dict() for each in self.findings],
            "target": self.target,
            "unjudged": [{"node": name, "reason": why} for name, why in self.unjudged.items()],
        }

    @property
    def _spelt_out(self) -> tuple[Finding, ...]:
        return self.at_least("warning") if self.folds_info else self.findings

    def _folded(self) -> str:
        """Give the kinds of the findings that are not spelt out, and at how many nodes each is."""
        nodes: dict[str, set[str]] = {}
        for finding in self.findings[len(self._spelt_out) :]:
            nodes.setdefault(finding.kind, set()).update(node.name for node in finding.nodes)
        return ", ".join(f"{kind} at {counted(len(at), 'node')}" for kind, at in nodes.items())

    def _unjudged_by_reason(self) -> dict[str, str]:
        names: dict[str, list[str]] = {}
        for name, reason in self.unjudged.items():
            names.setdefault(reason, []).append(name)
        return {reason: _listed(alike, _MOST_NAMED) for reason, alike in names.items()}

    def __repr__(self) -> str:
        lines, shown = [self.summary], self._spelt_out
        for finding, following in zip(shown, (*shown[1:], None), strict=False):
            lines.append(f"  {finding}")
            if others := _other_nodes(finding):
                lines.append(f"    Also at {others}.")
            if finding.advice and not (following and following.advice == finding.advice):
                lines.append(f"    {finding.advice}")
        if folded := self._folded():
            lines.append(f"  info: {folded}. {_WHERE_THE_REST_IS}")
        for reason, names in self._unjudged_by_reason().items():
            lines.append(f"  not judged: {names}, since {reason}.")
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        rows = [(str(f.severity), f.kind, _where(f), f.message, f.advice) for f in self._spelt_out]
        if folded := self._folded():
            rows.append(("info", "", "", f"{folded}.", _WHERE_THE_REST_IS))
        for reason, names in self._unjudged_by_reason().items():
            rows.append(("not judged", "", names, reason, ""))
        return html_table(self.summary, ("severity", "kind", "where", "found", "what to do"), rows)


def _other_nodes(finding: Finding) -> str:
    """Name all further nodes of an error, since each of them has to be mended."""
    names = [node.name for node in finding.nodes[1:] if finding.severity == "error"]
    return _listed(names, len(names))


def _where(finding: Finding) -> str:
    others = _other_nodes(finding)
    return f"{finding.node}, {others}" if others else finding.place


def _listed(names: list[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(shorten, names[:most])) + more
