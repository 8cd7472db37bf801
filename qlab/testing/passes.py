"""Testing that a pass keeps its guarantee."""

from typing import Any

from qlab.analysis.verify.run import verify
from qlab.graph import Graph
from qlab.records import Decision, Pass, Pipeline
from qlab.registry import current_registry
from qlab.rewrite import transform
from qlab.support.errors import check_choice
from qlab.testing.draws import Draw, Graphs, try_each


def check_pass(each: str | Pass, graphs: Graphs, *, trials: int = 20, **options: Any) -> None:
    """Run a pass on some graphs, and raise an `AssertionError` unless it behaves.

    It must change at least one graph, pass `qlab.verify`, and change nothing when it runs again on
    its own result. `options` go to the pass.
    """
    if not isinstance(each, Pass | Pipeline):
        check_choice("pass", each, current_registry().passes)
    rewrites: list[Decision] = []

    def find_fault(graph: Graph, _: Draw) -> str | None:
        trace = transform(graph, each, **options)
        rewrites.extend(trace.applied)
        if again := transform(trace.graph, each, **options).applied:
            return f"It does not settle: a second run changes the graph again. {again[0]}"
        outcome = verify(trace)
        return None if outcome else str(outcome)

    try_each(graphs, trials, find_fault)
    if not rewrites:
        raise AssertionError("The pass changed none of the graphs, so nothing was checked.")
