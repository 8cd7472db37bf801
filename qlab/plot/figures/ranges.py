"""The range plot: what each node can represent, against what its clamp lets through."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullLocator

from qlab.analysis.info.clamps import ranges_as_run, summarize
from qlab.analysis.info.node_ranges import NodeRange
from qlab.analysis.profile.result import CLIPPED_MEANS, Profile, TensorProfile
from qlab.graph import Graph, NodeRef
from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure
from qlab.plot.kit.histograms import draw_histogram, histogram_legend
from qlab.plot.kit.marks import Span, range_legend
from qlab.quant import ACTIVATION_BOUNDS
from qlab.support.errors import Error, check_type, one_or_many
from qlab.support.text import shorten

# Sizes in inches.
_ROW, _PROFILED_ROW, _HEAD, _FOOT = 0.22, 0.3, 1.15, 0.3
_NAMES, _REALS, _GAP, _CODES, _VERDICTS, _COUNTS = 1.8, 3.7, 0.35, 1.1, 2.85, 3.4
_COUNTS_START = 1.02 + _VERDICTS / _CODES  # on the axis of the codes, which runs from 0 to 1

_BAR = 0.62  # of a row's height
GRAVE_CLIPPING = 0.01
_MOST_ROWS = 2000  # a picture of this many is up to 60,000 pixels tall
LINEAR_SPREAD = 12  # ranges that differ more than this get an axis that shrinks large values


def ranges(
    graph: Graph,
    profile: Profile | None = None,
    *,
    nodes: Iterable[NodeRef] | NodeRef | None = None,
) -> Figure:
    """Plot each node's representable range, its clamp bounds, and the codes that they waste.

    Where a range already ends within the bounds, the activation does nothing. A `profile` of the
    graph adds each node's values before the clamp. `nodes` limits the picture to some nodes, by
    index or name. The title still counts the activations of the whole model.
    """
    rows = all_rows = ranges_as_run(graph)
    if nodes is not None:
        by_name = {row.node.name: row for row in all_rows}
        rows = [by_name[graph.node(node).name] for node in one_or_many(nodes)]
    if len(rows) > _MOST_ROWS:
        raise Error(f"{len(rows):,} nodes do not fit one picture. Choose some: nodes=range(200).")
    return draw_ranges(rows, title_of(graph, all_rows, rows), checked_profile(graph, profile))


def title_of(graph: Graph, all_rows: Sequence[NodeRange], shown: Sequence[NodeRange]) -> str:
    """Give the whole model's totals, and say so if the picture shows only some of its rows."""
    scope = f" in all {len(all_rows):,} nodes" if len(shown) < len(all_rows) else ""
    return f"{shorten(graph.name)}: {summarize(all_rows)}{scope}"


def checked_profile(graph: Graph, profile: Profile | None) -> Profile | None:
    """Give `profile` back, or raise if it was made from another graph."""
    if profile is not None:
        check_type("profile", profile, Profile, "qlab.profile(graph, data)")
    if profile and any(graph.tensors.get(name) != each.tensor for name, each in profile.items()):
        raise Error("The profile is of another graph. Run qlab.profile on this one.")
    return profile


def draw_ranges(rows: Sequence[NodeRange], title: str, profile: Profile | None = None) -> Figure:
    """Draw one row per node: real values in the first axes, and codes in the second."""
    profiled_rows = {
        y: profile[row.output.name]
        for y, row in enumerate(rows)
        if profile and row.output and row.output.name in profile
    }
    if profile:  # the title speaks only of what is in the picture
        shown = {*profile.graph.inputs, *(name for row in rows for name in row.node.outputs)}
        part = replace(profile, tensors={name: profile[name] for name in profile if name in shown})
        title += f"; {part.verdict}" + " here" * (part.worst is not profile.worst)
    height = (_PROFILED_ROW if profile else _ROW) * max(len(rows), 1)
    letters = max((len(each.verdict) for each in profiled_rows.values()), default=0)
    widest = max(_COUNTS, (letters + 1) * style.LETTER_WIDTH / style.DPI)
    head, counts = (_HEAD + _ROW, widest) if profile else (_HEAD, 0)
    figure = Figure(
        _NAMES + _REALS + _GAP + _CODES + _VERDICTS + counts, head + height + _FOOT, title
    )
    reals = figure.axes_at(_NAMES, _FOOT, _REALS, height)
    codes = figure.axes_at(_NAMES + _REALS + _GAP, _FOOT, _CODES, height)
    for axes in (reals, codes):
        axes.set_ylim(max(len(rows), 1) - 0.5, -0.5)
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.tick_params(left=False, bottom=False, labeltop=True, labelbottom=len(rows) > 20)
        axes.xaxis.set_label_position("top")
    _draw_reals(reals, rows, [(each.lowest, each.highest) for each in profiled_rows.values()])
    _draw_codes(codes, rows)
    figure.add_heading(range_legend())
    _shrink_title_to_fit(figure)
    if profile:
        figure.add_legend(histogram_legend(), below_top=0.3 + _ROW)
        _explain_clipped(codes)
    for y, each in profiled_rows.items():
        _draw_profile(reals, codes, y, rows[y], each)
    return figure


def row_place(row: int, *, profiled: bool = False) -> tuple[float, float]:
    """Give a row's distance from the top of the picture, and its height, in pixels."""
    head, height = (_HEAD + _ROW, _PROFILED_ROW) if profiled else (_HEAD, _ROW)
    return (head + row * height) * style.DPI, height * style.DPI


def clamp_bounds(row: NodeRange) -> Span | None:
    """Give the real bounds of a node's activation, if it has one."""
    if not (row.clamp and (row.cuts_nothing or row.clamps)):
        return None
    activation = row.clamp.activation
    return row.reachable if activation == "none" else ACTIVATION_BOUNDS[activation]


def kept_span(row: NodeRange, values: TensorProfile) -> Span:
    """Give the real values that a node's histogram shows as kept by its clamp."""
    half_step = (values.edges[1] - values.edges[0]) / 2
    low, high = row.reachable or ACTIVATION_BOUNDS["none"]
    # A miss by one code, such as a softmax's 1, is not worth the alarm.
    slack = half_step if values.harm else 3 * half_step
    return low - slack, high + slack


def _shrink_title_to_fit(figure: Figure) -> None:
    (title,) = figure.texts
    width, room = title.get_window_extent().width, 0.95 * figure.bbox.width
    title.set_fontsize(float(title.get_fontsize()) * min(1, room / width))


def _explain_clipped(codes: Axes) -> None:
    """Say above the last column what it counts."""
    codes.annotate(
        textwrap.fill(CLIPPED_MEANS, 52),
        (_COUNTS_START, 1),
        (0, 4),
        xycoords=("data", "axes fraction"),
        annotation_clip=False,
        textcoords="offset points",
        verticalalignment="bottom",
        fontsize=style.FONT_SIZE - 1,
        color=style.FAINT,
    )


def _draw_profile(reals: Axes, codes: Axes, y: int, row: NodeRange, values: TensorProfile) -> None:
    """Draw a node's histogram over its bar in row `y`, and write how much is clipped."""
    histogram = values.histogram, values.edges
    kept, bounds = kept_span(row, values), values.activation_bounds
    draw_histogram(
        reals, histogram, kept, bounds, base=y + _BAR / 2, height=-0.8, bars=90, lowest_bar=0.1
    )
    is_grave = values.harm >= GRAVE_CLIPPING
    codes.text(
        _COUNTS_START,
        y,
        values.verdict,
        verticalalignment="center",
        fontsize=style.FONT_SIZE,
        fontweight="bold" if is_grave else "normal",
        color=style.CLAMP if is_grave else style.DATA,
    )


def _draw_reals(axes: Axes, rows: Sequence[NodeRange], data: list[tuple[float, float]]) -> None:
    """Draw each node's range and clamp bounds. The axis also takes in the spans in `data`."""
    whole = {y: span for y, row in enumerate(rows) if (span := row.representable)}
    used = {y: span for y, row in enumerate(rows) if (span := row.reachable)}
    _draw_bars(axes, whole, used)
    bounds = {y: span for y, row in enumerate(rows) if (span := clamp_bounds(row))}
    marks = [(x, y) for y, span in bounds.items() for x in span if math.isfinite(x)]
    ends = [*(x for x, _ in marks), *(x for span in data for x in span)]
    _scale_to_fit(axes, list(whole.values()) or data, ends)

    right = axes.get_xlim()[1]
    ys, lows, highs = np.reshape([(y, *span) for y, span in bounds.items()], (-1, 3)).T
    axes.hlines(ys, lows, np.minimum(highs, right), color=style.CLAMP, linewidth=1.1, zorder=3)
    open_ends = [(right, y) for y in ys[np.isinf(highs)]]
    for points, marker, size, weight in ((marks, "|", 12, 2.2), (open_ends, ">", 4, 0.5)):
        axes.plot(
            *np.reshape(points, (-1, 2)).T,
            linestyle="none",
            marker=marker,
            markersize=size,
            markeredgewidth=weight,
            color=style.CLAMP,
            clip_on=False,
            zorder=4,
        )
    axes.grid(axis="x", color=style.RULE)
    axes.set_axisbelow(True)
    names = [shorten(row.node.name, 24) for row in rows]
    axes.set_yticks(range(len(rows)), names, parse_math=False)


def _scale_to_fit(axes: Axes, spans: list[tuple[float, float]], bounds: list[float]) -> None:
    values = [0.0, *bounds, *(value for span in spans for value in span)]
    low, high = min(values), max(values) if spans else 1.0
    typical = float(np.median([b - a for a, b in spans])) if spans else 1.0
    typical, high = typical or 1.0, high if high > low else low + 1
    if high - low <= LINEAR_SPREAD * typical:
        margin = 0.04 * (high - low)
        axes.set_xlim(low - margin, high + margin)
        axes.set_xlabel("real value")
        return
    # Linear near zero and logarithmic beyond, so that one huge range does not flatten the rest.
    knee = 10.0 ** math.floor(math.log10(typical))
    axes.set_xscale("asinh", linear_width=knee)
    axes.set_xlim(1.3 * low - 0.2 * knee, 1.3 * high + 0.2 * knee)
    decades = math.ceil(math.log10(max(-low, high) / knee))
    stride = 1 + decades // 4
    powers = knee * 10.0 ** np.arange(stride - 1, decades + 1, stride)
    axes.set_xticks([tick for tick in (*-powers, 0, *powers) if low <= tick <= high])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("real value (large ones are compressed)")


def _draw_codes(axes: Axes, rows: Sequence[NodeRange]) -> None:
    """Draw each type's codes at one width, so that shares of waste can be compared."""
    used = {
        y: ((c.low - c.type_low) / c.codes, (c.high + 1 - c.type_low) / c.codes)
        for y, row in enumerate(rows)
        if (c := row.clamp)
    }
    _draw_bars(axes, dict.fromkeys(used, (0.0, 1.0)), used)
    axes.set_xlim(-0.02, 1.02)
    types = {(row.clamp.type_low, row.clamp.type_high) for row in rows if row.clamp}
    axes.set_xticks([0, 1], map(str, types.pop() if len(types) == 1 else ("lowest", "highest")))
    axes.set_xlabel("codes")
    axes.set_yticks([])
    for y, row in enumerate(rows):
        axes.text(
            1.12,
            y,
            row.verdict,
            verticalalignment="center",
            fontsize=style.FONT_SIZE,
            fontweight="bold" if row.clamps else "normal",
            color=style.CLAMP if row.clamps else style.INK if row.is_idle else style.FAINT,
        )


def _draw_bars(
    axes: Axes, whole: dict[int, tuple[float, float]], used: dict[int, tuple[float, float]]
) -> None:
    """Draw one bar per row, hatched where it is not used."""
    cut = {y: span for y, span in whole.items() if used[y] != span}
    outline = {**style.RANGE_BAR, "facecolor": "none"}
    for spans, look in ((cut, style.WASTED_BAR), (used, style.RANGE_BAR), (cut, outline)):
        lows, highs = np.reshape(list(spans.values()), (-1, 2)).T
        axes.barh(list(spans), highs - lows, _BAR, lows, **look)
