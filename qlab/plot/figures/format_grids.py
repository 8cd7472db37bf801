"""Number formats one above the other: a block of each, and the errors around one value."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from qlab.analysis.formats.block import Block
from qlab.plot.figures.block import BLOCK_LIMITS, block_legend, draw_block, draw_spread
from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.support.frozen import Array

_LANE = 1.05  # inches
_BEFORE: dict[str, Any] = {"facecolor": style.FAINT, "linewidth": 0, "zorder": 3}
_NOW: dict[str, Any] = {"facecolor": style.RANGE, "linewidth": 0, "zorder": 2}
_IN_BLOCK: dict[str, Any] = {"facecolor": style.CHANGE, "linewidth": 0, "zorder": 1}


@dataclass(frozen=True, eq=False)
class Lane:
    """A format's block, and the errors in some `columns` of a row, of which some are `in_block`."""

    title: str
    block: Block
    columns: Array
    in_block: Array
    errors: Array
    errors_without_outlier: Array


def grids_figure(lanes: int) -> LiveFigure:
    """Make a pair of axes for each format: real values on the left, and columns on the right."""
    figure = LiveFigure(9.0, lanes * _LANE + 1.1)
    for lane in reversed(range(lanes)):
        bottom = 0.55 + lane * _LANE
        grid = marks.number_line(figure.axes_at(0.2, bottom, 5.3, _LANE - 0.04), "")
        errors = figure.axes_at(6.25, bottom, 2.6, _LANE - 0.25)
        grid.set_ylim(BLOCK_LIMITS)
        grid.spines["bottom"].set_visible(lane == 0)
        errors.locator_params("x", integer=True, nbins=4, min_n_ticks=1)
        errors.locator_params("y", nbins=2)
        errors.xaxis.set_major_formatter("{x:.0f}")
        for axis in (grid.xaxis, errors.yaxis):
            axis.set_major_formatter(marks.tick_label)
        for axes in (grid, errors):
            axes.tick_params(bottom=lane == 0, labelbottom=lane == 0)
    grid.locator_params("x", nbins=6)
    grid.set_xlabel("real value")
    errors.set_xlabel("size of the error, by column")
    figure.add_legend(block_legend())
    figure.add_legend(
        {
            "error": Patch(**_BEFORE),
            "the part that the outlier adds": Patch(**_NOW),
            "columns in the block": Patch(**_IN_BLOCK),
        },
        below_top=0.22,
    )
    return figure


def draw_grids(
    figure: LiveFigure,
    lanes: Sequence[Lane],
    histogram: tuple[Array, Array],
    reach: float,
    column: int,
) -> None:
    """Draw each lane from -reach to reach, over the histogram, and mark the chosen `column`."""
    # All lanes share an axis of errors. That of the outlier itself may leave it.
    others = lanes[0].columns != column
    largest = max(
        float(np.abs(errors[others]).max(initial=0))
        for lane in lanes
        for errors in (lane.errors, lane.errors_without_outlier)
    )
    top = marks.roomy_limit(largest, 2.0**-150) if largest else 1.0
    for lane, grid, errors in zip(lanes, figure.axes[::2], figure.axes[1::2], strict=True):
        grid.set_xlim(-reach, reach)
        draw_spread(grid, histogram)
        draw_block(grid, lane.block, lane.title)
        errors.set(xlim=(lane.columns[0] - 0.5, lane.columns[-1] + 0.5), ylim=(0, top))
        _draw_errors(errors, lane, column)


def _draw_errors(axes: Axes, lane: Lane, column: int) -> None:
    top, inside = axes.get_ylim()[1], lane.columns[lane.in_block]
    axes.add_artist(Rectangle((inside[0] - 0.5, 0), len(inside), top, gid="block", **_IN_BLOCK))
    edges = np.append(lane.columns, lane.columns[-1] + 1) - 0.5
    now = np.abs(lane.errors)
    before = np.minimum(now, np.abs(lane.errors_without_outlier))
    for name, heights, look in (("errors", now, _NOW), ("errors before", before, _BEFORE)):
        marks.columns(axes, name, edges, heights, **look)
    look = {"marker": "v", "markersize": 5, "color": style.INK, "clip_on": False, "zorder": 4}
    marks.line(axes, "chosen", [column], [1.06 * top], **look)
