"""The ranges of a small graph before and after a pass, and what became of the output.

Drawing axes anew takes longer than all else in a slider's tick. So these always run from -1 to 1:
values are divided by a `limit`, and the numbers at the axes' ends are marks like any other.
"""

import math
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

import numpy as np
from matplotlib.axes import Axes

from qlab.analysis.pass_effect import PassEffect, Span, TensorRange
from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.quant import is_integer
from qlab.support.frozen import Array
from qlab.support.text import shorten

Row = tuple[TensorRange | None, TensorRange | None]  # before and after

_MOST_ROWS = 7
_MOST_CHANNELS = 4
_MOST_DOTS = 200
_ROW_INCHES = 0.44
_ROW_HEIGHT = 1.5  # in the axes' own units: a bar, and a label above it
_EDGE = 1.08  # of the axes, a little beyond their last tick
_LEAST_CHANGE = 1e-3  # the axis of the output's change reaches at least this far


def pass_effect_figure(effects: Iterable[PassEffect]) -> LiveFigure:
    """Make axes with room for the tensors of each of `effects`, and for the output below them."""
    rows = min(max(1, *(len(_rows(effect)) for effect in effects)), _MOST_ROWS)
    height = _ROW_INCHES * rows
    figure = LiveFigure(8.0, height + 2.2)
    for left, title in ((0.25, "before"), (4.25, "after")):
        axes = marks.number_line(figure.axes_at(left, 1.8, 3.5, height), f"value {title} the pass")
        axes.set_ylim(1.0 - _ROW_HEIGHT * rows, 1.0)
    change = figure.axes_at(0.92, 0.48, 6.83, 0.7)
    change.set(xlabel="output before the pass", ylim=(-_EDGE, _EDGE))
    change.set_yticks([-1, 0, 1], ["", "0", ""])
    change.set_ylabel("its change", labelpad=36)
    for axes in figure.axes:
        axes.set_xticks([-1, -0.5, 0, 0.5, 1], ["", "", "0", "", ""])
        axes.set_xlim(-_EDGE, _EDGE)
    looks = zip(
        ("range", "clamp bounds", "wasted codes"), marks.range_legend().values(), strict=True
    )
    figure.add_legend(
        {**dict(looks), "values on the samples": marks.sample_line(**style.DATA_LINE)}
    )
    return figure


def draw_pass_effect(figure: LiveFigure, effect: PassEffect, least_reach: float = 1) -> None:
    """Draw a row for each tensor on both sides, and a dot for each output value.

    The axes of values reach at least as far as `least_reach`.
    """
    *sides, change = figure.axes
    limit = marks.roomy_limit(reach_of(effect) / _EDGE, least=_round_up(least_reach))
    rows = _rows_that_fit(figure, effect)
    for side, axes in enumerate(sides):
        _number_ends(axes, limit)
        _draw_ranges(axes, [row[side] for row in rows], limit)
    _draw_change(change, effect)


def reach_of(effect: PassEffect) -> float:
    """Give the distance from 0 of the farthest finite thing that there is to draw."""
    ranges = [*effect.before.values(), *effect.after.values()]
    spans = (span for r in ranges for span in (r.representable, r.bounds, r.values) if span)
    ends = [abs(end) for span in spans for end in span if math.isfinite(end)]
    return max([*ends, float(np.abs(_finite_changes(effect)[0]).max(initial=0))])


def left_out(figure: LiveFigure, effect: PassEffect) -> list[str]:
    """Name the tensors for which the figure has no room."""
    drawn = {each.tensor.name for row in _rows_that_fit(figure, effect) for each in row if each}
    return [name for name in {**effect.before, **effect.after} if name not in drawn]


def _rows(effect: PassEffect) -> list[Row]:
    """Pair the two sides' tensors, so that one that both have is on the same row."""
    before, after = list(effect.before.values()), list(effect.after.values())
    matcher = SequenceMatcher(None, list(effect.before), list(effect.after))
    return [
        row
        for _, start, end, new_start, new_end in matcher.get_opcodes()
        for row in zip_longest(before[start:end], after[new_start:new_end])
    ]


def _rows_that_fit(figure: LiveFigure, effect: PassEffect) -> Sequence[Row]:
    """Give as many rows as fit. Those with no clamp and no range go first, the untouched before."""
    bottom, top = figure.axes[0].get_ylim()
    rows = _rows(effect)

    def worth(place: int) -> tuple[bool, bool, int]:
        sides = [each for each in rows[place] if each]
        has_marks = any(each.bounds or each.representable for each in sides)
        return has_marks, any(each.is_touched for each in sides), len(sides)

    best = sorted(range(len(rows)), key=worth, reverse=True)[: round((top - bottom) / _ROW_HEIGHT)]
    return [rows[place] for place in sorted(best)]


def _draw_ranges(axes: Axes, ranges: Sequence[TensorRange | None], limit: float) -> None:
    def on_axes(span: Span) -> Span:  # a range may be infinite
        return max(span[0] / limit, -_EDGE), min(span[1] / limit, _EDGE)

    ends: list[float] = []
    heights: list[float] = []
    for place, row in enumerate(ranges):
        if row is None:
            continue
        y = -_ROW_HEIGHT * place
        marks.label(axes, 0, y + 0.5, _title(row))
        if row.representable and row.reachable:
            marks.range_bar(axes, on_axes(row.representable), on_axes(row.reachable), y)
        if row.bounds:
            marks.clamp_bounds(axes, (row.bounds[0] / limit, row.bounds[1] / limit), y, size=16)
        if _shows_channels(row):
            _draw_channels(axes, [on_axes(span) for span in row.channels], y)
        elif row.values:
            ends += [*on_axes(row.values), math.nan]  # NaN lifts the pen between two rows
            heights += [y - 0.15 if row.representable or row.bounds else y + 0.15] * 3
    marks.line(axes, "values", ends, heights, **style.DATA_LINE, marker=".", zorder=5)


def _shows_channels(row: TensorRange) -> bool:
    """Tell whether a row has room for a line per channel, which it lacks beside a range."""
    return 1 < len(row.channels) <= _MOST_CHANNELS and row.representable is None


def _draw_channels(axes: Axes, spans: Sequence[Span], y: float) -> None:
    ends = [end for span in spans for end in (*span, math.nan)]
    heights = np.repeat(y + 0.28 - 0.2 * np.arange(len(spans)), 3)
    look = {"color": style.DATA, "linewidth": 1.3, "marker": ".", "markersize": 3}
    marks.line(axes, "channels", ends, heights, **look)


def _title(row: TensorRange) -> str:
    tensor = row.tensor
    title = f"{shorten(tensor.name, 14)}: {tensor.type_name}"
    if _shows_channels(row):
        reaches = np.abs(row.channels).max(axis=1)
        return f"{title}, channels reach {reaches.min():.2g} to {reaches.max():.2g}"
    if row.representable is None:
        return title + (", invalid parameters" if tensor.quant_fault else "")
    span = " to ".join(map(marks.short_number, row.representable))
    if not is_integer(tensor.dtype):
        return f"{title}, planned {span}"
    return f"{title}, {span}" if tensor.quant else f"{title}, codes {span}"


def _finite_changes(effect: PassEffect) -> tuple[Array, Array]:
    """Give the output's values and their changes, where it is finite before and after."""
    old, new = effect.outputs or (np.empty(0), np.empty(0))
    is_finite = np.isfinite(old) & np.isfinite(new)
    return old[is_finite], new[is_finite] - old[is_finite]


def _draw_change(axes: Axes, effect: PassEffect) -> None:
    if effect.outputs is None:
        marks.label(axes, 0, 0, "there is no output to compare", style.FAINT)
        return
    old, change = _finite_changes(effect)
    # On the bars' axis, a wide tensor such as a mask would squeeze all outputs into one dot.
    limit = _round_up(float(np.abs(old).max(initial=0)) or 1)
    _number_ends(axes, limit)
    top = _round_up(max(float(np.abs(change).max(initial=0)), _LEAST_CHANGE))
    for y in (-1, 1):
        _number(axes, y * top, (-_EDGE, (y / _EDGE + 1) / 2), shift=(-28, -4))
    if old.size > _MOST_DOTS:  # thin them out, but keep the extremes
        extremes = [pick(each) for each in (old, change) for pick in (np.argmin, np.argmax)]
        kept = [*range(0, old.size, math.ceil(old.size / _MOST_DOTS)), *extremes]
        old, change = old[kept], change[kept]
    look = {"color": style.DATA, "marker": ".", "markersize": 4, "linestyle": "none"}
    marks.line(axes, "change", old / limit, change / top, **look)


def _number_ends(axes: Axes, limit: float) -> None:
    for x in (-1, 1):
        _number(axes, x * limit, (x, 0), shift=(0, -19))


def _number(axes: Axes, value: float, tick: tuple[float, float], shift: tuple[int, int]) -> None:
    """Write a tick's number, `shift` pixels from it. `tick` is (x, a share of the axes' height)."""
    pixel = axes.get_xaxis_transform().transform(tick) + shift
    x, y = axes.transData.inverted().transform(pixel)
    look = {"color": style.INK, "fontsize": style.FONT_SIZE, "horizontalalignment": "center"}
    axes.text(x, y, f"{value:g}", look, gid="number")


def _round_up(value: float) -> float:
    """Give the next round number, such as 1.5, 20 or 0.008. Float error does not count."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(n * power for n in (1, 1.5, 2, 3, 4, 6, 8, 10) if n * power >= 0.999 * value)
