"""Sharing the options of `transform` out among its passes, and among single nodes."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from qlab.errors import Error, unknown
from qlab.graph import Graph, Node, NodeRef
from qlab.records import Pass


class Options:
    """Checked options. `overrides` and `skip` speak of nodes by the names that they start with."""

    def __init__(
        self,
        graph: Graph,
        passes: Iterable[Pass],
        options: Mapping[str, Any],
        overrides: Mapping[NodeRef, Mapping[str, Any]] | None,
        skip: Iterable[NodeRef] | NodeRef,
    ) -> None:
        self._accepted = {each.name: each.options for each in passes}
        self._common = {name: self._checked(name, value) for name, value in options.items()}
        skipped = skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
        self.skip = frozenset(node.name for ref in skipped for node in graph.nodes_named(ref))
        overrides = {} if overrides is None else overrides
        if not (
            isinstance(overrides, Mapping)
            and all(isinstance(v, Mapping) for v in overrides.values())
        ):
            raise Error("overrides must map nodes to options: {'conv2d_0': {'weight_bits': 8}}.")
        self._overrides = {
            graph.node(ref).name: {name: self._checked(name, value) for name, value in own.items()}
            for ref, own in overrides.items()
        }

    def _checked(self, name: str, value: Any) -> Any:
        takers = [accepted[name] for accepted in self._accepted.values() if name in accepted]
        if not takers:
            known = dict.fromkeys(option for each in self._accepted.values() for option in each)
            raise unknown("option", name, known, "" if known else "These passes take none.")
        for choices in takers:
            if choices and not any(value == choice for choice in choices):
                raise unknown(f"{name} setting", value, map(str, choices))
        if isinstance(value, Iterator) and len(takers) > 1:
            return list(map(deepcopy, value))  # the first pass would use it up
        return value

    def of(self, each: Pass, node: Node | None = None) -> dict[str, Any]:
        """Give a pass's options, at a node or in general."""
        chosen = {**self._common, **(self._overrides.get(node.name, {}) if node else {})}
        return {name: value for name, value in chosen.items() if name in self._accepted[each.name]}

    def for_setup(self, each: Pass) -> dict[str, Any]:
        """Give the keywords of a pass's setup, with `overrides` and `skip` if it asks for them."""
        asked = inspect.signature(each.setup or each.rule).parameters
        extras = {"overrides": self._overrides, "skip": self.skip}
        return self.of(each) | {name: value for name, value in extras.items() if name in asked}
