"""A model's quality against its file's size, beside the bits that each layer gets."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from qlab.plot.kit import style
from qlab.plot.kit.live import LiveFigure
from qlab.support.text import shorten

Point = tuple[int, float]  # a file's bytes, and its output's SQNR

_MOST_LAYERS_NAMED = 30
_INCHES_PER_LAYER = 0.17
_NARROW_BAR: dict[str, Any] = {"facecolor": style.RANGE, "linewidth": 0}


def budget_figure(points: Sequence[Point], layers: Mapping[str, int]) -> LiveFigure:
    """Make the axes, with the curve. `layers` has each one's bytes at 8 bits, top one first."""
    height = max(2.0, _INCHES_PER_LAYER * min(len(layers), _MOST_LAYERS_NAMED))
    figure = LiveFigure(9.0, height + 1.0)
    curve, bars = figure.axes_at(0.7, 0.5, 3.6, height), figure.axes_at(6.0, 0.5, 2.8, height)
    sizes, decibels = np.transpose(sorted(points))
    curve.plot(sizes / 1000, decibels, "o-", color=style.DATA, markersize=4)
    curve.set(xlabel="size of the file, in kB", ylabel="SQNR of the output, in dB")
    curve.margins(0.08, 0.15)
    curve.set(xlim=curve.get_xlim(), ylim=curve.get_ylim())  # so that no later mark moves them

    bars.set(xlim=(0, 1.05 * max(layers.values()) / 1000), ylim=(len(layers) - 0.5, -0.5))
    bars.set_xlabel("kB of weights. Least harm per byte on top")
    names = [shorten(name, 20) for name in layers] if len(layers) <= _MOST_LAYERS_NAMED else []
    bars.set_yticks(range(len(names)), names, parse_math=False)
    figure.add_legend(
        {
            "a model that was tried": Line2D([], [], color=style.DATA, marker="o", markersize=4),
            "budget": Line2D([], [], **style.SECOND_LINE),
            "8 bits": Patch(**style.RANGE_BAR),
            "4 bits": Patch(**_NARROW_BAR),
            "saved": Patch(**style.WASTED_BAR),
        }
    )
    return figure


def draw_budget(
    figure: LiveFigure,
    max_bytes: int,
    chosen: Point,
    layers: Mapping[str, int],
    narrow_layers: Collection[str],
) -> None:
    """Draw a budget, the model that is chosen for it, and that model's layers."""
    curve, bars = figure.axes
    curve.axvline(max_bytes / 1000, **style.SECOND_LINE)
    curve.plot(chosen[0] / 1000, chosen[1], "o", color=style.INK, fillstyle="none", markersize=12)
    for row, (name, size) in enumerate(layers.items()):
        if name in narrow_layers:
            bars.barh(row, size / 2000, 0.7, **_NARROW_BAR)
            bars.barh(row, size / 2000, 0.7, left=size / 2000, **style.WASTED_BAR)
        else:
            bars.barh(row, size / 1000, 0.7, **style.RANGE_BAR)
