"""Sharing the options of `transform` out among its passes, and among single nodes."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

from qlab.graph import Graph, Node, NodeRef
from qlab.records import Pass
from qlab.support.errors import Error, check_choice, unknown
from qlab.support.replay import replayable


def skipped_nodes(graph: Graph, skip: Iterable[NodeRef] | NodeRef | None) -> frozenset[str]:
    """Give the names of the nodes that `skip` selects: one name, op or pattern, or several."""
    skip = () if skip is None else skip
    selectors = skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    return frozenset(node.name for each in selectors for node in graph.select(each))


def overrides_by_node(
    graph: Graph, overrides: Mapping[NodeRef, Mapping[str, Any]] | None
) -> dict[str, dict[str, Any]]:
    """Give each selected node's own options. Where two keys select a node, the later one wins."""
    overrides = {} if overrides is None else overrides
    if not (
        isinstance(overrides, Mapping) and all(isinstance(v, Mapping) for v in overrides.values())
    ):
        raise Error("overrides must map nodes to options: {'conv2d_0': {'weight_bits': 8}}.")
    by_node: dict[str, dict[str, Any]] = {}
    for selector, own in overrides.items():
        for node in graph.select(selector):
            by_node.setdefault(node.name, {}).update(own)
    return by_node


class Options:
    """Checked options. `overrides` and `skip` speak of nodes by the names that they start with."""

    def __init__(
        self,
        graph: Graph,
        passes: Iterable[Pass],
        options: Mapping[str, Any],
        overrides: Mapping[NodeRef, Mapping[str, Any]] | None,
        skip: Iterable[NodeRef] | NodeRef | None,
    ) -> None:
        passes = list(passes)
        self._accepted = {each.name: each.options for each in passes}
        self._switches = {
            name
            for each in passes
            for name, parameter in inspect.signature(each.setup or each.rule).parameters.items()
            if isinstance(parameter.default, bool)
        }
        self._common = {name: self._checked(name, value) for name, value in options.items()}
        self.skip = skipped_nodes(graph, skip)
        self._overrides = {
            node: {name: self._checked(name, value) for name, value in own.items()}
            for node, own in overrides_by_node(graph, overrides).items()
        }

    def _checked(self, name: str, value: Any) -> Any:
        takers = [accepted[name] for accepted in self._accepted.values() if name in accepted]
        if not takers:
            known = dict.fromkeys(option for each in self._accepted.values() for option in each)
            raise unknown("option", name, known, "" if known else "These passes take none.")
        for choices in filter(None, takers):
            # A form or a settings file gives "4" for 4.
            matches = [choice for choice in choices if value == choice or value == str(choice)]
            if not matches:
                raise unknown(f"{name} setting", value, map(str, choices))
            value = matches[0]
        if name in self._switches and isinstance(value, str):  # any text would count as true
            check_choice(f"{name} setting", value.capitalize(), ("True", "False"))
            return value.capitalize() == "True"
        return replayable(value) if len(takers) > 1 else value  # one pass would use an iterator up

    def of(self, each: Pass, node: Node | None = None) -> dict[str, Any]:
        """Give a pass's options, at a node or in general."""
        chosen = {**self._common, **(self._overrides.get(node.name, {}) if node else {})}
        return {name: value for name, value in chosen.items() if name in self._accepted[each.name]}

    def for_setup(self, each: Pass) -> dict[str, Any]:
        """Give the keywords of a pass's setup, with `overrides` and `skip` if it asks for them."""
        asked = inspect.signature(each.setup or each.rule).parameters
        extras = {"overrides": self._overrides, "skip": self.skip}
        return self.of(each) | {name: value for name, value in extras.items() if name in asked}
