"""`qlab.audit`: finding the faults that show in a model itself, with no data or float model."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from qlab.analysis.audit.result import Audit
from qlab.analysis.audit.target import target_findings
from qlab.analysis.audit.unjudged import unjudged_nodes
from qlab.analysis.load_time_rewrites import as_its_runtime_runs_it
from qlab.graph import Graph, check_graph
from qlab.records import SEVERITIES, Arithmetic, AuditRule, Finding, blaming
from qlab.registry import current_registry
from qlab.runtime.shapes import infer
from qlab.support.errors import Error, check_choice, one_or_many
from qlab.support.frozen import FrozenMap

_MOST_LISTED_APART = 3  # more findings of one kind and severity become one


def audit(
    graph: Graph,
    rules: Iterable[str | AuditRule] | None = None,
    *,
    target: str | Arithmetic | None = None,
) -> Audit:
    """Run all audit rules on a model, or the chosen ones.

    It also names each node that the runtime `target` would refuse or miscompute. By default that
    is the model's own runtime, which is not asked if only some `rules` are chosen.
    """
    check_graph(graph)
    known = current_registry().audits
    wanted = one_or_many(known if rules is None else rules)
    for each in wanted:
        if not isinstance(each, AuditRule):
            hint = "An audit takes no data, but qlab.profile(graph, data) does."
            check_choice("audit rule", each, known, "" if isinstance(each, str) else hint)
    runtime = _runtime(graph, target) if target is not None or rules is None else None
    running = as_its_runtime_runs_it(infer(graph))
    own_nodes = {node.name: node for node in graph.nodes}  # findings name the user's own nodes
    findings: list[Finding] = []
    if runtime:
        findings += target_findings(running, runtime, own_nodes, is_chosen=target is not None)
    for rule in (each if isinstance(each, AuditRule) else known[each] for each in wanted):
        found = [
            replace(finding, node=own_nodes.get(finding.node.name, finding.node))
            for finding in _run_rule(rule, running)
        ]
        findings += _grouped(found)
    gravest_first = [f for level in SEVERITIES[::-1] for f in findings if f.severity == level]
    return Audit(
        graph,
        tuple(gravest_first),
        FrozenMap(unjudged_nodes(running), "node"),
        runtime.name if runtime else None,
        folds_info=rules is None,
    )


def _runtime(graph: Graph, target: str | Arithmetic | None) -> Arithmetic | None:
    """Give the target's arithmetic, or else the graph's own if that is registered."""
    known = current_registry().arithmetics
    if target is None:  # a language model is made for none of them
        return None if graph.language else known.get(graph.arithmetic)
    if isinstance(target, Arithmetic):
        return target
    check_choice("target", target, known)
    return known[target]


def _run_rule(rule: AuditRule, graph: Graph) -> Iterator[Finding]:
    """Give one rule's findings, with the rule's name, severity and advice filled in."""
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
    """Where a rule has many findings of one severity, list the rest under the first."""
    for severity in SEVERITIES:
        alike = [finding for finding in findings if finding.severity == severity]
        if len(alike) > _MOST_LISTED_APART:
            alike = [replace(alike[0], similar=tuple(alike[1:]))]
        yield from alike
