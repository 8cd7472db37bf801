"""Drawings of a graph, and of one change to it."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

from qlab.graph import Graph, Node, check_graph
from qlab.plot.graph.cards import Card, cards_of, folded
from qlab.plot.graph.drawing import Drawing, to_figure, to_svg
from qlab.plot.graph.panels import Panel, arrange
from qlab.plot.graph.repeats import repeats_to_fold
from qlab.plot.kit.figure import small_png

_MOST_NODES_UNSCROLLED = 24
_MOST_NODES_AROUND_A_CHANGE = 7
_LEAST_ZOOM_SIDE_BY_SIDE = 0.7
_NO_FORMULAS = "tex2jax_ignore mathjax_ignore"  # else Jupyter eats text between dollar signs


def graph_svg(graph: Graph, *, fold: bool | None = None) -> str:
    """Draw a graph as an SVG document, with types and quantization on the edges.

    With `fold`, a block that repeats is drawn once. By default that is so in a graph of over 100
    nodes, if one fold hides a quarter of them.
    """
    check_graph(graph)
    return to_svg(graph_drawing(graph, fold))


def graph_drawing(graph: Graph, fold: bool | None = None) -> Drawing:
    """Lay a whole graph out."""
    return arrange(Panel(folded(cards_of(graph, graph.order), repeats_to_fold(graph, fold))))


def notebook_forms(graph: Graph) -> dict[str, Any]:
    """Give the forms that a notebook chooses from."""
    drawing = graph_drawing(graph)
    forms: dict[str, Any] = {"image/svg+xml": to_svg(drawing)}
    if len(graph.nodes) > _MOST_NODES_UNSCROLLED:
        return forms | {"text/html": scrolling(forms["image/svg+xml"])}
    # Jupyter shows no SVG in a notebook that it has not run or been told to trust.
    return forms | {"image/png": small_png(to_figure(drawing).pixels())}


def scrolling(svg: str) -> str:
    """Put a drawing in a box that scrolls, where the browser's search finds its text."""
    return f'<div class="{_NO_FORMULAS}" style="max-height:640px;overflow:auto">{svg}</div>'


def fitting_html(drawing: Drawing) -> str:
    """Give a drawing that fits any window. Its panels shrink a little, and then they wrap."""
    width = drawing.width / drawing.panels
    size = f"flex:1 1 {_LEAST_ZOOM_SIDE_BY_SIDE * width:.0f}px"
    panels = "".join(
        f'<div style="{size};max-width:{width:.0f}px;min-width:0">'
        f"{to_svg(drawing.panel(index), scales=True)}</div>"
        for index in range(drawing.panels)
    )
    look = "display:flex;flex-wrap:wrap;contain:inline-size"  # it asks for no width of its own
    return f'<div class="{_NO_FORMULAS}" style="{look}">{panels}</div>'


def change_drawing(before: Graph, after: Graph, focus: Node, text: str = "") -> Drawing:
    """Draw the surroundings of a node before and after a step, with the differences marked.

    Each tensor that `text` speaks of is labelled with its name.
    """
    named = {name for name in (*before.tensors, *after.tensors) if _mentions(text, name)}
    if before is after:
        cards = cards_of(before, _chosen(before, _surroundings(before, [focus.name])), named)
        return arrange(Panel(cards, "unchanged", focus=_keys_of(cards, focus)))

    old, new = ({node.name: node for node in graph.nodes} for graph in (before, after))
    touched = [focus.name, *(name for name in old | new if old.get(name) != new.get(name))]
    names = _surroundings(before, [name for name in touched if name in old]) | set(touched)
    first, second = (cards_of(graph, _chosen(graph, names), named) for graph in (before, after))
    return arrange(
        Panel(first, "before", _differences(first, second), _keys_of(first, focus)),
        Panel(second, "after", _differences(second, first), _keys_of(second, focus)),
    )


def _mentions(text: str, name: str) -> bool:
    """Tell whether a name stands in a text as a whole: "c1" does not in "c12" or in "c1/bias"."""
    return name in text and bool(re.search(rf"(?<!\S){re.escape(name)}[,.:?]?(?!\S)", text))


def _surroundings(graph: Graph, names: Iterable[str]) -> set[str]:
    """Give these nodes' names, and those of their nearest neighbours until a screen is full."""
    if len(graph.nodes) <= _MOST_NODES_AROUND_A_CHANGE:
        return {node.name for node in graph.nodes}
    found = list(dict.fromkeys(names))
    for name in found:  # it grows as we go, breadth first
        node = graph.node(name)
        near = [
            *map(graph.producer, node.inputs),
            *(r for t in node.outputs for r in graph.readers(t)),
        ]
        for other in near:
            if other and len(found) < _MOST_NODES_AROUND_A_CHANGE and other.name not in found:
                found.append(other.name)
    return set(found)


def _chosen(graph: Graph, names: set[str]) -> list[Node]:
    return [node for node in graph.order if node.name in names]


def _keys_of(cards: list[Card], node: Node) -> set[Hashable]:
    return {card.key for card in cards if card.node and card.node.name == node.name}


def _differences(cards: list[Card], others: list[Card]) -> set[Hashable]:
    """Give the keys of the nodes, and the names of the tensors, that `others` lacks."""
    nodes = {card.key: (card.node, card.details) for card in others}
    tensors = {tensor.name: tensor for card in others for tensor in card.writes}
    keys = {c.key for c in cards if c.node and nodes.get(c.key) != (c.node, c.details)}
    written = [tensor for card in cards for tensor in card.writes]
    return keys | {tensor.name for tensor in written if tensors.get(tensor.name) != tensor}
