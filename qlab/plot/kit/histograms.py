"""Drawing a tensor's values before the clamp, with the clipped ones set apart."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch, Polygon

from qlab.plot.kit import style
from qlab.plot.kit.marks import Span
from qlab.support.frozen import Array

_LOOKS: dict[str, dict[str, Any]] = {
    "kept": {"facecolor": style.DATA, "linewidth": 0},
    "cut": {"facecolor": style.DATA_FILL, "linewidth": 0},
    "clipped": {"facecolor": style.CLAMP, "linewidth": 0},
}


def histogram_legend() -> dict[str, Artist]:
    """Give the legend's entries for the three kinds of value in a histogram."""
    titles = ("values before the clamp", "cut by the activation, as in float", "clipped")
    return {title: Patch(**look) for title, look in zip(titles, _LOOKS.values(), strict=True)}


def draw_histogram(
    axes: Axes,
    histogram: tuple[Array, Array],
    kept: Span,
    activation: Span,
    *,
    base: float,
    height: float,
    bars: int,
    lowest_bar: float,
) -> None:
    """Draw (counts, edges) in at most so many bars. Heights go by the count's square root.

    Values within `kept` pass the clamp. The others are clipped, if they lie within `activation`.
    No bar is below `lowest_bar` of the highest, so that a lone outlier shows.
    """
    counts, edges = histogram
    centres = (edges[1:] + edges[:-1]) / 2
    is_kept = (kept[0] <= centres) & (centres <= kept[1])
    is_clipped = ~is_kept & (activation[0] <= centres) & (centres <= activation[1])
    kinds = np.select([is_kept, is_clipped], [0, 2], default=1)
    # A bar joins neighbouring bins, but never those of two kinds.
    joined = np.arange(len(counts)) // math.ceil(len(counts) / bars)
    starts = np.flatnonzero(np.diff(joined, prepend=-1) | np.diff(kinds, prepend=-1))
    means = np.add.reduceat(counts, starts) / np.diff(starts, append=len(counts))
    heights = np.where(means > 0, np.maximum(np.sqrt(means / (means.max() or 1)), lowest_bar), 0)
    x = np.repeat(np.append(edges[starts], edges[-1]), 2)
    for kind, (name, look) in enumerate(_LOOKS.items()):
        if (own := heights * (kinds[starts] == kind)).any():
            y = base + height * np.concatenate([[0], np.repeat(own, 2), [0]])
            axes.add_artist(Polygon(np.column_stack([x, y]), gid=name, zorder=2, **look))
