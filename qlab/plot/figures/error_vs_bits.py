"""Each number format's error against its true bits per value, above one block of one of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.path import Path
from matplotlib.ticker import LogLocator
from matplotlib.transforms import Bbox

from qlab.analysis.formats.block import Block
from qlab.plot.figures.block import BLOCK_LIMITS, block_legend, draw_block, draw_spread
from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure, label_width
from qlab.quant import FloatGrid, Grid, IntegerGrid, TableGrid
from qlab.support.frozen import Array
from qlab.support.text import shorten

_INCHES_PER_FORMAT = 0.16
_DOT_RADIUS, _RING_RADIUS, _GAP, _HALF_LINE = 4, 9, 5, 6  # in pixels, as are the next
_LIFTS = (0, -8, 8)  # of a name above its point, in the order in which they are tried
_LANE_TOP = 1.95  # inches from the bottom
_DOT: dict[str, Any] = {"linestyle": "none", "markersize": 6, "zorder": 4}
_KINDS: dict[type, tuple[str, dict[str, Any]]] = {
    IntegerGrid: ("integers", {**_DOT, "marker": "s", "color": style.RANGE, "markersize": 5}),
    FloatGrid: ("small floats", {**_DOT, "marker": "o", "color": style.DATA}),
    TableGrid: ("a table", {**_DOT, "marker": "^", "color": style.INK}),
}
_FRONT: dict[str, Any] = {"color": style.FAINT, "linewidth": 1, "linestyle": (0, (4, 3))}


@dataclass(frozen=True)
class Point:
    """A format's true bits per value, its error as a share of the values, and those in words."""

    name: str
    grid: Grid
    bits: float
    error: float
    words: tuple[str, str]


def bits_figure(formats: int) -> LiveFigure:
    """Make the axes for the points, for the list beside them, and for one block beneath."""
    height = max(2.4, _INCHES_PER_FORMAT * formats)
    figure = LiveFigure(9.0, _LANE_TOP + height + 0.95)
    points = figure.axes_at(0.85, _LANE_TOP + 0.55, 4.7, height)
    points.set(xscale="log", yscale="log", ylabel="error, relative to the values")
    points.set_xlabel("true bits per value, with scales and padding")
    points.set_xticks([1, 2, 3, 4, 5, 6, 8, 12, *2 ** np.arange(4, 13)])
    points.xaxis.set_major_formatter("{x:g}")
    points.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    points.minorticks_off()
    figure.axes_at(5.65, _LANE_TOP + 0.55, 3.3, height).set_axis_off()
    lane = marks.number_line(figure.axes_at(0.2, 0.5, 8.6, 1.1), "real value")
    lane.set_ylim(BLOCK_LIMITS)
    lane.xaxis.set_major_formatter(marks.tick_label)
    kinds = {title: marks.sample_line(**look) for title, look in _KINDS.values()}
    figure.add_legend({**kinds, "the least error for so many bits": marks.sample_line(**_FRONT)})
    figure.add_legend(block_legend(), below_top=figure.get_figheight() - _LANE_TOP)
    return figure


def draw_points(
    figure: LiveFigure, points: Sequence[Point], front: Sequence[Point], chosen: str
) -> None:
    """Draw the points, a list of them, and a staircase through those of the `front`.

    A point with no error lies on the bottom edge.
    """
    axes, names, _ = figure.axes
    points = sorted(points, key=lambda point: -point.error)
    bits, errors = np.transpose([(point.bits, point.error) for point in points])
    above_zero = errors[errors > 0] if errors.any() else np.array([0.01])
    bottom = min(above_zero.min() / 1.5, above_zero.max() / 10)
    top, right = 1.5 * above_zero.max(), 1.2 * bits.max()
    axes.set(xlim=(bits.min() / 1.3, right), ylim=(bottom, top))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if top < 1000 * bottom else (1,)))
    names.set(xlim=(0, 1), ylim=(len(points) - 0.5, -0.5))
    heights = np.maximum(errors, bottom)

    x = [*(point.bits for point in front), right]
    y = [max(point.error, bottom) for point in (*front, front[-1])]
    staircase = Path(np.column_stack([np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1]]))
    marks.line(axes, "front", *np.transpose(staircase.vertices), **_FRONT)
    for row, (point, height) in enumerate(zip(points, heights, strict=True)):
        dot = _look_of(point)
        marks.line(axes, point.name, [point.bits], [height], clip_on=False, **dot)
        if point.name == chosen:
            ring = {"marker": "o", "markersize": 13, "color": style.INK, "fillstyle": "none"}
            marks.line(axes, "chosen", [point.bits], [height], clip_on=False, zorder=5, **ring)
            half = 0.5 * _INCHES_PER_FORMAT * style.DPI * len(points) / names.bbox.height
            names.add_artist(Rectangle((0, row - half), 1, 2 * half, facecolor=style.CHANGE))
        baseline = row + 4 * len(points) / names.bbox.height
        marks.left_label(names, 0.02, baseline, shorten(point.name, 21), dot["color"])
        for left, text in zip((0.53, 0.78), point.words, strict=True):
            marks.left_label(names, left, baseline, text)
    _name_points(axes, points, np.column_stack([bits, heights]), staircase, chosen)


def _look_of(point: Point) -> dict[str, Any]:
    return next(look for kind, (_, look) in _KINDS.items() if isinstance(point.grid, kind))


def _name_points(
    axes: Axes, points: Sequence[Point], places: Array, staircase: Path, chosen: str
) -> None:
    """Write each name beside its point, where it covers no other name, point or line.

    The chosen point has the first pick. A name that finds no room, or that would seem to belong
    to another point, is only in the list.
    """
    pixels, line = axes.transData.transform(places), axes.transData.transform_path(staircase)
    radii = [_RING_RADIUS if point.name == chosen else _DOT_RADIUS for point in points]
    taken = [Bbox([at, at]).padded(radius) for at, radius in zip(pixels, radii, strict=True)]
    for index in sorted(range(len(points)), key=lambda index: points[index].name != chosen):
        text = shorten(points[index].name, 21)
        for lift, side in product(_LIFTS, (-1, 1)):
            x, y = near_end = pixels[index] + (side * (radii[index] + _GAP), lift)
            far = x + side * label_width(text)
            box = Bbox.from_extents(min(x, far), y - _HALF_LINE, max(x, far), y + _HALF_LINE)
            is_clear = np.linalg.norm(pixels - near_end, axis=1).argmin() == index
            is_inside = axes.bbox.count_contains(box.corners()) == 4
            covers = box.count_overlaps(taken) or line.intersects_bbox(box, filled=False)
            if is_inside and not covers and (is_clear or points[index].name == chosen):
                taken.append(box)
                left, baseline = axes.transData.inverted().transform((box.x0, box.y0 + 2))
                marks.left_label(axes, left, baseline, text, _look_of(points[index])["color"])
                break


def draw_worst_block(
    figure: LiveFigure, title: str, block: Block, histogram: tuple[Array, Array], reach: float
) -> None:
    """Draw a block beneath the points, from -reach to reach, over the tensor's histogram."""
    lane = figure.axes[2]
    lane.set_xlim(-reach, reach)
    draw_spread(lane, histogram)
    draw_block(lane, block, title)
