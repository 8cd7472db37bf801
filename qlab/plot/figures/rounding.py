"""Pictures of rounding: a rescaling rule's error, and an output value among its nearest codes."""

from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from qlab.analysis.explain.result import Explanation
from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.support.frozen import Array

NEIGHBOURS = 16  # accumulators on each side of the chosen one

_DOTS: dict[str, Any] = {"marker": "o", "linestyle": "none", "color": style.DATA}
_RING: dict[str, Any] = {
    "marker": "o",
    "linestyle": "none",
    "markersize": 12,
    "markerfacecolor": "none",
    "color": style.INK,
}
_CODES: dict[str, Any] = {"marker": "o", "linestyle": "none", "color": style.RANGE}
_SHADES = LinearSegmentedColormap.from_list("data", [style.PAPER, style.DATA])


def rescale_figure() -> LiveFigure:
    """Make the axes for a rule's error on some neighbouring accumulators."""
    figure = LiveFigure(8.0, 2.8)
    axes = figure.axes_at(0.8, 0.5, 7.0, 1.9)
    axes.set(xlim=(-NEIGHBOURS - 0.5, NEIGHBOURS + 0.5))
    axes.set(xlabel="accumulator, counted from the chosen one", ylabel="result - exact product")
    axes.locator_params("x", integer=True)
    band = axes.axhspan(-0.5, 0.5, color=style.RULE, alpha=0.6, linewidth=0)
    entries = {"the rule's error": _DOTS, "the chosen accumulator": _RING}
    lines = {title: marks.sample_line(**look) for title, look in entries.items()}
    figure.add_legend({**lines, "where the nearest whole number lies": band})
    return figure


def draw_rescale(figure: LiveFigure, errors: Array) -> None:
    """Draw one dot per accumulator. The axis grows to hold the largest error."""
    (axes,), largest = figure.axes, float(np.abs(errors).max())
    limit = 1.05 if largest <= 1 else marks.roomy_limit(largest, least=1.05)
    axes.set_ylim(-limit, limit)
    marks.line(axes, "errors", range(-NEIGHBOURS, NEIGHBOURS + 1), errors, **_DOTS)
    marks.line(axes, "chosen", [0], [errors[NEIGHBOURS]], **_RING)


def element_figure() -> LiveFigure:
    """Make the axes for a slice of an output, and for the codes around one of its elements."""
    figure = LiveFigure(8.0, 2.5)
    plane = figure.axes_at(0.15, 0.35, 2.4, 1.8)
    plane.set(xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[], xlabel="the output; darker is larger")
    plane.spines[:].set_visible(True)
    codes = marks.number_line(figure.axes_at(2.9, 0.75, 4.9, 1.2), "codes from the result")
    codes.set(xlim=(-2.5, 2.5))
    exact = marks.sample_line(color=style.DATA, marker="v", linestyle="none")
    entries = {"codes": _CODES, "the result": _RING}
    lines = {title: marks.sample_line(**look) for title, look in entries.items()}
    figure.add_legend({**lines, "the answer over the real numbers": exact})
    return figure


def draw_element(
    figure: LiveFigure, plane: Array, cell: tuple[int, int], explanation: Explanation
) -> None:
    """Mark a cell of a 2-D slice, and show its value among the neighbouring codes."""
    picture, codes = figure.axes
    image = AxesImage(
        picture, cmap=_SHADES, norm=Normalize(), interpolation="nearest", extent=(0, 1, 1, 0)
    )
    image.set(data=np.abs(plane) if plane.dtype.kind == "c" else plane.astype(float), gid="plane")
    picture.add_image(image)
    height, width = (1 / size for size in plane.shape)
    corner = (cell[1] * width, cell[0] * height)
    picture.add_artist(
        Rectangle(corner, width, height, fill=False, color=style.INK, linewidth=2, gid="cell")
    )

    if explanation.scale is None or explanation.clamp is None or explanation.zero_point is None:
        marks.label(codes, 0, 0, "this output holds no codes", style.FAINT)
        return
    low, high = (
        explanation.clamp.low - explanation.value,
        explanation.clamp.high - explanation.value,
    )
    offsets = [offset for offset in range(-2, 3) if low <= offset <= high]
    marks.line(codes, "codes", offsets, [0] * len(offsets), **_CODES)
    marks.line(codes, "result", [0], [0], **_RING)
    for offset in offsets:
        real = explanation.scale * (explanation.value + offset - explanation.zero_point)
        marks.label(codes, offset, -0.6, f"code {explanation.value + offset}", style.RANGE)
        marks.label(codes, offset, -0.95, f"{real:.4g}", style.RANGE)
    if low > -3 or high < 3:
        marks.clamp_bounds(codes, (low, high))
    if explanation.exact is not None and (code := explanation.exact_code) is not None:
        away = code - explanation.value
        place = min(max(away, -2.45), 2.45)
        marker = "v" if place == away else "<" if away < 0 else ">"  # it lies beyond the axes
        marks.line(codes, "exact", [place], [0.42], color=style.DATA, marker=marker, markersize=8)
        marks.label(
            codes, place, 0.7, f"{explanation.exact:.6g}, at the code {code:.4f}", style.DATA
        )
