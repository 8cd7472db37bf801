"""The report's drawing of a graph: whole for a wide screen, and in parts for a phone or paper."""

from collections.abc import Iterator

from qlab.graph import Graph, Node
from qlab.plot.graph.cards import cards_of
from qlab.plot.graph.diagrams import graph_drawing
from qlab.plot.graph.drawing import Drawing, to_svg
from qlab.plot.graph.panels import Panel, arrange
from qlab.runtime import constant_tensors

# Sizes in pixels. A part shrinks by at most a quarter on a phone, or in one of a page's columns.
_PART_WIDTH, _PART_HEIGHT = 460, 840
_WIDEST_WHOLE = 1600


def graph_section(graph: Graph) -> str:
    """Give the HTML of both forms. A graph too wide for any screen comes only in parts."""
    figures, first = [], 1
    for count, drawing in _parts(graph):
        span = f"node {first}" if count == 1 else f"nodes {first} to {first + count - 1}"
        caption = f"<figcaption>{span} of {len(graph.nodes)}</figcaption>"
        figures.append(f"<figure>{caption}{_scalable(drawing)}</figure>")
        first += count
    parts = f'<div class="parts">{"".join(figures)}</div>'
    whole = graph_drawing(graph)
    if whole.width > _WIDEST_WHOLE:
        return parts
    return f'<div class="whole">{_scalable(whole)}</div>{parts}'


def _parts(graph: Graph) -> Iterator[tuple[int, Drawing]]:
    """Draw as many nodes as fit a part, then the next ones. Give each part's count and drawing.

    An edge between two parts ends in a box that names the node at its other end.
    """
    nodes: list[Node] = []
    drawing = _draw(graph, nodes)
    for node in _constants_beside_their_readers(graph):
        longer = _draw(graph, [*nodes, node])
        if nodes and (longer.width > _PART_WIDTH or longer.height > _PART_HEIGHT):
            yield len(nodes), drawing
            nodes, longer = [], _draw(graph, [node])
        nodes.append(node)
        drawing = longer
    if nodes:
        yield len(nodes), drawing


def _draw(graph: Graph, nodes: list[Node]) -> Drawing:
    return arrange(Panel(cards_of(graph, nodes)))


def _constants_beside_their_readers(graph: Graph) -> list[Node]:
    """Order the nodes so that a layer's dequantized weights come just before it, not all first."""
    constants = constant_tensors(graph)
    places: dict[str, int] = {}
    for place, node in reversed(list(enumerate(graph.order))):
        readers = [places[reader.name] for name in node.outputs for reader in graph.readers(name)]
        follows = constants.issuperset(node.outputs)
        places[node.name] = min(readers, default=place) if follows else place
    return sorted(graph.order, key=lambda node: places[node.name])  # ties keep their order


def _scalable(drawing: Drawing) -> str:
    """Wrap a drawing in an SVG element that shrinks it to the room that it has."""
    width, height = round(drawing.width), round(drawing.height)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg class="drawing" {size}>{to_svg(drawing)}</svg>'
