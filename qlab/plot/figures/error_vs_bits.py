"""Each number format's error against its true bits per value, above one block of one of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle
from matplotlib.ticker import LogLocator

from qlab.analysis.formats.block import Block
from qlab.plot.figures.block import BLOCK_LIMITS, block_legend, draw_block, draw_spread
from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.quant import FloatGrid, Grid, IntegerGrid, TableGrid
from qlab.support.frozen import Array
from qlab.support.text import shorten

_INCHES_PER_FORMAT = 0.16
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
    points = figure.axes_at(0.85, _LANE_TOP + 0.55, 4.35, height)
    points.set(xscale="log", yscale="log", ylabel="error, relative to the values")
    points.set_xlabel("true bits per value, with scales and padding")
    points.set_xticks([1, 2, 3, 4, 5, 6, 8, 12, *2 ** np.arange(4, 13)])
    points.xaxis.set_major_formatter("{x:g}")
    points.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    points.minorticks_off()
    figure.axes_at(5.2, _LANE_TOP + 0.55, 3.75, height).set_axis_off()
    lane = marks.number_line(figure.axes_at(0.2, 0.5, 8.6, 1.1), "real value")
    lane.set_ylim(BLOCK_LIMITS)
    lane.xaxis.set_major_formatter("{x:.3g}")
    kinds = {title: marks.sample_line(**look) for title, look in _KINDS.values()}
    figure.add_legend({**kinds, "the least error for so many bits": marks.sample_line(**_FRONT)})
    figure.add_legend(block_legend(), below_top=figure.get_figheight() - _LANE_TOP)
    return figure


def draw_points(
    figure: LiveFigure, points: Sequence[Point], front: Sequence[Point], chosen: str
) -> None:
    """Draw the points, each with a line to its name, and a staircase through those of the `front`.

    A point with no error lies on the bottom edge.
    """
    axes, names, _ = figure.axes
    points = sorted(points, key=lambda point: -point.error)
    bits, errors = np.transpose([(point.bits, point.error) for point in points])
    above_zero = errors[errors > 0] if errors.any() else np.array([0.01])
    bottom = min(above_zero.min() / 1.5, above_zero.max() / 10)
    top, right = 1.5 * above_zero.max(), 1.15 * bits.max()
    axes.set(xlim=(bits.min() / 1.15, right), ylim=(bottom, top))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if top < 1000 * bottom else (1,)))
    names.set(xlim=(0, 1), ylim=(len(points) - 0.5, -0.5))
    heights = np.maximum(errors, bottom)

    x = [*(point.bits for point in front), right]
    y = [max(point.error, bottom) for point in (*front, front[-1])]
    marks.line(axes, "front", x, y, drawstyle="steps-post", **_FRONT)
    rows = len(points) * np.log(top / heights) / np.log(top / bottom) - 0.5
    for row, (point, height) in enumerate(zip(points, heights, strict=True)):
        is_chosen = point.name == chosen
        look = {"color": style.INK if is_chosen else style.RULE, "zorder": 1 + is_chosen}
        marks.line(axes, "leader", [point.bits, right], [height, height], linewidth=0.7, **look)
        marks.line(names, "leader", [0, 0.13], [rows[row], row], linewidth=0.7, **look)
        dot = next(look for kind, (_, look) in _KINDS.items() if isinstance(point.grid, kind))
        marks.line(axes, point.name, [point.bits], [height], clip_on=False, **dot)
        if is_chosen:
            ring = {"marker": "o", "markersize": 13, "color": style.INK, "fillstyle": "none"}
            marks.line(axes, "chosen", [point.bits], [height], clip_on=False, zorder=5, **ring)
            half = 0.5 * _INCHES_PER_FORMAT * style.DPI * len(points) / names.bbox.height
            names.add_artist(Rectangle((0.13, row - half), 1, 2 * half, facecolor=style.CHANGE))
        baseline = row + 4 * len(points) / names.bbox.height
        marks.left_label(names, 0.14, baseline, shorten(point.name, 21), dot["color"])
        for left, text in zip((0.56, 0.8), point.words, strict=True):
            marks.left_label(names, left, baseline, text)


def draw_worst_block(
    figure: LiveFigure, title: str, block: Block, histogram: tuple[Array, Array], reach: float
) -> None:
    """Draw a block beneath the points, from -reach to reach, over the tensor's histogram."""
    lane = figure.axes[2]
    lane.set_xlim(-reach, reach)
    draw_spread(lane, histogram)
    draw_block(lane, block, title)
