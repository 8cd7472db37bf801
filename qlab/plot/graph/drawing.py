"""Boxes, arrows and text as plain data, and their two forms: SVG and a matplotlib figure.

All sizes are in pixels, with y running down. The font is monospaced, so a text's width is known
without measuring it, and the SVG is the same on every machine.
"""

from dataclasses import dataclass, replace
from html import escape
from itertools import pairwise

from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Polygon

from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure

FONT_PIXELS = 11
LETTER = 0.64 * FONT_PIXELS
_FONTS = ["DejaVu Sans Mono", "Menlo", "Consolas"]

Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    """A rounded rectangle. `tip` shows when the pointer rests on it."""

    left: float
    top: float
    width: float
    height: float
    fill: str = style.PAPER
    outline: str = "none"
    thickness: float = 1.0
    radius: float = 4.0
    tip: str = ""


@dataclass(frozen=True)
class Text:
    """One line, centred on x, with its baseline at y."""

    x: float
    y: float
    words: str
    color: str = style.INK
    bold: bool = False


@dataclass(frozen=True)
class Drawing:
    """A picture. Each arrow is a path that ends pointing down, and lies behind the boxes.

    It has so many `panels` of equal width side by side.
    """

    width: float
    height: float
    arrows: tuple[tuple[Point, ...], ...]
    boxes: tuple[Box, ...]
    texts: tuple[Text, ...]
    panels: int = 1

    def panel(self, index: int) -> "Drawing":
        """Give one panel as a drawing of its own."""
        width = self.width / self.panels
        left = index * width
        arrows = (arrow for arrow in self.arrows if arrow[0][0] // width == index)
        return Drawing(
            width,
            self.height,
            tuple(tuple((x - left, y) for x, y in arrow) for arrow in arrows),
            tuple(replace(b, left=b.left - left) for b in self.boxes if b.left // width == index),
            tuple(replace(t, x=t.x - left) for t in self.texts if t.x // width == index),
        )


def _head(arrow: tuple[Point, ...]) -> list[Point]:
    x, y = arrow[-1]
    return [(x, y), (x - 3, y - 6), (x + 3, y - 6)]


def _corners(path: tuple[Point, ...]) -> list[Point]:
    """Leave out the points inside a straight vertical run."""
    turns = [b for (a, b), (_, c) in pairwise(pairwise(path)) if not a[0] == b[0] == c[0]]
    return [path[0], *turns, path[-1]]


def to_svg(drawing: Drawing, *, scales: bool = False) -> str:
    """Give the drawing as an SVG document. If it `scales`, it is as wide as what holds it."""

    def path(points: list[Point]) -> str:
        return "M" + "L".join(f"{x:.0f} {y:.0f}" for x, y in points)

    lines = "".join(path(_corners(arrow)) for arrow in drawing.arrows)
    heads = "".join(path(_head(arrow)) for arrow in drawing.arrows)
    size = f'width="{drawing.width:.0f}" height="{drawing.height:.0f}"'
    fit = f'{size} style="max-width:none"'
    if scales:
        fit = f'viewBox="0 0 {drawing.width:.0f} {drawing.height:.0f}" style="width:100%"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {fit} role="img" '
        f'font-family="{",".join(_FONTS)},monospace" font-size="{FONT_PIXELS}" '
        'text-anchor="middle">',
        f'<rect {size} fill="{style.PAPER}"/>',
        f'<path d="{lines}" fill="none" stroke="{style.FAINT}"/>',
        f'<path d="{heads}" fill="{style.FAINT}"/>',
        *(
            f'<rect x="{b.left:.0f}" y="{b.top:.0f}" width="{b.width:.0f}" height="{b.height:.0f}" '
            f'rx="{b.radius:g}" fill="{b.fill}" stroke="{b.outline}" '
            f'stroke-width="{b.thickness:g}"><title>{escape(b.tip)}</title></rect>'
            for b in drawing.boxes
        ),
        '<g pointer-events="none">',
        *(
            f'<text x="{t.x:.0f}" y="{t.y:.0f}" fill="{t.color}"'
            + (' font-weight="bold"' if t.bold else "")
            + f">{escape(t.words)}</text>"
            for t in drawing.texts
        ),
        "</g></svg>",
    ]
    return "\n".join(parts)


def to_figure(drawing: Drawing) -> Figure:
    """Give the drawing as a figure, for viewers that show no SVG."""
    figure = Figure(drawing.width / style.DPI, drawing.height / style.DPI)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, drawing.width), ylim=(drawing.height, 0))
    axes.set_axis_off()
    pixel = 72 / style.DPI  # in points
    for arrow in drawing.arrows:
        x, y = zip(*arrow, strict=True)
        axes.add_artist(Line2D(x, y, color=style.FAINT, linewidth=pixel, zorder=0))
        axes.add_artist(Polygon(_head(arrow), facecolor=style.FAINT))
    for box in drawing.boxes:
        shape = FancyBboxPatch(
            (box.left, box.top), box.width, box.height, f"round,pad=0,rounding_size={box.radius}"
        )
        shape.set(facecolor=box.fill, edgecolor=box.outline, linewidth=box.thickness * pixel)
        axes.add_artist(shape)
    for text in drawing.texts:
        axes.text(
            text.x,
            text.y,
            text.words,
            color=text.color,
            fontfamily=_FONTS[0],
            fontsize=FONT_PIXELS * pixel,
            fontweight="bold" if text.bold else "normal",
            horizontalalignment="center",
            parse_math=False,
        )
    return figure
