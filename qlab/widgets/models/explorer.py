"""A whole model's ranges, and a closer look at one node."""

import os
from dataclasses import replace
from functools import cache, partial
from typing import Any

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
from qlab.plot.kit.figure import small_png
from qlab.records import Decision
from qlab.rewrite import transform
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import PathLike
from qlab.widgets.kit import controls
from qlab.widgets.kit.scene import Scene, codes_and_values, verdict_of
from qlab.widgets.kit.search import names_in, or_its_reader, search_box
from qlab.widgets.kit.view import View

_ROWS_IN_VIEW, _MOST_ROWS = 14, 200
_MOST_INPUTS_LISTED, _MOST_TWINS = 6, 12

_Opened = tuple[int, int] | None  # a repeat and its block that is shown, or None for no folding

# Python cannot scroll a box. So the box snaps to each new marker, which after a moment lets go.
_SNAPPING = (
    "<style>.qlab-overview {scroll-snap-type: y mandatory}"
    "@keyframes qlab-snap {from, to {scroll-snap-align: center}}</style>"
)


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
        self._places = {row.node.name: place for place, row in enumerate(self._rows)}
        # The title names the node that clips most, so each page ends with it unless it has it.
        worst = profile.worst if profile else None
        self._worst = [r for r in self._rows if worst and worst.tensor.name in r.node.outputs]
        trace = transform(graph, "remove-trivial-activation")
        self._decisions = {decision.node.name: decision for decision in trace.decisions}
        self._repeats = repeats_to_fold(graph)
        self._blocks = {
            node.name: (repeat, block)
            for repeat, each in enumerate(self._repeats)
            for block, nodes in enumerate(each.blocks)
            for node in nodes
        }
        self._rows_shown = cache(self._unfolded_rows)
        self._page = cache(self._draw_page)

        # The marker lies over the picture, which therefore never has to be drawn again.
        cell = {"grid_area": "1 / 1", "margin": "0", "width": "100%"}
        self.overview, self.marker = ipywidgets.Image(layout=cell), ipywidgets.HTML(layout=cell)
        height = _ROWS_IN_VIEW + len(self._worst) + 2  # 2 for the picture's foot
        bottom, _ = row_place(height, profiled=bool(profile))
        (page, _), _ = self._page_and_row(start, whole, fold)
        box = {
            "max_height": f"{bottom:.0f}px",
            "overflow": "hidden auto",
            "grid_template_columns": f"minmax(0, {page.shape[1]}px)",
            "grid_template_rows": "max-content",
        }
        menu = controls.node_menu(
            "node",
            start,
            self._places,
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
        scroller = ipywidgets.GridBox([self.overview, self.marker], layout=box)
        # Below the controls, which then stay under the pointer when the plot's height changes.
        panel, *others = self.children
        self.children: tuple[Any, ...] = (panel, scroller.add_class("qlab-overview"), *others)

    def _page_and_row(
        self, node: str, whole: bool = True, fold: bool = False
    ) -> tuple[tuple[Array, bytes], int]:
        count = _MOST_ROWS if whole else _ROWS_IN_VIEW
        repeat, block = self._blocks.get(node, (0, 0))
        opened = ((repeat, block) if block else (0, 0)) if fold and self._repeats else None
        page, row = divmod(list(self._rows_shown(opened)).index(node), count)
        return self._page(opened, page * count, count), row

    def _unfolded_rows(self, opened: _Opened) -> dict[str, NodeRange]:
        hidden = {
            node.name
            for index, each in enumerate(self._repeats)
            if opened
            for node in each.others(opened[1] if index == opened[0] else 0)
        }
        return {row.node.name: row for row in self._rows if row.node.name not in hidden}

    def _draw_page(self, opened: _Opened, first: int, count: int) -> tuple[Array, bytes]:
        rows = list(self._rows_shown(opened).values())[first : first + count]
        title = title_of(self._graph, self._rows, rows)
        rows += [row for row in self._worst if row not in rows]
        pixels = draw_ranges(rows, title, self._profile).pixels()
        return pixels, small_png(pixels)

    def _scene(self, node: str, whole: bool = True, fold: bool = False) -> Scene:
        (page, self.overview.value), row = self._page_and_row(node, whole, fold)
        top, height = row_place(row, profiled=bool(self._profile))
        width = page.shape[1]  # sizes are shares of it, since the picture shrinks with the window
        self.marker.value = _SNAPPING + (
            f'<div style="margin-top:{top / width:.3%};aspect-ratio:{width}/{height:.0f};'
            f'background:{style.CHANGE};mix-blend-mode:multiply;animation:qlab-snap 0.3s"></div>'
        )
        scene = _node_scene(
            self._graph, self._rows[self._places[node]], self._decisions.get(node), self._profile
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
        if fold and (hidden := sum(len(each.others()) for each in self._repeats)):
            facts.append(("folded", f"{hidden:,} nodes in blocks like those that are shown"))
        return facts

    def pictures(self) -> list[Array]:
        """Give the range plot, with the chosen row marked, and the weights."""
        (page, _), row = self._page_and_row(**self.settings)
        top, height = map(round, row_place(row, profiled=bool(self._profile)))
        pixels = page.copy()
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
