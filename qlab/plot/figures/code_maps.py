"""Plots of what each input code becomes."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.support.frozen import Array

_INT8_TICKS, _UINT8_TICKS = (-128, -64, 0, 64, 127), (0, 64, 128, 192, 255)
_DOT = {"color": style.INK, "marker": "o", "markersize": 7, "zorder": 5}


def _with_code_axis(axes: Axes, ticks: Sequence[int], title: str) -> Axes:
    axes.set(xlim=(ticks[0] - 6, ticks[-1] + 6), xticks=ticks, xlabel=title)
    axes.grid(color=style.RULE)
    return axes


def _add_two_line_legend(figure: LiveFigure, first: str, second: str) -> None:
    lines = (marks.sample_line(**look) for look in (style.DATA_LINE, style.SECOND_LINE))
    figure.add_legend(dict(zip((first, second), lines, strict=True)))


def dequantize_figure() -> LiveFigure:
    """Make the axes for the real value of each int8 code."""
    figure = LiveFigure(8.0, 3.0)
    _with_code_axis(figure.axes_at(0.75, 0.5, 7.0, 2.1), _INT8_TICKS, "code").set(
        ylabel="real value"
    )
    _add_two_line_legend(
        figure, "the dequantize kernel", "the same formula, subtracting in int8 (if ticked)"
    )
    return figure


def draw_dequantize(
    figure: LiveFigure, codes: Array, reals: Array, wrapped: Array | None, chosen: int
) -> None:
    """Draw the real values, those of a subtraction that wraps around, and one chosen position."""
    (axes,) = figure.axes
    limit = marks.roomy_limit(float(abs(reals).max()), least=1)
    axes.set_ylim(-limit, limit)
    marks.line(axes, "kernel", codes, reals, **style.DATA_LINE)
    if wrapped is not None:
        marks.line(axes, "wrapped", codes, wrapped, **style.SECOND_LINE)
    marks.line(axes, "chosen", [codes[chosen]], [reals[chosen]], **_DOT)


def minmax_figure() -> LiveFigure:
    """Make the axes for a [min, max] range, and for the map from input codes to output codes."""
    figure = LiveFigure(8.0, 3.3)
    code_map = _with_code_axis(figure.axes_at(0.7, 0.5, 2.9, 2.4), _UINT8_TICKS, "input code")
    code_map.set(ylim=code_map.get_xlim(), yticks=_UINT8_TICKS, ylabel="output code")
    marks.number_line(figure.axes_at(4.0, 1.3, 3.8, 1.0), "real value")
    _add_two_line_legend(figure, "with min and max", "with a scale and a zero point")
    return figure


def draw_minmax(
    figure: LiveFigure,
    span: marks.Span,
    bounds: marks.Span,
    outputs: Array,
    zero_point_outputs: Array | None,
) -> None:
    """Draw what a clamp to `bounds` makes of the 256 codes that cover `span`."""
    code_map, reals = figure.axes
    marks.line(code_map, "min/max", range(256), outputs, **style.DATA_LINE)
    if zero_point_outputs is not None:
        marks.line(code_map, "zero point", range(256), zero_point_outputs, **style.SECOND_LINE)
        # A gap of one code is less than a pixel.
        (differing,) = (outputs != zero_point_outputs).nonzero()
        if differing.size:
            strip = {"color": style.INK, "marker": "|", "linestyle": "none"}
            marks.line(code_map, "parting", differing, [8] * differing.size, **strip)
            marks.label(code_map, differing.mean(), 20, "they differ here")
    low, high = span
    limit = marks.roomy_limit(max(abs(low), abs(high)), least=13)
    reals.set_xlim(-limit, limit)
    first, last = (low + (high - low) * (int(code) / 255) for code in outputs[[0, -1]])
    marks.range_bar(reals, span, (first, high if outputs[-1] == 255 else last))
    marks.clamp_bounds(reals, bounds)
    marks.label(reals, (low + high) / 2, 0.6, "codes 0 to 255", style.RANGE)
    passing = f"codes {outputs[0]} to {outputs[-1]} pass"
    marks.label(reals, 3, -0.85, passing, style.CLAMP)


def two_orders_figure(channels: int) -> LiveFigure:
    """Make one axes per channel, for a ReLU before and after a scale."""
    figure, pitch = LiveFigure(8.0, 3.0), 7.4 / channels
    for channel in range(channels):
        axes = figure.axes_at(0.7 + channel * pitch, 0.5, pitch - 0.3, 2.1)
        _with_code_axis(axes, _INT8_TICKS[::2], f"code in channel {channel}")
        axes.tick_params(labelleft=channel == 0)
    figure.axes[0].set_ylabel("real output")
    _add_two_line_legend(figure, "scale, then ReLU", "ReLU, then scale")
    return figure


def draw_two_orders(figure: LiveFigure, codes: Array, original: Array, moved: Array) -> None:
    """Draw both orders. They have one column per channel."""
    limit = marks.roomy_limit(float(max(abs(original).max(), abs(moved).max())), least=16)
    for axes, first, second in zip(figure.axes, original.T, moved.T, strict=True):
        axes.set_ylim(-limit, limit)
        marks.line(axes, "original", codes, first, **style.DATA_LINE)
        marks.line(axes, "moved", codes, second, **style.SECOND_LINE)
        if (first != second).any():
            marks.label(axes, 0, 0.8 * limit, "the orders differ", style.CLAMP)
