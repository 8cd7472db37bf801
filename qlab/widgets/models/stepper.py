"""Stepping through the decisions of a trace."""

import inspect
from functools import cache

from qlab.plot.graph.diagrams import change_drawing
from qlab.records import Pass
from qlab.rewrite import Trace
from qlab.support.errors import check_type
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, verdict_of
from qlab.widgets.kit.view import View


def stepper(trace: Trace, *, step: int = 0) -> View:
    """Show each decision: the graph before and after, the checks, and the rule's source."""
    check_type("trace", trace, Trace, "qlab.transform(graph, ...)")
    count = len(trace.decisions)
    slider = controls.integer_slider("step", step, 0, max(count - 1, 0))
    source_of = cache(lambda name: _source(trace.passes[name]))

    def scene(step: int) -> Scene:
        if not count:
            return Scene("There is no step: no rule found its pattern in this graph.")
        decision, before = trace.decisions[step], trace.before(step)
        after = trace.after(step) if decision.applied else before
        facts = [
            ("pass", f"{decision.pass_name} ({trace.passes[decision.pass_name].guarantee})"),
            (
                f"step {step}",
                f"{decision.outcome} at {decision.node}; {count - 1 - step} more to come",
            ),
        ]
        drawing = change_drawing(before, after, decision.node)
        source = source_of(decision.pass_name)
        return Scene(verdict_of(decision), facts, decision, drawing=drawing, source=source)

    return View("stepper trace", {"step": slider}, scene, rows=[controls.with_arrows(slider)])


def _source(rule: Pass) -> str:
    try:
        return inspect.getsource(rule.rule)
    except (OSError, TypeError):
        return "# The rule's source is not available."
