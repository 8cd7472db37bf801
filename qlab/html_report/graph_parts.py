"""The report's drawing of a graph: whole for a wide screen, and in parts for a phone or paper."""

from collections.abc import Iterator

from qlab.graph import Graph, Node
from qlab.plot.graph.cards import cards_of
from qlab.plot.graph.diagrams import graph_drawing
from qlab.plot.graph.drawing import Drawing, to_svg
from qlab.plot.graph.panels import Panel, arrange
from qlab.runtime import constant_tensors

# Sizes in pixels. Shrunk by a quarter, a part fits a phone, and two fit side by side on a page.
_PART_WIDTH, _PART_HEIGHT = 450, 620
_WIDEST_WHOLE = 1600


def graph_section(graph: Graph) -> str:
    """Give the HTML of both forms. A graph too wide for any screen comes only in parts."""
    drawings = list(_parts(graph))
    figures = [
        f"<figure><figcaption>part {i} of {len(drawings)}</figcaption>{_scalable(part)}</figure>"
        for i, part in enumerate(drawings, start=1)
    ]
    parts = f'<div class="parts">{"".join(figures)}</div>'
    whole = graph_drawing(graph)
    if whole.width > _WIDEST_WHOLE:
        return parts
    return f'<div class="whole">{_scalable(whole)}</div>{parts}'


def _parts(graph: Graph) -> Iterator[Drawing]:
    """Draw as many nodes as fit a part, then the next ones.

    An edge between two parts ends in a box that names the node at its other end.
    """
    nodes: list[Node] = []
    room: float = _PART_WIDTH
    for step in _steps(graph):
        # A step with many inputs is wide even alone, and then its neighbours may be as wide.
        needed = max(_PART_WIDTH, _draw(graph, step).width)
        room = max(room, needed)
        longer = _draw(graph, nodes + step)
        if nodes and (longer.width > room or longer.height > _PART_HEIGHT):
            yield _draw(graph, nodes)
            nodes, room = [], needed
        nodes += step
    if nodes:
        yield _draw(graph, nodes)


def _draw(graph: Graph, nodes: list[Node]) -> Drawing:
    return arrange(Panel(cards_of(graph, nodes)))


def _steps(graph: Graph) -> list[list[Node]]:
    """Group each node with those that only prepare its constants, as by dequantizing weights."""
    constants = constant_tensors(graph)
    places: dict[str, int] = {}
    for place, node in reversed(list(enumerate(graph.order))):
        readers = [places[reader.name] for name in node.outputs for reader in graph.readers(name)]
        follows = constants.issuperset(node.outputs)
        places[node.name] = min(readers, default=place) if follows else place
    steps: list[list[Node]] = [[] for _ in graph.order]
    for node in graph.order:
        steps[places[node.name]].append(node)
    return [step for step in steps if step]


def _scalable(drawing: Drawing) -> str:
    """Wrap a drawing in an SVG element that shrinks it to the room that it has."""
    width, height = round(drawing.width), round(drawing.height)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg class="drawing" style="--width:{width}px" {size}>{to_svg(drawing)}</svg>'
