"""Which layers harm the output most, and why."""

from typing import Any

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from qlab.analysis.compare.language.result import LanguageComparison, TensorHarm
from qlab.analysis.compare.result import CAUSES, Comparison, LayerError, output_figure
from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure
from qlab.support.errors import Error, check_type
from qlab.support.text import shorten

_ROW, _HEAD, _FOOT = 0.24, 1.15, 0.15  # inches
_MOST_ROWS = 20
_PALE = 0.35  # the bar of an estimate
_LOOKS: tuple[dict[str, Any], ...] = (
    {"facecolor": style.INK},
    style.RANGE_BAR,
    {"facecolor": style.CLAMP},
)


def ranking(comparison: Comparison) -> Figure:
    """Plot each layer's share of the noise at the output, split as its own error is by cause.

    For language models it is each tensor's share of the KL divergence.
    """
    check_type("comparison", comparison, Comparison, "qlab.compare(float_graph, graph, data)")
    if not comparison.layers:
        raise Error(f"There is no ranking to draw. {comparison.verdict}")
    title, measure = comparison.summary, "noise at the output, each layer"
    if isinstance(comparison, LanguageComparison):
        title = f"{shorten(comparison.graph.name)}: a KL divergence of {comparison.kl}"
        measure = "KL divergence, each tensor"
    noise, figures = zip(*map(_harm, comparison.worst_first), strict=True)
    layers = comparison.worst_first[:_MOST_ROWS]
    parts = np.array(noise[:_MOST_ROWS]) / (sum(noise) or 1)
    parts *= [layer.cause != "none" for layer in layers]
    height, rows = _ROW * len(layers), range(len(layers))
    figure = Figure(9.0, _HEAD + height + _FOOT, title)
    axes = figure.axes_at(2.2, _FOOT, 6.5, height)
    left = np.zeros(len(layers))
    for cause, look in zip(CAUSES, _LOOKS, strict=True):
        widths = parts * [layer.shares[cause] for layer in layers]
        bars = axes.barh(rows, widths, 0.7, left, gid=cause, **look)
        for bar, layer in zip(bars, layers, strict=True):
            bar.set_alpha(_PALE if layer.is_estimate else None)
        left += widths
    right = 1.15 * left.max() or 1
    for row, layer in enumerate(layers):
        words = "no error" if layer.cause == "none" else figures[row]
        look = {"color": style.FAINT, "fontsize": style.FONT_SIZE, "verticalalignment": "center"}
        axes.text(left[row] + 0.01 * right, row, words, **look)
    axes.set(xlim=(0, right), ylim=(len(layers) - 0.5, -0.5))
    estimates = sum(layer.is_estimate for layer in comparison.layers)
    note = f" ({estimates:,} of {len(noise):,} are estimated)" if estimates else ""
    axes.set_xlabel(f"share of the {measure} being quantized alone{note}")
    axes.set_yticks(rows, [shorten(layer.name, 26) for layer in layers], parse_math=False)
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(left=False, bottom=False, labeltop=True, labelbottom=False)
    axes.xaxis.set_label_position("top")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xticks([tick for tick in axes.get_xticks() if tick <= min(right, 1.001)])
    figure.add_heading({cause: Patch(**look) for cause, look in zip(CAUSES, _LOOKS, strict=True)})
    return figure


def _harm(layer: LayerError) -> tuple[float, str]:
    """Give a layer's harm as a number that adds up over the layers, and in words."""
    if isinstance(layer, TensorHarm):
        return float(np.nan_to_num(layer.kl.value, nan=1e30, posinf=1e30)), f"{layer.kl.value:.2g}"
    words = f"{output_figure(layer)} dB" + ", estimated" * layer.is_estimate
    return 10 ** -(np.clip(layer.output_sqnr, -300, 300) / 10), words
