"""Each channel's and each token's range, against the one clamp that they all share."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from qlab.analysis.profile.outliers import Outliers
from qlab.analysis.profile.result import TensorProfile
from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure
from qlab.plot.kit.live import LiveFigure
from qlab.plot.kit.marks import label, line, roomy_limit, sample_line
from qlab.support.errors import Error, check_type
from qlab.support.frozen import Array
from qlab.support.text import counted, shorten

_MOST_LABELS = 3
_ROOM_FOR_A_NUMBER = 40  # in pixels. A name at the edge moves inward, toward its neighbour.
_LEAST_ERROR = 0.01  # in percent. A logarithmic axis cannot reach 0.


def outliers(found: Outliers | TensorProfile) -> Figure:
    """Plot the range of each channel and of each token against the tensor's clamp.

    `found` is one of a profile's `outliers`, or any of its tensors: `profile[name]`.
    """
    if isinstance(found, TensorProfile):
        if (spread := found.spread()) is None:
            raise Error(f"{found.tensor.name!r} has no channels of finite floats or plain codes.")
        found = spread
    check_type("first argument", found, Outliers, "qlab.profile(graph, data)[name]")
    codes = counted(found.typical_codes, "code")
    title = f"{shorten(found.tensor, 48)}: the median channel spans {codes}"
    figure = Figure(9.0, 3.3, f"{title} of {found.codes:,}")
    figure.add_heading(_legend())
    low, high = found.clamp
    limits = low - 0.05 * (high - low or 1), high + 0.13 * (high - low or 1)
    panels = [(0.9, 7.9, "channel", found.channel_ranges, found.channels)]
    if found.token_ranges is not None:
        panels = [(0.9, 5.5, *panels[0][2:]), (6.7, 2.1, "token", found.token_ranges, found.tokens)]
    for left, width, name, ranges, marked in panels:
        axes = _bar_axes(figure, (left, 0.5, width, 2.0), name)
        _draw_bars(axes, ranges, marked, limits, found.clamp)
        _name_bars(axes, name, marked, high)
        axes.tick_params(labelleft=name == "channel")  # both panels have the same limits
    figure.axes[0].set_ylabel("real value")
    return figure


def _legend() -> dict[str, Artist]:
    return {
        "from the lowest value to the highest": Patch(**style.DATA_BAR),
        "an outlier": Patch(facecolor=style.INK, linewidth=0),
        "the tensor's clamp": sample_line(**style.BOUND_LINE),
    }


def _bar_axes(figure: Figure, place: tuple[float, float, float, float], name: str) -> Axes:
    axes = figure.axes_at(*place)
    axes.set_xlabel(name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return axes


def _draw_bars(
    axes: Axes,
    ranges: Array,
    marked: Sequence[int],
    limits: tuple[float, float],
    clamp: Collection[float] = (),
) -> None:
    """Draw a bar for each range. Those that are `marked` stand out."""
    count = len(ranges)
    axes.set(xlim=(-0.5 - count / 50, count - 0.5 + count / 50), ylim=limits)
    pixel = (limits[1] - limits[0]) / axes.bbox.height
    # One line for all bars, with a gap after each. None is thinner or shorter than a pixel.
    width = max(0.7 * axes.bbox.width / count, 1) * 72 / style.DPI
    ends = np.column_stack([ranges + np.array([-0.5, 0.5]) * pixel, [np.nan] * count])
    for name, chosen, color in (("bars", range(count), style.DATA), ("wide", marked, style.INK)):
        x, y = np.repeat(chosen, 3), ends[list(chosen)].ravel()
        line(axes, name, x, y, color=color, linewidth=min(width, 9), solid_capstyle="butt")
    # An outlier may be narrow, and just far from 0. A thin line leads there.
    stems = [
        (ranges[index].clip(max=0).min(), ranges[index].clip(0).max(), np.nan) for index in marked
    ]
    line(axes, "stems", np.repeat(marked, 3), np.ravel(stems), color=style.INK, linewidth=0.8)
    for bound in clamp:
        line(axes, "clamp", axes.get_xlim(), [bound, bound], **style.BOUND_LINE)


def _name_bars(axes: Axes, noun: str, marked: Sequence[int], height: float) -> None:
    """Number some marked bars. The first has its noun, since a bare number passes for a value."""
    pixels_per_bar = axes.bbox.width / np.ptp(axes.get_xlim())
    above = height + 4 * np.ptp(axes.get_ylim()) / axes.bbox.height
    named: dict[int, float] = {}
    for index in marked[:_MOST_LABELS]:
        text = f"{index:,}" if named else f"{noun} {index:,}"
        if all(abs(index - other) * pixels_per_bar > room for other, room in named.items()):
            label(axes, index, above, text)
            named[index] = style.LETTER_WIDTH * len(text) / 2 + _ROOM_FOR_A_NUMBER


def smoothing_figure() -> LiveFigure:
    """Make the axes: the input and the weights, before and after, and the error against alpha."""
    figure = LiveFigure(9.0, 5.7)
    for left, title in ((0.85, "as it is"), (5.2, "smoothed")):
        inputs = _bar_axes(figure, (left, 3.55, 3.6, 1.5), "")
        inputs.set_title(title, fontsize=style.FONT_SIZE, fontweight="bold", color=style.INK)
        weights = _bar_axes(figure, (left, 2.15, 3.6, 1.05), "channel of the input")
        if len(figure.axes) == 2:
            inputs.set_ylabel("input")
            weights.set_ylabel("weights")
    errors = figure.axes_at(0.85, 0.5, 7.95, 1.05)
    errors.set(xlabel="alpha", ylabel="error in %", xlim=(-0.02, 1.02), yscale="log")
    errors.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    errors.yaxis.set_major_formatter("{x:g}")
    errors.yaxis.set_minor_locator(NullLocator())
    figure.add_legend(_legend() | {"error as it is": sample_line(**style.SECOND_LINE)})
    return figure


def draw_smoothing(
    figure: LiveFigure,
    inputs: tuple[Outliers, Outliers],
    weights: tuple[Array, Array],
    curve: Array,
    point: tuple[float, float],
    plain_error: float,
) -> None:
    """Draw the ranges before and after, and the `curve` of (alpha, error) with one `point`."""
    *panels, errors = figure.axes
    marked = inputs[0].channels
    for top, bottom, x, w in zip(panels[::2], panels[1::2], inputs, weights, strict=True):
        _draw_bars(top, x.channel_ranges, marked, _limits(1.2 * x.channel_ranges), x.clamp)
        _name_bars(top, "channel", marked, x.clamp[1])
        _draw_bars(bottom, w, marked, _limits(w))
    heights = np.maximum([plain_error, *curve[:, 1]], _LEAST_ERROR)
    errors.set_ylim(heights.min() / 2.3, heights.max() * 2.3)  # always room for two ticks
    line(errors, "as it is", [0, 1], [plain_error] * 2, **style.SECOND_LINE)
    line(errors, "curve", *curve.T, color=style.RANGE, linewidth=2)
    line(errors, "point", *np.transpose([point]), color=style.RANGE, marker="o", clip_on=False)


def _limits(ranges: Array) -> tuple[float, float]:
    """Give an axis's ends. They move in steps of 1.4, so that few backgrounds are needed."""
    limit = roomy_limit(float(np.square(ranges).max()) or 1, 2.0**-40) ** 0.5
    return -limit, limit
