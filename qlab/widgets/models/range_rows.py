"""The explorer's form of the range plot: rows of HTML, which the browser draws.

matplotlib takes seconds for a few hundred rows, and a picture's text shrinks with the window.
Here each row is written once, on an axis that the whole model shares, and its text wraps.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from qlab.analysis.info.node_ranges import NodeRange
from qlab.analysis.profile.result import CLIPPED_MEANS, Profile, TensorProfile
from qlab.plot.figures.ranges import GRAVE_CLIPPING, LINEAR_SPREAD, clamp_bounds, kept_span
from qlab.plot.kit import style
from qlab.plot.kit.histograms import histogram_legend
from qlab.plot.kit.marks import Span, range_legend
from qlab.support.frozen import Array
from qlab.support.text import shorten
from qlab.widgets.kit.scene import safe_html

_COLUMNS, _HEIGHT = 100, 20  # of a histogram, in its own units
_ROW_PIXELS, _PROFILED_ROW_PIXELS, _HEAD_PIXELS, _LETTER_PIXELS = 22, 32, 36, 7
_LONGEST_NAME = 24

_STYLE = f"""<style>
.qlab-ranges {{background: {style.PAPER}; color: {style.INK}; font-size: 12px; line-height: 15px;
  max-width: 980px; padding: 4px; overflow-wrap: anywhere}}
.qlab-ranges .q-scroll {{overflow: hidden auto; scroll-snap-type: y mandatory; margin: 4px 0;
  border-bottom: 1px solid {style.RULE}}}
.qlab-ranges .q-row {{display: grid; column-gap: 10px; align-items: center;
  grid-template-columns: var(--names) 1fr var(--codes) 35%; min-height: var(--row)}}
.qlab-ranges .q-row > :first-child {{text-align: right}}
.qlab-ranges .q-head {{position: sticky; top: 0; z-index: 1; background: {style.PAPER};
  height: {_HEAD_PIXELS}px; text-align: center; white-space: nowrap}}
.qlab-ranges .q-axis {{position: relative; align-self: stretch}}
.qlab-ranges .q-axis > * {{position: absolute; box-sizing: border-box}}
.qlab-ranges .q-head .q-axis > * {{bottom: 2px; transform: translateX(-50%)}}
.qlab-ranges .q-axis i {{top: calc(50% - 7px); height: 14px}}
.qlab-ranges .q-axis svg {{width: 100%; height: 22px; bottom: calc(50% - 7px)}}
.qlab-ranges .q-key {{display: inline-block; margin-right: 1.5em}}
.qlab-ranges .q-key i {{display: inline-block; width: 20px; height: 9px; margin-right: 0.5em}}
.qlab-ranges .q-range {{background: {style.RANGE_FILL}; border: 1px solid {style.RANGE}}}
.qlab-ranges .q-waste {{border: 1px solid {style.RANGE}; background:
  repeating-linear-gradient(-45deg, {style.FAINT} 0 1px, {style.PAPER} 1px 4px)}}
.qlab-ranges .q-clamp {{border: solid {style.CLAMP}; border-width: 0 3px; background:
  linear-gradient({style.CLAMP} 0 0) center / 100% 1px no-repeat}}
.qlab-ranges .q-open {{border-right: 0}}
.qlab-ranges .q-open::after {{content: ""; position: absolute; right: 0; top: 4px;
  border: 3px solid transparent; border-right: 0; border-left: 6px solid {style.CLAMP}}}
.qlab-ranges .q-kept {{background: {style.DATA}; fill: {style.DATA}}}
.qlab-ranges .q-cut {{background: {style.DATA_FILL}; fill: {style.DATA_FILL}}}
.qlab-ranges .q-clipped {{background: {style.CLAMP}; fill: {style.CLAMP}}}
@keyframes qlab-snap {{from, to {{scroll-snap-align: center}}}}
</style>"""


class RangeRows:
    """Writes pages of a model's `rows`. A `profile` adds each node's values before the clamp."""

    def __init__(self, rows: Sequence[NodeRange], profile: Profile | None) -> None:
        self._profile = profile
        self._written: dict[str, str] = {}
        data = [(each.lowest, each.highest) for row in rows if (each := self._values(row))]
        spans = [span for row in rows if (span := row.representable)]
        bounds = [span for row in rows if (span := clamp_bounds(row))]
        self._axis = _Axis(spans or data, [*bounds, *data])

    def page(self, rows: Sequence[NodeRange], title: str, rows_in_view: int) -> str:
        """Give a title, a legend, and a box that scrolls through some of the rows."""
        for row in rows:
            if row.node.name not in self._written:
                self._written[row.node.name] = self._row(row)
        keys = dict(zip(range_legend(), ("q-range", "q-clamp", "q-waste"), strict=True))
        if self._profile:
            keys |= zip(histogram_legend(), ("q-kept", "q-cut", "q-clipped"), strict=True)
        legend = "".join(
            f'<span class="q-key"><i class="{c}"></i>{k}</span>' for k, c in keys.items()
        )
        pixels = _PROFILED_ROW_PIXELS if self._profile else _ROW_PIXELS
        names, codes = max(len(_name(row)) for row in rows), _ends_of_codes(rows)
        size = (
            f"--row:{pixels}px;--names:min({names * _LETTER_PIXELS}px,25%);"
            f"--codes:{len(codes) * _LETTER_PIXELS}px"
        )
        if len(rows) > rows_in_view:
            size += f";max-height:{_HEAD_PIXELS + rows_in_view * pixels}px"
        return (
            f'{_STYLE}<div class="qlab-ranges"><b style="font-size:14px">{safe_html(title)}</b>'
            f'<div>{legend}</div><div class="q-scroll" style="{size}">{self._head(codes)}'
            f'<div class="q-rows" style="--grid:{self._axis.grid()}">'
            f"{''.join(self._written[row.node.name] for row in rows)}</div></div>"
            f"{_words(CLIPPED_MEANS, style.FAINT) if self._profile else ''}</div>"
        )

    def _values(self, row: NodeRange) -> TensorProfile | None:
        return self._profile.get(row.output.name) if self._profile and row.output else None

    def _head(self, codes: str) -> str:
        """Give the names of the two axes, the ticks of the first, and the ends of the second."""
        axis = self._axis
        ticks = "".join(f'<span style="left:{axis.place(x):.1%}">{x:g}</span>' for x in axis.ticks)
        return (
            f'<div class="q-row q-head"><span></span><span class="q-axis">{axis.name}{ticks}</span>'
            f'<span class="q-axis">codes<span style="left:50%">{codes}</span></span></div>'
        )

    def _row(self, row: NodeRange) -> str:
        reals = codes = ""
        place = self._axis.place
        if row.representable and row.reachable:
            reals = _bars(place(row.representable), place(row.reachable))
        color = style.CLAMP if row.clamps else style.INK if row.is_idle else style.FAINT
        words = _words(row.verdict, color)
        if values := self._values(row):
            reals += _histogram(self._axis, row, values)
            is_grave = values.harm >= GRAVE_CLIPPING
            words += _words(values.verdict, style.CLAMP if is_grave else style.DATA)
        if bounds := clamp_bounds(row):
            reals += _bar("q-clamp" + " q-open" * math.isinf(bounds[1]), place(bounds))
        if clamp := row.clamp:
            used = np.subtract((clamp.low, clamp.high + 1), clamp.type_low, dtype=float)
            codes = _bars((0, 1), used / clamp.codes)
        return (
            f'<div class="q-row"><span>{safe_html(_name(row))}</span>'
            f'<span class="q-axis" style="background:var(--grid)">{reals}</span>'
            f'<span class="q-axis">{codes}</span><span>{words}</span></div>'
        )


def highlight(scope: str, row: int) -> str:
    """Give a style that marks a row of the page within the CSS class `scope`.

    Python cannot scroll a box. So the box snaps to the marked row, which after a moment lets go.
    """
    look = f"background: {style.CHANGE}; animation: qlab-snap 0.3s"
    return f"<style>.{scope} .q-rows > :nth-child({row + 1}) {{{look}}}</style>"


class _Axis:
    """An axis of real values that has room for some `ranges`, and for `others` spans."""

    def __init__(self, ranges: Sequence[Span], others: Iterable[Span]) -> None:
        values = [0.0, *(end for span in (*ranges, *others) for end in span if math.isfinite(end))]
        low, high = min(values), max(values)
        high = high if high > low else low + 1
        widths = [width for start, end in ranges if math.isfinite(width := end - start)]
        typical = float(np.median(widths or [high - low])) or high - low
        self.name, self._knee = "real value", 0.0
        ticks = np.asarray(MaxNLocator(5).tick_values(low, high))
        if high - low > LINEAR_SPREAD * typical:
            # Linear near zero and logarithmic beyond, so that one huge range flattens no other.
            self.name = "real value, compressed"
            self._knee = 10.0 ** math.floor(math.log10(typical))
            decades = math.ceil(math.log10(max(-low, high) / self._knee))
            stride = 1 + decades // 3
            powers = self._knee * 10.0 ** np.arange(stride - 1, decades + 1, stride)
            ticks = np.concatenate([-powers, [0], powers])
        self.ticks = [tick for tick in ticks.tolist() if low <= tick <= high]
        start, end = self._scaled((low, high))
        self._ends = start - 0.04 * (end - start), end + 0.04 * (end - start)

    def place(self, values: ArrayLike) -> Array:
        """Give the places of real values, from 0 at the left end to 1 at the right."""
        return np.asarray(np.interp(self._scaled(values), self._ends, (0, 1)))

    def grid(self) -> str:
        """Give a CSS background with a line at each tick."""
        line = f"linear-gradient({style.RULE} 0 0) {{:.1%}} 0/1px 100% no-repeat"
        return ",".join(map(line.format, self.place(self.ticks).tolist()))

    def _scaled(self, values: ArrayLike) -> Array:
        reals = np.asarray(values, np.float64)
        return np.asarray(np.arcsinh(reals / self._knee)) if self._knee else reals


def _name(row: NodeRange) -> str:
    return shorten(row.node.name, _LONGEST_NAME)


def _ends_of_codes(rows: Sequence[NodeRange]) -> str:
    """Give the lowest and the highest code, if all rows have the same."""
    types = {(row.clamp.type_low, row.clamp.type_high) for row in rows if row.clamp}
    return "{}…{}".format(*(types.pop() if len(types) == 1 else ("min", "max")))


def _histogram(axis: _Axis, row: NodeRange, values: TensorProfile) -> str:
    """Draw the values before the clamp. Heights go by the count's square root."""
    centres = (values.edges[1:] + values.edges[:-1]) / 2
    (low, high), bounds = kept_span(row, values), values.activation_bounds
    is_kept = (low <= centres) & (centres <= high)
    is_cut = ~is_kept & ((centres < bounds[0]) | (bounds[1] < centres))
    columns = np.minimum(axis.place(centres) * _COLUMNS, _COLUMNS - 1).astype(int)
    bins = np.maximum(np.bincount(columns, minlength=_COLUMNS), 1)
    kinds = {"q-cut": is_cut, "q-kept": is_kept, "q-clipped": ~is_kept & ~is_cut}
    means = {
        k: np.bincount(columns, values.histogram * m, _COLUMNS) / bins for k, m in kinds.items()
    }
    highest, paths = max(each.max() for each in means.values()) or 1, []
    for kind, own in means.items():
        (filled,) = np.nonzero(own)
        # No bar is so low that a lone outlier would not show.
        heights = np.maximum(np.sqrt(own[filled] / highest), 0.1) * _HEIGHT
        bars = zip(filled.tolist(), np.rint(heights).astype(int).tolist(), strict=True)
        outline = "".join(f"M{x} 0v-{height}h1V0" for x, height in bars)
        paths += [f'<path class="{kind}" d="{outline}"/>'] * bool(outline)
    box = f'viewBox="0 -{_HEIGHT} {_COLUMNS} {_HEIGHT}" preserveAspectRatio="none"'
    return f'<svg {box} shape-rendering="crispEdges">{"".join(paths)}</svg>'


def _bars(whole: Span | Array, used: Span | Array) -> str:
    """Draw a bar, hatched where it is not used."""
    return _bar("q-waste", whole) * (tuple(whole) != tuple(used)) + _bar("q-range", used)


def _bar(kind: str, places: Span | Array) -> str:
    left, right = places
    return f'<i class="{kind}" style="left:{left:.1%};width:{right - left:.1%}"></i>'


def _words(text: str, color: str) -> str:
    weight = ";font-weight:bold" * (color == style.CLAMP)
    return f'<span style="display:block;color:{color}{weight}">{safe_html(text)}</span>'
