"""A whole model's ranges, and a closer look at one node."""

import os
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import ipywidgets
import numpy as np

from qlab.analysis.info.channel_ranges import ChannelRanges, channel_ranges
from qlab.analysis.info.clamps import ranges_as_run
from qlab.analysis.info.node_ranges import NodeRange
from qlab.analysis.profile.result import Profile
from qlab.data.model_files import load
from qlab.graph import Graph, NodeRef, check_graph
from qlab.plot.figures.ranges import checked_profile, draw_ranges, row_place, title_of
from qlab.plot.figures.weights import draw_weights, weight_figure
from qlab.plot.graph.repeats import repeats_to_fold
from qlab.plot.kit import style
from qlab.records import Decision
from qlab.rewrite import transform
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import PathLike
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, codes_and_values, verdict_of
from qlab.widgets.kit.search import names_in, or_its_reader, search_box
from qlab.widgets.kit.view import View
from qlab.widgets.models.range_rows import RangeRows, highlight

_ROWS_IN_VIEW, _MOST_ROWS = 14, 1000
_MOST_INPUTS_LISTED, _MOST_TWINS = 6, 12
_PAGES_REMEMBERED = 8


class _Page(NamedTuple):
    """At most `length` of the rows that are not folded away, from the `first` one on."""

    opened: tuple[int, int] | None  # a repeat and its block that is shown, or None for no folding
    first: int
    length: int


def explorer(
    model: Graph | PathLike,
    profile: Profile | None = None,
    *,
    node: NodeRef = 0,
    whole: bool | None = None,
    fold: bool = True,
) -> View:
    """Show the range plot of a graph or a file, and the chosen node's parameters and weights.

    Unless `whole` is set, the plot of a long graph keeps to the rows around the node. A `profile`
    adds each node's values before the clamp. With `fold`, a graph of over 100 nodes shows one of
    its repeated blocks: the one that has the node, or else the first.
    """
    graph = load(model) if isinstance(model, str | os.PathLike) else model
    check_graph(graph)
    if not graph.nodes:
        raise Error("The graph has no node to explore.")
    subject = "graph" if isinstance(model, Graph) else repr(str(model))
    start = graph.node(or_its_reader(graph, node))
    whole = start in graph.nodes[:_ROWS_IN_VIEW] if whole is None else whole
    if checked_profile(graph, profile):
        subject += ", profile"
    return _Explorer(graph, profile, start.name, whole, fold, subject)


class _Explorer(View):
    def __init__(
        self,
        graph: Graph,
        profile: Profile | None,
        start: str,
        whole: bool,
        fold: bool,
        subject: str,
    ) -> None:
        self._graph, self._rows, self._profile = graph, ranges_as_run(graph), profile
        self._by_name = {row.node.name: row for row in self._rows}
        # The title names the node that clips most, so each page ends with it unless it has it.
        worst = profile.worst if profile else None
        self._worst = [r for r in self._rows if worst and worst.tensor.name in r.node.outputs]
        self._clipping = f"; {profile.verdict}" if profile else ""
        trace = transform(graph, "remove-trivial-activation")
        self._decisions = {decision.node.name: decision for decision in trace.decisions}
        self._repeats = repeats_to_fold(graph)
        self._blocks = {
            node.name: (repeat, block)
            for repeat, each in enumerate(self._repeats)
            for block, nodes in enumerate(each.blocks)
            for node in nodes
        }
        self._folded = sum(len(each.others()) for each in self._repeats)
        self._html = RangeRows(self._rows, profile)
        self._rows_shown = lru_cache(_PAGES_REMEMBERED)(self._unfolded_rows)
        self._picture = lru_cache(_PAGES_REMEMBERED)(self._draw_page)
        self._page: _Page | None = None

        # The marker is only a style, so choosing a node on the same page leaves the rows alone.
        self.overview, self.marker = ipywidgets.HTML(), ipywidgets.HTML(layout={"display": "none"})
        self._scope = f"qlab-{self.overview.model_id}"
        self.overview.add_class(self._scope)
        menu = controls.node_menu(
            "node",
            start,
            self._by_name,
            lambda ref: graph.node(or_its_reader(graph, ref)),
            help="The node that is marked in the plot, and described below it.",
        )
        search = search_box(names_in(graph), lambda name: self.set(node=name))
        switch = controls.switch(
            "whole model", whole, help="Scroll through the rows, or keep to those around the node."
        )
        controls.show(switch, len(self._rows) > _ROWS_IN_VIEW)
        folding = controls.switch("fold", fold, help="Show only one of the blocks that repeat.")
        controls.show(folding, bool(self._repeats))
        given = {"graph": graph, "profile": profile}
        super().__init__(
            f"explorer {subject}",
            {"node": menu, "whole": switch, "fold": folding},
            self._scene,
            weight_figure(),
            rows=[controls.with_arrows(menu), search, switch, folding],
            given={name: value for name, value in given.items() if name in subject.split(", ")},
        )
        # Below the controls, which then stay under the pointer when the plot's height changes.
        panel, *others = self.children
        self.children: tuple[Any, ...] = (panel, self.overview, self.marker, *others)

    def _page_and_row(self, node: str, length: int, fold: bool) -> tuple[_Page, int]:
        repeat, block = self._blocks.get(node, (0, 0))
        opened = ((repeat, block) if block else (0, 0)) if fold and self._repeats else None
        page, row = divmod(list(self._rows_shown(opened)).index(node), length)
        return _Page(opened, page * length, length), row

    def _unfolded_rows(self, opened: tuple[int, int] | None) -> dict[str, NodeRange]:
        hidden = {
            node.name
            for index, each in enumerate(self._repeats)
            if opened
            for node in each.others(opened[1] if index == opened[0] else 0)
        }
        return {row.node.name: row for row in self._rows if row.node.name not in hidden}

    def _rows_and_title(self, page: _Page) -> tuple[list[NodeRange], str]:
        rows = list(self._rows_shown(page.opened).values())[page.first :][: page.length]
        names = {row.node.name for row in rows}
        worst = [row for row in self._worst if row.node.name not in names]
        return rows + worst, title_of(self._graph, self._rows, rows)

    def _draw_page(self, page: _Page) -> Array:
        return draw_ranges(*self._rows_and_title(page), self._profile).pixels()

    def _scene(self, node: str, whole: bool = True, fold: bool = False) -> Scene:
        page, row = self._page_and_row(node, _MOST_ROWS if whole else _ROWS_IN_VIEW, fold)
        if page != self._page:
            rows, title = self._rows_and_title(page)
            in_view = _ROWS_IN_VIEW + len(self._worst)
            self.overview.value = self._html.page(rows, title + self._clipping, in_view)
            self._page = page
        self.marker.value = highlight(self._scope, row)
        scene = _node_scene(
            self._graph, self._by_name[node], self._decisions.get(node), self._profile
        )
        return replace(scene, facts=[*scene.facts, *self._repeat_facts(node, fold)])

    def _repeat_facts(self, node: str, fold: bool) -> list[tuple[str, str]]:
        """Say what is folded away, and where the node is in the other blocks."""
        facts = []
        if node in self._blocks:
            repeat, block = self._blocks[node]
            blocks = self._repeats[repeat].blocks
            # Counted from the end, since only the first block prepares a constant that all share.
            place = [each.name for each in blocks[block]].index(node) - len(blocks[block])
            twins = [each[place].name for each in blocks if len(each) >= -place]
            listed = ", ".join(twins[:_MOST_TWINS]) + ", ..." * (len(twins) > _MOST_TWINS)
            facts.append(("block", f"{block + 1} of {len(blocks)}; in each, this is {listed}"))
        if fold and self._folded:
            facts.append(("folded", f"{self._folded:,} nodes in blocks like those that are shown"))
        return facts

    def pictures(self) -> list[Array]:
        """Give the range plot of the rows around the node, with its row marked, and the weights."""
        settings = self.settings
        page, row = self._page_and_row(settings["node"], _ROWS_IN_VIEW, settings.get("fold", False))
        top, height = map(round, row_place(row, profiled=bool(self._profile)))
        pixels = self._picture(page).copy()
        tint = np.frombuffer(bytes.fromhex(f"{style.CHANGE[1:]}FF"), np.uint8) / 255
        pixels[top : top + height] = pixels[top : top + height] * tint
        return [pixels, *super().pictures()]


def _node_scene(
    graph: Graph, row: NodeRange, decision: Decision | None, profile: Profile | None
) -> Scene:
    node = row.node
    facts = [("reads", graph.tensors[name].describe()) for name in node.present_inputs]
    del facts[_MOST_INPUTS_LISTED:]
    facts += [("writes", graph.tensors[name].describe()) for name in node.outputs]
    if row.clamp and (span := row.reachable):
        facts.append(("can give", codes_and_values((row.clamp.low, row.clamp.high), span)))
    if profile and row.output and row.output.name in profile:
        seen = profile[row.output.name]
        facts.append(
            ("on the data", f"{seen.verdict}; {seen.below:,} values below, {seen.above:,} above")
        )
    if attrs := node.to_dict()["attrs"]:
        facts.append(("attributes", ", ".join(f"{name}={value}" for name, value in attrs.items())))
    if channels := channel_ranges(graph, node):
        facts.append(("weights", _describe_weights(channels)))
    verdict = f"{node}: {row.verdict}." + (f" {verdict_of(decision)}" if decision else "")
    draw = partial(draw_weights, channels=channels) if channels else None
    return Scene(verdict, facts, decision, draw)


def _describe_weights(channels: ChannelRanges) -> str:
    reals = f"{channels.used.min():.4g} to {channels.used.max():.4g}"
    codes, params = channels.weights.data, channels.weights.quant
    if codes is None or params is None:
        return reals
    scales = f"{np.min(params.scale):.4g} to {np.max(params.scale):.4g}"
    spread = f"; scales {scales}" if params.per_channel else ""
    return f"codes {codes.min()} to {codes.max()}, real values {reals}{spread}"
