"""One representable range against its clamp, with a magnifier on each end."""

import math

import numpy as np
from matplotlib.axes import Axes

from qlab.analysis.info.node_ranges import NodeRange
from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.quant import ACTIVATION_BOUNDS
from qlab.support.text import number

_STEPS_SHOWN = 2.5  # on each side of an end code, before any zoom


def clamp_figure() -> LiveFigure:
    """Make the axes: the whole range, and below it the lower and the upper end."""
    figure = LiveFigure(8.0, 3.35)
    marks.number_line(figure.axes_at(0.25, 2.05, 7.5, 0.95), "real value")
    for left in (0.25, 4.25):
        end = marks.number_line(figure.axes_at(left, 0.5, 3.5, 0.95), "")
        end.locator_params("x", nbins=5)
        # Each tick in full. matplotlib would write a common factor where the axis's label is.
        end.xaxis.set_major_formatter(marks.tick_label)
    figure.add_legend(marks.range_legend())
    return figure


def draw_clamp(figure: LiveFigure, row: NodeRange, zoom: float) -> None:
    """Draw a node's range and clamp. Each mark is labelled with its code and its real value."""
    clamp, whole, used = row.clamp, row.representable, row.reachable
    if not (clamp and whole and used):
        return
    overview, *ends = figure.axes
    bounds = ACTIVATION_BOUNDS[clamp.activation]
    farthest = max(abs(value) for value in (*whole, *bounds) if math.isfinite(value))
    limit = marks.roomy_limit(farthest, least=2)
    overview.set_xlim(-limit, limit)
    marks.range_bar(overview, whole, used)
    marks.clamp_bounds(overview, bounds)

    type_codes, sides = (clamp.type_low, clamp.type_high), ("lowest", "highest")
    _label_pair(overview, 0.6, whole, "is", type_codes, style.RANGE)
    _label_pair(overview, -0.85, bounds, "becomes", (clamp.low, clamp.high), style.CLAMP)

    step = (whole[1] - whole[0]) / (clamp.codes - 1)
    for axes, side, code, value, bound in zip(ends, sides, type_codes, whole, bounds, strict=True):
        axes.set_xlim(-_STEPS_SHOWN / zoom, _STEPS_SHOWN / zoom)
        axes.set_xlabel(f"steps from the {side} code, {code}" + (", zoomed in" if zoom > 1 else ""))
        in_steps = [(x - value) / step for x in (*whole, *used, *bounds)]
        _draw_end(axes, in_steps, inward=1 if side == "lowest" else -1)
        marks.label(axes, 0, 0.6, _distance_text(bound, value, step), style.CLAMP)


def _label_pair(
    axes: Axes, y: float, values: marks.Span, verb: str, codes: tuple[int, int], color: str
) -> None:
    """Label two points, with one text if they lie too close together for two."""
    # Four digits would pass 6.0000001 off as the bound itself.
    spelt = [
        number(x, round(x)) if 0 < abs(x - np.rint(x)) < 1e-3 < abs(x) else f"{x:.4g}"
        for x in np.nan_to_num(values)
    ]
    texts = [f"{value} {verb} code {code}" for value, code in zip(spelt, codes, strict=True)]
    if math.isinf(values[1]):
        marks.label(axes, values[0], y, texts[0], color)
    elif values[1] - values[0] < 0.5 * axes.get_xlim()[1]:
        marks.label(axes, sum(values) / 2, y, ",  ".join(texts), color)
    else:
        for value, text in zip(values, texts, strict=True):
            marks.label(axes, value, y, text, color)


def _draw_end(axes: Axes, in_steps: list[float], inward: int) -> None:
    """Draw one magnified end of the range, on an axis that counts steps from the end code.

    `in_steps` has three (low, high) pairs: the representable range, the part that the clamp lets
    through, and the activation's bounds. `inward` is 1 at the low end and -1 at the high end.
    """
    # Agg is slow to hatch a bar that runs far outside the picture.
    reach = 1.1 * axes.get_xlim()[1]
    low, high, first, last = (min(max(x, -reach), reach) for x in in_steps[:4])
    marks.range_bar(axes, (low, high), (first, last))
    codes = [0, inward, 2 * inward]
    marks.line(axes, "codes", codes, [0] * 3, color=style.RANGE, marker="o", linestyle="none")
    marks.clamp_bounds(axes, (in_steps[4], in_steps[5]))
    half = min(0.5, reach)
    cell = {"color": style.FAINT, "linewidth": 1, "marker": "|"}
    marks.line(axes, "rounding cell", [-half, half], [-0.58, -0.58], **cell)
    marks.label(axes, 0, -0.97, "rounds to this code", style.FAINT)


def _distance_text(bound: float, value: float, step: float) -> str:
    if math.isinf(bound):
        return "no bound on this side"
    if bound == value:
        return f"the bound {number(bound)} is exactly on it"
    side = "below" if bound < value else "above"
    return f"the bound {number(bound)} is {abs(bound - value) / step:.3g} steps {side} it"
