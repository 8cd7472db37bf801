"""A layer's latent weights against their grid and clamp, and what they did over the steps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from qlab.plot.kit import marks, style
from qlab.plot.kit.live import LiveFigure
from qlab.support.frozen import Array

_BINS = 120
_MOST_LEVELS_DRAWN = 40
_LEVEL_LINE: dict[str, Any] = {"color": style.RANGE, "linewidth": 1.0}
_FLIPPING: dict[str, Any] = {"facecolor": style.INK, "linewidth": 0}
_NO_GRADIENT: dict[str, Any] = {"facecolor": style.HARM, "linewidth": 0}
_PAST_THE_CLAMP: dict[str, Any] = {**style.WASTED_BAR, "edgecolor": style.RULE, "zorder": 0}


def training_figure(losses: Mapping[int, float], best_step: int, last_step: int) -> LiveFigure:
    """Make the axes: the histogram above, and three over the steps. The loss never changes."""
    figure = LiveFigure(9.0, 5.3)
    histogram = figure.axes_at(0.7, 2.85, 8.1, 1.9)
    histogram.set(xlabel="latent weight, in steps of its grid: w / s", ylabel="weights")
    titles = ("most flipping: w / s", "scale / its first value", "held-back loss")
    for column, title in enumerate(titles):
        axes = figure.axes_at(0.7 + 3.0 * column, 0.5, 2.1, 1.65)
        axes.set(xlabel="step", ylabel=title, xlim=(0, max(last_step, 1)))
    axes.plot(list(losses), list(losses.values()), color=style.DATA)
    axes.plot(best_step, losses[best_step], "o", color=style.DATA, clip_on=False)
    axes.set_ylim(0, 1.1 * max(filter(np.isfinite, losses.values()), default=0) or 1)
    figure.add_legend(
        {
            "weights": Patch(**style.DATA_BAR),
            "flipping back and forth": Patch(**_FLIPPING),
            "no gradient": Patch(**_NO_GRADIENT),
            "level": marks.sample_line(**_LEVEL_LINE),
            "clamp": marks.sample_line(**style.BOUND_LINE),
            "best step": marks.sample_line(color=style.DATA, marker="o", linewidth=0),
        }
    )
    return figure


def draw_histogram(
    figure: LiveFigure,
    latent: Array,
    kinds: tuple[Array, Array],
    levels: Array,
    clamp: tuple[float, float],
    reach: tuple[float, float],
) -> None:
    """Draw the weights that lie within `reach`. `kinds` marks the flipping and the clamped ones."""
    axes, (flipping, clamped) = figure.axes[0], kinds
    edges = np.linspace(*reach, _BINS + 1)
    parts = {
        "weights": (latent, style.DATA_BAR),
        "flipping": (latent[flipping], _FLIPPING),
        "no gradient": (latent[clamped], _NO_GRADIENT),
    }
    for name, (values, look) in parts.items():
        marks.columns(axes, name, edges, np.histogram(values, edges)[0], **look)
    top = marks.roomy_limit(1.05 * np.histogram(latent, edges)[0].max(), 4)
    axes.set(xlim=reach, ylim=(0, top))
    shown = levels[(reach[0] <= levels) & (levels <= reach[1])]
    for level in shown if len(shown) <= _MOST_LEVELS_DRAWN else ():
        marks.line(axes, "level", [level, level], [0, top], **_LEVEL_LINE)
    for bound, edge in zip(clamp, reach, strict=True):
        if reach[0] < bound < reach[1]:
            marks.columns(axes, "past the clamp", [bound, edge], [top], **_PAST_THE_CLAMP)
            marks.line(axes, "clamp", [bound, bound], [0, top], **style.BOUND_LINE)


def draw_over_steps(
    figure: LiveFigure, step: int, steps: Sequence[int], paths: Array, growths: Array, levels: Array
) -> None:
    """Draw some latent weights and the scales, a row for each of `steps`, and mark one step."""
    _, of_paths, of_scales, _ = figure.axes
    _draw_curves(of_paths, "path", steps, paths, style.INK, 0.55)
    _draw_curves(of_scales, "scale", steps, growths, style.RANGE, 0.02)
    low, high = of_paths.get_ylim()
    shown = levels[(low <= levels) & (levels <= high)]
    for level in shown if len(shown) <= _MOST_LEVELS_DRAWN else ():
        marks.line(of_paths, "level", of_paths.get_xlim(), [level, level], **_LEVEL_LINE)
    for axes in figure.axes[1:]:
        marks.line(axes, "step", [step, step], axes.get_ylim(), **style.SECOND_LINE)


def _draw_curves(
    axes: Axes, name: str, steps: Sequence[int], curves: Array, color: str, margin: float
) -> None:
    axes.set_ylim(curves.min() - margin, curves.max() + margin)
    for curve in curves.T:
        marks.line(axes, name, steps, curve, color=color, linewidth=0.8)
