"""What `qlab.audit` found."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from qlab.graph import Graph
from qlab.records import SEVERITIES, Finding
from qlab.support.errors import check_choice
from qlab.support.text import counted, html_table, printable, shorten


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """The findings in a graph, the gravest first."""

    graph: Graph
    findings: tuple[Finding, ...]

    def at_least(self, severity: str) -> tuple[Finding, ...]:
        """Give the findings of this severity or a graver one."""
        check_choice("severity", severity, SEVERITIES)
        wanted = SEVERITIES[list(map(str, SEVERITIES)).index(severity) :]
        return tuple(finding for finding in self.findings if finding.severity in wanted)

    @property
    def summary(self) -> str:
        """How many findings there are of each severity."""
        counts = Counter(finding.severity for finding in self.findings)
        words = [counted(counts["error"], "error"), counted(counts["warning"], "warning")]
        tally = ", ".join([*words, f"{counts['info']} for information"])
        return f"Audit of {shorten(self.graph.name)}: {tally if counts else 'nothing found'}"

    def to_dict(self) -> dict[str, Any]:
        """Give the findings as plain Python values."""
        return {"model": self.graph.name, "findings": [each.to_dict() for each in self.findings]}

    def __repr__(self) -> str:
        lines = [self.summary]
        for finding, following in zip(self.findings, (*self.findings[1:], None), strict=False):
            lines.append(f"  {finding}")
            if finding.advice and not (following and following.advice == finding.advice):
                lines.append(f"    {printable(finding.advice)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = [(f.severity, f.kind, f.place, f.message, f.advice) for f in self.findings]
        return html_table(self.summary, ("severity", "kind", "where", "found", "what to do"), rows)
