"""The pass driver: it offers nodes to rules until no rule changes anything."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from qlab.graph import Graph, Node, NodeRef, check_graph
from qlab.records import Decision, Pass, Pipeline, at_node, blaming
from qlab.registry import current_registry
from qlab.rewrite.editor import Editor
from qlab.rewrite.options import Options
from qlab.rewrite.trace import Trace
from qlab.support.errors import Error, check_choice, one_or_many
from qlab.support.frozen import FrozenMap
from qlab.support.gc_pause import gc_paused
from qlab.support.text import join_words

# Passes that settle need a few rewrites per node. Far more than that means a loop.
_SPARE_REWRITES, _REWRITES_PER_NODE = 1000, 20


def transform(
    graph: Graph,
    *passes: str | Pass | Pipeline,
    overrides: Mapping[NodeRef, Mapping[str, Any]] | None = None,
    skip: Iterable[NodeRef] = (),
    **options: Any,
) -> Trace:
    """Run passes until nothing changes, and give the trace of their decisions.

    Passes that are named side by side run together, so each sees what the others make possible.
    A pipeline runs its stages one after another. Each option goes to the passes that have it.
    `overrides` gives some nodes other options, and no pass is run at the nodes in `skip`. Both
    take names, ops and patterns, as `Graph.select` does.
    The given graph stays as it is: the new one is `trace.graph`.
    """
    check_graph(graph)
    stages, defaults = _stages([each for item in passes for each in one_or_many(item)])
    by_name = {each.name: each for stage in stages for each in stage}
    settings = Options(graph, by_name.values(), defaults | options, overrides, skip)
    decisions: list[Decision] = []
    current = graph
    for stage in stages:
        editor = Editor(current, current_registry().ops)
        prepared = {p.name: _set_up(p, current, settings) for p in stage if p.setup}
        made = _settle(editor, current.nodes, stage, settings, prepared)
        decisions += made
        if any(decision.applied for decision in made):
            try:
                current = editor.freeze()
            except Error as problem:
                raise Error(f"After {join_words(each.name for each in stage)}: {problem}") from None
    return Trace(graph, tuple(decisions), current, FrozenMap(by_name, "pass"))


def _stages(wanted: Sequence[str | Pass | Pipeline]) -> tuple[list[list[Pass]], dict[str, Any]]:
    """Give the passes of each stage, and the defaults of the pipelines among them."""
    known, defaults = current_registry().passes, dict[str, Any]()
    stages: list[list[Pass]] = [[]]
    for item in wanted:
        if not isinstance(item, Pass | Pipeline):
            check_choice("pass", item, known)
        found = known[item] if isinstance(item, str) else item
        if isinstance(found, Pass):
            stages[-1].append(found)
            continue
        for names in found.stages.values():
            plain = {name: each for name, each in known.items() if isinstance(each, Pass)}
            stages.append([FrozenMap(plain, "pass")[name] for name in names])
        stages.append([])
        defaults |= found.defaults
    return [stage for stage in stages if stage], defaults


def _set_up(each: Pass, graph: Graph, settings: Options) -> Mapping[str, Any]:
    assert each.setup is not None
    with blaming(current_registry().culprit(each)):
        return each.setup(graph, **settings.for_setup(each))


@gc_paused()
def _settle(
    editor: Editor,
    nodes: Sequence[Node],
    passes: Sequence[Pass],
    settings: Options,
    prepared: Mapping[str, Mapping[str, Any]],
) -> list[Decision]:
    """Run until nothing changes. A rule that declines again is recorded only for new reasons."""
    decisions: list[Decision] = []
    declined: dict[tuple[str, str], str] = {}
    rewrites: list[str] = []
    worklist = _Worklist([node.name for node in nodes])
    for name in worklist:
        if (node := editor.node(name)) is None or name in settings.skip:
            continue
        for each in passes:
            keywords = prepared[each.name] if each.setup else settings.of(each, node)
            if (decision := _ask(each, editor, node, keywords)) is None:
                continue
            if decision.patch is None:
                if declined.get((each.name, name)) != (words := str(decision)):
                    declined[each.name, name] = words
                    decisions.append(decision)
                continue
            try:
                worklist.changed(editor.apply(decision.patch))
            except Error as problem:
                culprit = current_registry().culprit(each)
                raise Error(f"{culprit} made an invalid patch at {node}. {problem}") from None
            decisions.append(decision)
            rewrites.append(each.name)
            break
        if len(rewrites) > _SPARE_REWRITES + _REWRITES_PER_NODE * len(nodes):
            culprits = join_words(sorted(set(rewrites[len(rewrites) // 2 :])))
            raise Error(
                f"{culprits} did not settle in {len(rewrites):,} rewrites. "
                "A rule must not match its own result, and two must not undo each other."
            )
    return decisions


def _ask(each: Pass, editor: Editor, node: Node, options: Mapping[str, Any]) -> Decision | None:
    if each.ops is not None and node.op not in each.ops:
        return None
    with at_node(node, culprit := current_registry().culprit(each)):
        decision = each.rule(editor, node, **options)
        if not isinstance(decision, Decision | None):
            raise Error(f"{culprit} must give a Decision or None, not {decision!r}.")
    return decision and replace(decision, pass_name=each.name)


class _Worklist:
    """The nodes to look at: first all, then the neighbours of each change.

    A rule may look further than its neighbours. So when the list runs dry after a change, all
    nodes are offered once more, until a whole round changes nothing.
    """

    def __init__(self, names: list[str]) -> None:
        self._known = dict.fromkeys(names)
        self._queue: deque[str] = deque()
        self._queued: set[str] = set()
        self._settled = False

    def changed(self, names: Sequence[str]) -> None:
        self._settled = False
        self._known |= dict.fromkeys(names)
        self._queue += [name for name in names if name not in self._queued]
        self._queued.update(names)

    def __iter__(self) -> Iterator[str]:
        while not self._settled:
            self.changed(list(self._known))
            self._settled = True
            while self._queue:
                self._queued.remove(name := self._queue.popleft())
                yield name
