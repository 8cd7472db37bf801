"""Stepping through the decisions of a trace."""

import inspect
from functools import cache

from qlab.plot.graph.diagrams import change_drawing
from qlab.records import Pass
from qlab.rewrite import Trace
from qlab.support.errors import Error, check_type
from qlab.support.text import shorten
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, verdict_of
from qlab.widgets.kit.search import names_in, search_box
from qlab.widgets.kit.view import View


def stepper(trace: Trace, *, step: int = 0) -> View:
    """Show each decision: the graph before and after, the checks, and the rule's source."""
    check_type("trace", trace, Trace, "qlab.transform(graph, ...)")
    count = len(trace.decisions)
    slider = controls.integer_slider(
        "step", step, 0, max(count - 1, 0), help="Which of the trace's decisions is shown."
    )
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
        drawing = change_drawing(before, after, decision.node, str(decision))
        source = source_of(decision.pass_name)
        return Scene(verdict_of(decision), facts, decision, drawing=drawing, source=source)

    steps = _steps_by_name(trace)

    def go_to(name: str) -> None:
        """Go to the next step that concerns a name, and after the last one back to the first."""
        if not steps[name]:
            raise Error(f"No step of this trace concerns {shorten(name)}.")
        slider.value = next((step for step in steps[name] if step > slider.value), steps[name][0])

    rows = [controls.with_arrows(slider), search_box(steps, go_to)]
    return View("stepper trace", {"step": slider}, scene, rows=rows, given={"trace": trace})


def _steps_by_name(trace: Trace) -> dict[str, list[int]]:
    """Give, for each node and tensor, the steps at that node or at one that uses that tensor."""
    steps: dict[str, list[int]] = {name: [] for name in names_in(trace.original)}
    for step, decision in enumerate(trace.decisions):
        node = decision.node
        for name in filter(None, (node.name, node.alias, *node.outputs, *node.present_inputs)):
            steps.setdefault(name, []).append(step)
    return steps


def _source(rule: Pass) -> str:
    try:
        return inspect.getsource(rule.rule)
    except (OSError, TypeError):
        return "# The rule's source is not available."
