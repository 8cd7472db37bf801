"""A node's weights, channel by channel, against what their type can represent."""

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from qlab.analysis.info.channel_ranges import ChannelRanges
from qlab.plot.kit import style
from qlab.plot.kit.live import LiveFigure

_MOST_BARS = 100  # more would be thinner than their outlines


def weight_figure() -> LiveFigure:
    """Make the axes for one bar per output channel."""
    figure = LiveFigure(8.0, 2.4)
    axes = figure.axes_at(0.85, 0.5, 6.9, 1.5)
    axes.set(xlabel="output channel", ylabel="real value")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.add_legend(
        {
            "range that the weights' type can represent": Patch(**style.RANGE_BAR),
            "from the lowest weight to the highest": Patch(**style.DATA_BAR),
        }
    )
    return figure


def draw_weights(figure: LiveFigure, channels: ChannelRanges) -> None:
    """Draw each channel's representable range, and over it the range that its weights use."""
    (axes,), count = figure.axes, len(channels.used)
    widest = channels.used if channels.representable is None else channels.representable
    limit = 1.05 * float(np.abs(widest[np.isfinite(widest)]).max(initial=0)) or 1.0
    axes.set(xlim=(-0.6, count - 0.4), ylim=(-limit, limit))
    few = count <= _MOST_BARS
    layers = (
        ("range", channels.representable, 0.4, {**style.RANGE_BAR, "linewidth": 0.8 * few}),
        ("weights", channels.used, 0.2, style.DATA_BAR),
    )
    for name, spans, half_width, look in layers:
        if spans is not None:
            # One shape for all channels: a left and a right edge for each, and then a gap.
            reach = half_width if few else 0.5
            x = np.arange(count)[:, np.newaxis] + [-reach, reach, np.nan]
            axes.fill_between(x.ravel(), *np.repeat(spans, 3, axis=0).T, gid=name, **look)
