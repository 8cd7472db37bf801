"""A quantizer's staircase, and the error that it makes on some data."""

from dataclasses import dataclass

import numpy as np
from matplotlib.patches import Patch, Polygon

from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.support.frozen import Array

_LOWEST_BAR = 0.04  # of the histogram's highest, so that a lone outlier shows
_STAIRS = {"color": style.RANGE, "linewidth": 1.6}


@dataclass(frozen=True)
class Staircase:
    """What each `x` comes back as, and the root mean square of each kind of error on the data."""

    x: Array
    y: Array
    representable: marks.Span
    histogram: tuple[Array, Array]  # counts and edges
    rounding_error: float
    clipping_error: float


def quantizer_figure(reach: float) -> LiveFigure:
    """Make the axes for values from -reach to reach: staircase, error by value, error in all."""
    figure, span = LiveFigure(8.0, 3.5), (-reach, reach)
    stairs = figure.axes_at(0.95, 0.5, 2.9, 2.6)
    stairs.set(xlim=span, xlabel="real value", ylabel="what it comes back as")
    stairs.plot(span, span, color=style.RULE, linewidth=1)
    errors = figure.axes_at(4.95, 1.75, 2.85, 1.35)
    errors.set(xlim=span, xlabel="real value", ylabel="error")
    errors.axhline(0, color=style.RULE, linewidth=1)
    totals = figure.axes_at(4.95, 0.5, 2.85, 0.65)
    totals.set(ylim=(-0.5, 1.5), xlabel="root mean square error on the data")
    totals.set_yticks([1, 0], ["rounding", "clipping"])
    totals.locator_params("x", nbins=4)
    for axis in (stairs.xaxis, stairs.yaxis, errors.xaxis, errors.yaxis, totals.xaxis):
        axis.set_major_formatter(marks.tick_label)
    figure.add_legend(
        {
            "quantized": marks.sample_line(**_STAIRS),
            "ends of the range, where it clamps": marks.sample_line(**style.BOUND_LINE),
            "how the data is spread": Patch(facecolor=style.DATA_FILL, edgecolor=style.DATA),
        }
    )
    return figure


def draw_staircase(figure: LiveFigure, staircase: Staircase) -> None:
    """Draw the staircase over the data's histogram, and the errors."""
    stairs, errors, totals = figure.axes
    x, y, (low, high) = staircase.x, staircase.y, staircase.representable
    reach, highest = stairs.get_xlim()[1], float(np.abs(y).max())
    top = reach if highest <= reach else marks.roomy_limit(highest, reach)
    bottom = -top
    stairs.set_ylim(bottom, top)
    # All of the rounding error shows. That from clipping grows without end, and leaves the axes.
    rounded = np.abs(y - x)[(low <= x) & (x <= high)]
    largest = marks.roomy_limit(float(rounded.max(initial=0)), reach / 4)
    errors.set_ylim(-largest, largest)

    counts, edges = staircase.histogram
    heights = np.concatenate([[0], np.repeat(counts, 2), [0]]) / counts.max()
    heights = np.where(heights > 0, np.maximum(heights, _LOWEST_BAR), 0)
    outline = np.column_stack([np.repeat(edges, 2), bottom + 0.3 * (top - bottom) * heights])
    stairs.add_artist(Polygon(outline, gid="data", facecolor=style.DATA_FILL, edgecolor=style.DATA))

    marks.line(stairs, "staircase", x, y, **_STAIRS)
    marks.line(errors, "error", x, y - x, color=style.RANGE, linewidth=1)
    for axes in (stairs, errors):
        ends = [low, low, np.nan, high, high]
        marks.line(
            axes, "bounds", ends, [*axes.get_ylim(), 0, *axes.get_ylim()], **style.BOUND_LINE
        )
    if low < -reach:
        marks.label(stairs, -reach, 0.88 * top, f"← from {low:.4g}", style.CLAMP)
    if high > reach:
        marks.label(stairs, reach, -0.3 * top, f"to {high:.4g} →", style.CLAMP)

    marks.error_bars(totals, staircase.rounding_error, staircase.clipping_error, reach / 8)
