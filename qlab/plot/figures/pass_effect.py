"""The ranges that a pass touched, before and after, and what became of the output."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from qlab.analysis.pass_effect import PassEffect, TensorRange
from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.support.text import shorten

MOST_ROWS = 6
_ROW_INCHES = 0.52
_ROW_HEIGHT = 1.5  # in the axes' own units: a bar, and a label above it
_LEAST_CHANGE = 1e-3  # the axis of the output's change reaches at least this far


def pass_effect_figure(rows: int) -> LiveFigure:
    """Make the axes: `rows` tensors before and after, side by side, and the output below."""
    height = _ROW_INCHES * rows
    figure = LiveFigure(8.0, height + 2.55)
    for left, title in ((0.25, "before"), (4.25, "after")):
        axes = marks.number_line(figure.axes_at(left, 2.15, 3.5, height), f"real value, {title}")
        axes.set_ylim(-_ROW_HEIGHT * (rows - 1) - 0.5, 1.0)
        axes.locator_params("x", nbins=5)
    change = figure.axes_at(0.85, 0.5, 6.9, 1.05)
    change.set(xlabel="output before the pass", ylabel="its change")
    change.locator_params("y", nbins=3)
    looks = zip(
        ("range", "clamp bounds", "wasted codes"), marks.range_legend().values(), strict=True
    )
    figure.add_legend(
        {**dict(looks), "values on the samples": marks.sample_line(**style.DATA_LINE)}
    )
    return figure


def draw_pass_effect(figure: LiveFigure, effect: PassEffect) -> None:
    """Draw a row for each touched tensor on both sides, and a dot for each output value."""
    *sides, change = figure.axes
    rows = [*effect.before.values(), *effect.after.values()]
    spans = (span for row in rows for span in (row.representable, row.bounds, row.values) if span)
    farthest = max((abs(end) for span in spans for end in span if math.isfinite(end)), default=1)
    limit = marks.roomy_limit(farthest, least=1)
    for axes, ranges in zip(sides, (effect.before, effect.after), strict=True):
        axes.set_xlim(-limit, limit)
        _draw_rows(axes, ranges)
    _draw_change(change, effect)


def _draw_rows(axes: Axes, ranges: Mapping[str, TensorRange]) -> None:
    for place, row in enumerate(list(ranges.values())[:MOST_ROWS]):
        y = -_ROW_HEIGHT * place
        marks.label(axes, 0, y + 0.45, _title(row))
        if row.representable and row.reachable:
            marks.range_bar(axes, row.representable, row.reachable, y)
        if row.bounds:
            marks.clamp_bounds(axes, row.bounds, y, size=20)
        if row.values:
            look = {**style.DATA_LINE, "marker": ".", "zorder": 5}
            marks.line(axes, "values", row.values, [y - 0.15] * 2, **look)


def _title(row: TensorRange) -> str:
    tensor = row.tensor
    title = f"{shorten(tensor.name, 14)}: {tensor.type_name}"
    if row.representable is None:
        return title
    span = "{:.3g} to {:.3g}".format(*row.representable)
    return f"{title}, {span}" if tensor.is_quantized else f"{title}, planned {span}"


def _draw_change(axes: Axes, effect: PassEffect) -> None:
    if effect.outputs is None:
        axes.set(xlim=(-1, 1), ylim=(-1, 1))
        marks.label(axes, 0, 0, "the example does not run", style.FAINT)
        return
    old, new = effect.outputs
    is_finite = np.isfinite(old) & np.isfinite(new)
    old, change = old[is_finite], (new - old)[is_finite]
    across = marks.roomy_limit(np.abs(old).max(initial=0), least=1)
    # Powers of ten, so that a slider seldom makes the axes be drawn again.
    up = 10.0 ** math.ceil(math.log10(max(1.05 * np.abs(change).max(initial=0), _LEAST_CHANGE)))
    axes.set(xlim=(-across, across), ylim=(-up, up))
    look = {"color": style.DATA, "marker": ".", "markersize": 4, "linestyle": "none"}
    marks.line(axes, "change", old, change, **look)
