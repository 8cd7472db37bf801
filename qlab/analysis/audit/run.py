"""Finding the faults that show in a model itself, with no data and no float twin."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from qlab.graph import Graph, check_graph
from qlab.records import SEVERITIES, AuditRule, Finding, blaming
from qlab.registry import current_registry
from qlab.rewrite import transform
from qlab.runtime.shapes import infer
from qlab.support.errors import Error, check_choice, one_or_many
from qlab.support.text import counted, html_table, printable, shorten

_MOST_LISTED_APART = 3  # more findings of one kind and severity become one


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


def audit(graph: Graph, rules: Iterable[str | AuditRule] | None = None) -> Audit:
    """Run all audit rules on a model, or the chosen ones."""
    check_graph(graph)
    known = current_registry().audits
    wanted = one_or_many(known if rules is None else rules)
    for each in wanted:
        if not isinstance(each, AuditRule):
            hint = "An audit takes no data, but qlab.profile(graph, data) does."
            check_choice("audit rule", each, known, "" if isinstance(each, str) else hint)
    running, own_nodes = (
        as_its_runtime_runs_it(infer(graph)),
        {node.name: node for node in graph.nodes},
    )
    findings: list[Finding] = []
    for rule in (each if isinstance(each, AuditRule) else known[each] for each in wanted):
        found = [
            replace(finding, node=own_nodes.get(finding.node.name, finding.node))
            for finding in _ask(rule, running)
        ]
        findings += _grouped(found)
    gravest_first = [f for level in SEVERITIES[::-1] for f in findings if f.severity == level]
    return Audit(graph, tuple(gravest_first))


def as_its_runtime_runs_it(graph: Graph) -> Graph:
    """Apply the rewrites that the graph's runtime makes on loading it. Nodes keep their names."""
    arithmetic = current_registry().arithmetics.get(graph.arithmetic)
    with suppress(Error):  # a model that is too broken to rewrite is examined as it is
        if arithmetic and arithmetic.on_load:
            return transform(graph, arithmetic.on_load).graph
    return graph


def _ask(rule: AuditRule, graph: Graph) -> Iterator[Finding]:
    with blaming(culprit := current_registry().culprit(rule)):
        answers = list(rule.find(graph))
    for finding in answers:
        if not isinstance(finding, Finding):
            raise Error(f"{culprit} must give Findings, not {finding!r}.")
        yield replace(
            finding,
            kind=rule.name,
            severity=finding.severity or rule.severity,
            advice=finding.advice or rule.advice,
        )


def _grouped(findings: list[Finding]) -> Iterator[Finding]:
    for severity in SEVERITIES:
        alike = [finding for finding in findings if finding.severity == severity]
        if len(alike) > _MOST_LISTED_APART:
            alike = [replace(alike[0], similar=tuple(alike[1:]))]
        yield from alike
