"""How a difference between two runtimes grows from node to node."""

from operator import attrgetter
from typing import Any

from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from qlab.analysis.diff.result import Diff
from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure
from qlab.support.errors import check_type
from qlab.support.text import shorten

_ROW, _HEAD, _FOOT = 0.22, 1.15, 0.15  # inches
_MOST_ROWS = 300
_LONGEST_BAR = 1e30  # an axis cannot reach infinity
_TOTAL: dict[str, Any] = {"facecolor": style.DATA_FILL, "edgecolor": style.DATA, "linewidth": 0.8}
_OWN: dict[str, Any] = {"facecolor": style.INK, "linewidth": 0}


def growth(diff: Diff) -> Figure:
    """Plot, for each node, how many values differ and by how much, in all and by its own error."""
    check_type("diff", diff, Diff, "qlab.diff(graph, x)")
    start = next((i for i, row in enumerate(diff.nodes) if row.cause != "same"), 0)
    rows = diff.nodes[min(start, max(len(diff.nodes) - _MOST_ROWS, 0)) :][:_MOST_ROWS]
    height = _ROW * len(rows)
    figure = Figure(9.0, _HEAD + height + _FOOT, diff.title)
    shares, sizes = (figure.axes_at(left, _FOOT, 3.2, height) for left in (1.9, 5.5))
    for axes, measure, title in (
        (shares, attrgetter("share"), "values that differ"),
        (sizes, attrgetter("largest"), "largest gap, in codes"),
    ):
        total = [min(measure(row.total), _LONGEST_BAR) for row in rows]
        own = [min(measure(row.own), _LONGEST_BAR) for row in rows]
        axes.barh(range(len(rows)), total, 0.7, **_TOTAL)
        axes.barh(range(len(rows)), own, 0.3, **_OWN)
        axes.set(
            xlim=(0, 1.05 * max(*total, *own) or 1),
            ylim=(len(rows) - 0.5, -0.5),
            xlabel=title,
            yticks=[],
        )
        axes.spines["bottom"].set_visible(False)
        axes.tick_params(left=False, bottom=False, labeltop=True, labelbottom=False)
        axes.xaxis.set_label_position("top")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=axes is sizes))
        axes.grid(axis="x", color=style.RULE)
        axes.set_axisbelow(True)
    shares.xaxis.set_major_formatter(PercentFormatter(1))
    # An own error may touch too few values for its bar to show.
    names = [shorten(row.node.name, 22) + (" •" if row.own.count else "   ") for row in rows]
    shares.set_yticks(range(len(rows)), names, parse_math=False)
    figure.add_heading(
        {
            "in all, with what is inherited": Patch(**_TOTAL),
            "• the op's own, from equal inputs": Patch(**_OWN),
        }
    )
    return figure


def notebook_forms(diff: Diff) -> dict[str, Any]:
    """Return the plot by MIME type, for a notebook. A diff in which nothing differs has none."""
    if not diff.first:
        return {}
    figure = growth(diff)
    return {"text/plain": repr(figure), "image/png": figure._repr_png_()}
