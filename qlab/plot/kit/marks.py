"""The marks that pictures share, so that a range or a clamp looks the same in all of them."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon, Rectangle
from numpy.typing import ArrayLike

from qlab.plot.kit import style

Span = tuple[float, float]

_BAR_HEIGHT = 0.6


def range_legend() -> dict[str, Artist]:
    """Give the legend of a range bar with its clamp."""
    bounds = Line2D([], [], color=style.CLAMP, marker="|", markersize=11, markeredgewidth=2.2)
    return {
        "range that the type can represent": Patch(**style.RANGE_BAR),
        "clamp bounds": bounds,
        "codes that the clamp wastes": Patch(**style.WASTED_BAR),
    }


def short_number(value: float) -> str:
    """Write three digits, or up to six whole ones in place of an exponent.

    >>> short_number(0.012345), short_number(-3399.2), short_number(2e7)
    ('0.0123', '-3,399', '2e+07')
    """
    return f"{value:,.0f}" if 999.5 <= abs(value) < 999_999.5 else f"{value + 0:.3g}"


def tick_label(value: float, _place: float) -> str:
    """Format an axis's numbers one by one, with no common factor that would lie on its title."""
    return short_number(value).replace("-", "\N{MINUS SIGN}")


def sample_line(**look: Any) -> Line2D:
    """Give a line for a legend."""
    return Line2D([], [], **look)


def line(axes: Axes, name: str, x: ArrayLike, y: ArrayLike, **look: Any) -> None:
    """Draw a line. `Axes.plot` takes three times as long to work out what is meant."""
    axes.add_artist(Line2D(x, y, gid=name, **look))


def bar(axes: Axes, name: str, span: Span, y: float = 0, **look: Any) -> None:
    """Draw a horizontal bar."""
    corner = (span[0], y - _BAR_HEIGHT / 2)
    axes.add_artist(Rectangle(corner, span[1] - span[0], _BAR_HEIGHT, gid=name, **look))


def columns(
    axes: Axes, name: str, edges: ArrayLike, heights: ArrayLike, base: float = 0, **look: Any
) -> None:
    """Draw upright bars between edges, all as one shape."""
    y = base + np.concatenate([[0], np.repeat(heights, 2), [0]])
    axes.add_artist(Polygon(np.column_stack([np.repeat(edges, 2), y]), gid=name, **look))


def label(axes: Axes, x: float, y: float, text: str, color: str = style.INK) -> None:
    """Write centred on a point, but move inward at the axes' edges."""
    left, right = axes.get_xlim()
    half = (right - left) / axes.bbox.width * style.LETTER_WIDTH * len(text) / 2
    axes.text(
        min(max(x, left + half), right - half),
        y,
        text,
        color=color,
        fontsize=style.FONT_SIZE,
        horizontalalignment="center",
        verticalalignment="baseline",
        parse_math=False,
    )


def left_label(axes: Axes, x: float, y: float, text: str, color: str = style.INK) -> None:
    """Write from a point to the right."""
    axes.text(x, y, text, color=color, fontsize=style.FONT_SIZE, parse_math=False)


def range_bar(axes: Axes, whole: Span, used: Span, y: float = 0) -> None:
    """Draw a representable range at a height, hatched where its codes cannot appear."""
    if used != whole:
        bar(axes, "wasted", whole, y, **style.WASTED_BAR)
    bar(axes, "used", used, y, **{**style.RANGE_BAR, "linewidth": 0})
    bar(axes, "range", whole, y, **{**style.RANGE_BAR, "facecolor": "none"})


def clamp_bounds(axes: Axes, bounds: Span, y: float = 0, size: float = 30) -> None:
    """Draw bounds at a height, `size` points tall. Where they leave the axes, an arrow shows."""
    left, right = axes.get_xlim()
    low, high = (min(max(bound, left), right) for bound in bounds)
    look = {"color": style.CLAMP, "zorder": 4, "clip_on": False}
    line(axes, "between bounds", [low, high], [y, y], linewidth=1.1, **look)
    inside = [bound for bound in bounds if left <= bound <= right]
    marks = {"marker": "|", "markersize": size, "markeredgewidth": 2.2, "linestyle": "none"}
    line(axes, "bounds", inside, [y] * len(inside), **marks, **look)
    if bounds[0] < left < high:
        line(axes, "open end", [left], [y], marker="<", markersize=5, **look)
    if low < right < bounds[1]:
        line(axes, "open end", [right], [y], marker=">", markersize=5, **look)


def number_line(axes: Axes, title: str) -> Axes:
    """Make axes into a bare horizontal axis for a range bar and its labels."""
    axes.set(ylim=(-1.1, 1.1), yticks=[], xlabel=title)
    axes.spines["left"].set_visible(False)
    return axes


def roomy_limit(largest: float, least: float) -> float:
    """Give an axis limit above `largest`: `least`, doubled as often as it takes.

    So the axis mostly stays still while a slider moves a mark, and its picture can be reused.
    """
    return least * 2.0 ** max(0, math.ceil(math.log2(max(1.05 * largest, least) / least)))


def error_bars(axes: Axes, rounding: float, clipping: float, least_limit: float) -> None:
    """Draw the two kinds of error at y = 1 and y = 0, with their numbers. The axis grows to fit."""
    room = 1 - 10 * style.LETTER_WIDTH / axes.bbox.width
    axes.set_xlim(0, roomy_limit(max(rounding, clipping) / room, least_limit))
    bar(axes, "rounding", (0, rounding), 1, **style.RANGE_BAR)
    bar(axes, "clipping", (0, clipping), 0, facecolor=style.CLAMP)
    per_letter = axes.get_xlim()[1] / axes.bbox.width * style.LETTER_WIDTH
    for row, error in enumerate((clipping, rounding)):
        text = short_number(error)
        label(axes, error + per_letter * (len(text) / 2 + 1), row - 0.13, text)
