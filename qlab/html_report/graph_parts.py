"""The report's drawing of a graph: whole for a wide screen, and in parts for a phone or paper."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from qlab.graph import Graph, Node
from qlab.plot.graph.cards import cards_of, folded
from qlab.plot.graph.drawing import Drawing, to_svg
from qlab.plot.graph.panels import Panel, arrange
from qlab.plot.graph.repeats import Repeat, Step, steps_of

# Sizes in pixels. Shrunk by a quarter, a part fits a phone, and two fit side by side on a page.
_PART_WIDTH, _PART_HEIGHT = 450, 620
_WIDEST_WHOLE = 1600


def graph_section(graph: Graph, repeats: Sequence[Repeat]) -> str:
    """Give the HTML of both forms. A graph too wide for any screen comes only in parts."""
    drawings = list(_parts(graph, repeats))
    figures = [
        f"<figure><figcaption>part {i} of {len(drawings)}</figcaption>{_scalable(part)}</figure>"
        for i, part in enumerate(drawings, start=1)
    ]
    parts = f'<div class="parts">{"".join(figures)}</div>'
    whole = _draw(graph, repeats, graph.order)
    if whole.width > _WIDEST_WHOLE:
        return parts
    return f'<div class="whole">{_scalable(whole)}</div>{parts}'


def _parts(graph: Graph, repeats: Sequence[Repeat]) -> Iterator[Drawing]:
    """Draw as many nodes as fit a part, then the next ones.

    An edge between two parts ends in a box that names the node at its other end.
    """
    draw = partial(_draw, graph, repeats)
    nodes: list[Node] = []
    room: float = _PART_WIDTH
    for step in _steps(graph, repeats):
        # A step with many inputs is wide even alone, and then its neighbours may be as wide.
        needed = max(_PART_WIDTH, draw(step).width)
        room = max(room, needed)
        longer = draw(nodes + step)
        if nodes and (longer.width > room or longer.height > _PART_HEIGHT):
            yield draw(nodes)
            nodes, room = [], needed
        nodes += step
    if nodes:
        yield draw(nodes)


def _draw(graph: Graph, repeats: Sequence[Repeat], nodes: Sequence[Node]) -> Drawing:
    return arrange(Panel(folded(cards_of(graph, nodes), repeats)))


def _steps(graph: Graph, repeats: Sequence[Repeat]) -> list[Step]:
    """Give what no part may split: a node with its constants, or all that one box stands for."""
    owners = {node.name: each.blocks[1][0].name for each in repeats for node in each.others()}
    joined = groupby(steps_of(graph), lambda step: owners.get(step[-1].name, step[-1].name))
    return [[node for step in steps for node in step] for _, steps in joined]


def _scalable(drawing: Drawing) -> str:
    """Wrap a drawing in an SVG element that shrinks it to the room that it has."""
    width, height = round(drawing.width), round(drawing.height)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg class="drawing" style="--width:{width}px" {size}>{to_svg(drawing)}</svg>'
