"""One block's values against its grid and its clamp."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Rectangle

from qlab.analysis.formats.block import Block
from qlab.plot.kit import marks, style
from qlab.support.frozen import Array

BLOCK_LIMITS = (-0.95, 0.9)  # of the vertical axis, which leaves room for words above and below

_MOST_DOTS = 96
_BELOW, _ABOVE = -0.86, 0.6  # where words stand
_REACH = 0.5  # of the levels and the clamp, up and down
_LOWEST_BAR = 0.05  # of the histogram's highest, so that a lone outlier shows
_LEVEL: dict[str, Any] = {"color": style.RANGE, "linewidth": 0.7}
_DOT: dict[str, Any] = {"linestyle": "none", "marker": "o", "markersize": 3.2, "zorder": 5}
_DOTS: dict[str, dict[str, Any]] = {
    "rounded": {**_DOT, "color": style.DATA},
    "zeroed": {**_DOT, "color": style.INK, "markerfacecolor": style.PAPER, "markeredgewidth": 0.7},
    "clipped": {**_DOT, "color": style.CLAMP, "marker": "D", "markersize": 4.5, "zorder": 6},
}


def block_legend() -> dict[str, Artist]:
    """Give the legend's entries for what `draw_block` and `draw_spread` draw."""
    upright = {"linestyle": "none", "marker": "|", "markersize": 11}
    return {
        "whole tensor": Patch(facecolor=style.DATA_FILL),
        "level": marks.sample_line(color=style.RANGE, **upright),
        "clamp": marks.sample_line(color=style.CLAMP, markeredgewidth=2.2, **upright),
        "value in the block": marks.sample_line(**_DOTS["rounded"]),
        "becomes 0": marks.sample_line(**_DOTS["zeroed"]),
        "clipped": marks.sample_line(**_DOTS["clipped"]),
    }


def draw_block(axes: Axes, block: Block, title: str = "") -> None:
    """Draw a block's levels, its clamp, and each value with a line to the level that it becomes.

    Real values run across `axes`, whose x limits must be set, and whose y limits are
    `BLOCK_LIMITS`. The values go from the top down in their order. Of a large block only some
    are drawn, with the least, the greatest and clipped ones among them.
    """
    left, right = axes.get_xlim()
    levels = block.levels[(left <= block.levels) & (block.levels <= right)].astype(np.float64)
    pixels = np.floor((levels - left) / (right - left) * axes.bbox.width)
    levels = levels[np.unique(pixels, return_index=True)[1]]  # one for each pixel is enough
    # Where they crowd they are shorter, so that they do not hide the histogram.
    gaps = np.diff(levels, prepend=-np.inf, append=np.inf) / (right - left) * axes.bbox.width
    tops = np.where(np.minimum(gaps[:-1], gaps[1:]) < 4, -0.6 * _REACH, _REACH)
    _segments(axes, "levels", (levels, levels), (-_REACH, tops), **_LEVEL)
    _draw_clamp(axes, block.clamp)
    marks.left_label(axes, left, _ABOVE, title)

    kinds = {"clipped": block.clipped, "zeroed": block.zeroed & ~block.clipped}
    kinds["rounded"] = ~(block.clipped | block.zeroed)
    heights = np.linspace(0.85 * _REACH, -0.85 * _REACH, len(block.values))
    some = [_evenly(np.arange(len(heights))), _evenly(np.flatnonzero(block.clipped))]
    drawn = np.unique(np.concatenate([*some, [block.values.argmin(), block.values.argmax()]]))
    for kind, look in _DOTS.items():
        shown = drawn[kinds[kind][drawn]]
        x, y = block.values[shown], heights[shown]
        moves = (x, block.decoded[shown])
        _segments(axes, f"{kind} to", moves, (y, y), color=look["color"], linewidth=0.6, zorder=3)
        marks.line(axes, kind, x, y, **look)


def reach_for(blocks: Iterable[Block], magnitude: float) -> float:
    """Give an axis limit that takes in a tensor's largest magnitude, and the clamps near it."""
    ends = [abs(end) for block in blocks for end in block.clamp if abs(end) <= 2 * magnitude]
    return 1.06 * max([magnitude, *ends])


def draw_spread(axes: Axes, histogram: tuple[Array, Array]) -> None:
    """Draw a tensor's (counts, edges) behind a block. Heights go by the count's square root."""
    counts, edges = histogram
    heights = np.where(
        counts > 0, np.maximum(np.sqrt(counts / (counts.max() or 1)), _LOWEST_BAR), 0
    )
    look = {"facecolor": style.DATA_FILL, "linewidth": 0}
    marks.columns(axes, "tensor", edges, 2 * _REACH * heights, base=-_REACH, **look)


def _draw_clamp(axes: Axes, clamp: marks.Span) -> None:
    """Draw the range as a bar under the levels, and its two ends with their numbers."""
    left, right = axes.get_xlim()
    low, high = np.clip(clamp, left, right)
    axes.add_artist(
        Rectangle((low, -_REACH - 0.1), high - low, 0.1, gid="range", **style.RANGE_BAR)
    )
    look = {"color": style.CLAMP, "linewidth": 2.2, "zorder": 4}
    _segments(axes, "clamp", (clamp, clamp), (-_REACH - 0.1, _REACH), **look)
    first, last = (
        f"{'← ' if end < left else ''}{marks.short_number(end)}{' →' if end > right else ''}"
        for end in clamp
    )
    letter = (right - left) / axes.bbox.width * style.LETTER_WIDTH
    if high - low > letter * (len(first) + len(last)):
        marks.label(axes, low, _BELOW, first, style.CLAMP)
        marks.label(axes, high, _BELOW, last, style.CLAMP)
    else:
        marks.label(axes, (low + high) / 2, _BELOW, f"{first} to {last}", style.CLAMP)


def _segments(axes: Axes, name: str, x: tuple[Any, Any], y: tuple[Any, Any], **look: Any) -> None:
    """Draw from (x[0], y[0]) to (x[1], y[1]), for each entry of those, as one line with gaps."""
    x0, x1, y0, y1, gap = np.broadcast_arrays(*x, *y, np.nan)
    across, up = np.column_stack([x0, x1, gap]), np.column_stack([y0, y1, gap])
    marks.line(axes, name, across.ravel(), up.ravel(), solid_capstyle="butt", **look)


def _evenly(indices: Array) -> Array:
    """Thin out indices to as many as can be told apart."""
    return indices.take(np.linspace(0, len(indices) - 1, min(len(indices), _MOST_DOTS), dtype=int))
