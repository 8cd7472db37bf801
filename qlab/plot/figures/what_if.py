"""A range over a tensor's histogram, and the two errors that it trades."""

from dataclasses import dataclass

from matplotlib.patches import Patch

from qlab.plot.kit import marks, style
from qlab.plot.kit.histograms import draw_histogram, histogram_legend
from qlab.plot.kit.live import LiveFigure
from qlab.support.frozen import Array


@dataclass(frozen=True)
class RangeChoice:
    """A range that is tried on a tensor, with the root mean square errors that it makes."""

    histogram: tuple[Array, Array]  # counts and edges
    limits: marks.Span  # of the picture, unless the range goes beyond them
    representable: marks.Span
    activation: marks.Span
    rounding_error: float
    clipping_error: float


def what_if_figure() -> LiveFigure:
    """Make the axes: the histogram over the range's bar, and the errors beside it."""
    figure = LiveFigure(8.0, 2.7)
    values = marks.number_line(figure.axes_at(0.3, 0.5, 4.8, 1.8), "real value")
    values.set_ylim(-0.5, 4.4)
    totals = figure.axes_at(6.0, 0.5, 1.7, 1.0)
    totals.set(ylim=(-0.5, 1.5), xlabel="root mean square error")
    totals.set_yticks([1, 0], ["rounding", "clipping"])
    totals.locator_params("x", nbins=2)
    totals.xaxis.set_major_formatter(marks.tick_label)
    figure.add_legend({"range": Patch(**style.RANGE_BAR), **histogram_legend()})
    return figure


def draw_range_choice(figure: LiveFigure, choice: RangeChoice) -> None:
    """Draw a range with its histogram, and the errors."""
    values, totals = figure.axes
    (low, high), (floor, ceiling) = choice.representable, choice.activation
    left, right = choice.limits  # they lie on either side of 0
    half_step = (right - left) / 400  # by which rounding the zero point may move a slider's end
    values.set_xlim(
        left if low > left - half_step else -marks.roomy_limit(-low, -left),
        right if high < right + half_step else marks.roomy_limit(high, right),
    )
    kept = (max(low, floor), min(high, ceiling))
    draw_histogram(
        values,
        choice.histogram,
        kept,
        choice.activation,
        base=0.4,
        height=3.9,
        bars=190,
        lowest_bar=0.025,
    )
    marks.range_bar(values, choice.representable, kept)
    ends = [kept[0], kept[0], float("nan"), kept[1], kept[1]]
    marks.line(values, "bounds", ends, [-0.4, 4.3, 0, -0.4, 4.3], zorder=3, **style.BOUND_LINE)

    marks.error_bars(totals, choice.rounding_error, choice.clipping_error, (right - left) / 1024)
