"""A map of layers by tensors, with each one's format and harm, above one row and one block."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch, Rectangle

from qlab.analysis.formats.block import Block
from qlab.analysis.formats.stored import StoredRow, StoredTensor
from qlab.plot.figures.block import BLOCK_LIMITS, block_legend, draw_block
from qlab.plot.kit import marks, style
from qlab.plot.kit.figure import drawable
from qlab.plot.kit.live import LiveFigure
from qlab.support.frozen import Array
from qlab.support.text import counted, percent, shorten

_MAP_LEFT, _MAP_BOTTOM = 1.55, 3.9  # in inches, as are the next two
_WIDEST_MAP, _TALLEST_MAP = 7.3, 7.0
_WIDEST_CELL, _CELL_HEIGHT, _LINE_HEIGHT = 0.6, 0.2, 0.19
_MOST_LAYERS_NAMED = 32
_LEGEND_COLUMNS = 2
# Light, so that a dark dot shows on each, and none like a clamp or a choice. The format with the
# most bytes gets the first.
_FILLS = ("#A9D3EE", "#E5B5D2", "#8FD6BD", "#B4ACE8", "#C9B79C", "#6FA8D6", "#C5DE8A", "#A9B4BA")
_FLOAT32_FILL = "#E6E6E6"
_HARM: dict[str, Any] = {"color": style.INK, "marker": "o"}


class TensorMap(LiveFigure):
    """The map, which stays as it is, and the axes for what is chosen in it.

    `harms` has the KL divergence that some of the tensors cause. It is the area of their dots.
    """

    def __init__(
        self, tensors: Collection[StoredTensor], harms: Mapping[str, float], *, has_twin: bool
    ) -> None:
        kinds = list(dict.fromkeys(each.kind for each in tensors))
        layers = sorted({each.layer for each in tensors}, key=lambda n: -1 if n is None else n)
        self.places = {t.tensor.name: (layers.index(t.layer), kinds.index(t.kind)) for t in tensors}
        formats = _by_format(tensors)
        width = min(_WIDEST_CELL * len(layers), _WIDEST_MAP)
        height = min(_CELL_HEIGHT * len(kinds), _TALLEST_MAP)
        legend_lines = math.ceil((len(formats) + bool(harms)) / _LEGEND_COLUMNS)
        super().__init__(9.0, _MAP_BOTTOM + height + 0.25 + _LINE_HEIGHT * legend_lines)

        self.map = self.axes_at(_MAP_LEFT, _MAP_BOTTOM, width, height)
        self._name_cells(layers, kinds, math.ceil(0.15 * len(kinds) / height))
        entries = self._fill_cells(formats)
        if harms:
            entries += self._draw_harms(harms, min(width / len(layers), height / len(kinds)))
        self.legend(
            handles=entries,
            loc="upper left",
            ncols=_LEGEND_COLUMNS,
            frameon=False,
            fontsize=style.FONT_SIZE,
            labelcolor=style.INK,
        )

        self.strip = self.axes_at(0.75, 2.2, 8.1, 1.05)
        self.strip.set_ylabel("weight")
        self.strip.yaxis.set_major_formatter(marks.tick_label)
        self.lane = marks.number_line(self.axes_at(0.75, 0.45, 8.1, 1.1), "real value")
        self.lane.set_ylim(BLOCK_LIMITS)
        self.lane.xaxis.set_major_formatter(marks.tick_label)
        shown = ["level", "clamp", "value in the block", *["becomes 0", "clipped"] * has_twin]
        self.add_legend({name: block_legend()[name] for name in shown}, self.get_figheight() - 1.92)

    def draw_choice(self, name: str) -> None:
        """Frame a tensor's cell, and hide the axes beneath until something is drawn in them."""
        x, y = self.places[name]
        look: dict[str, Any] = {"fill": False, "edgecolor": style.INK, "linewidth": 2}
        frame = Rectangle((x - 0.5, y - 0.5), 1, 1, gid="chosen", clip_on=False, zorder=6, **look)
        self.map.add_artist(frame)
        for part in (self.strip, self.lane, self.legends[-1]):
            part.set_visible(False)

    def draw_row(self, row: StoredRow, values: Array, column: int, title: str) -> None:
        """Draw a row's values inside each block's clamp, and mark the block of one column."""
        axes, reach = self.strip, float(np.abs(values).max())
        if row.scales:
            clamps = row.clamps()[: math.ceil(len(values) / row.width)]
            reach = max(reach, min(float(np.abs(clamps).max()), 2 * reach))
            edges = np.minimum(np.arange(len(clamps) + 1) * row.width, len(values)) - 0.5
            x, (low, high) = np.repeat(edges, 2)[1:-1], np.repeat(clamps, 2, axis=0).T
            axes.fill_between(x, low, high, color=style.RANGE_FILL, alpha=0.5, linewidth=0)
            for ends in (low, high):
                marks.line(axes, "clamps", x, ends, color=style.CLAMP, linewidth=1)
        chosen = row.columns(column) if row.scales else slice(column, column + 1)
        axes.axvspan(chosen.start - 0.5, chosen.stop - 0.5, color=style.CHANGE, zorder=1.5)
        dots = {"linestyle": "none", "marker": "o", "markersize": 3 if len(values) < 300 else 1.5}
        marks.line(axes, "row", np.arange(len(values)), values, color=style.DATA, **dots)
        reach = reach or 1.0
        axes.set(xlim=(-0.5, len(values) - 0.5), ylim=(-1.1 * reach, 1.1 * reach), visible=True)
        marks.left_label(axes, -0.5, 1.2 * reach, title)

    def draw_block(self, block: Block, title: str) -> None:
        """Draw one block, on an axis that takes in its values and the ends of a near clamp."""
        low, high = float(block.values.min()), float(block.values.max())
        far = 4 * max(-low, high)
        low, high = min(low, max(block.clamp[0], -far)), max(high, min(block.clamp[1], far))
        room = 0.05 * (high - low) or abs(high) or 1.0
        self.lane.set(xlim=(low - room, high + room), visible=True)
        self.legends[-1].set_visible(True)
        draw_block(self.lane, block, title)

    def _name_cells(self, layers: list[int | None], kinds: list[str], every: int) -> None:
        step = math.ceil(len(layers) / _MOST_LAYERS_NAMED)
        numbers = ["\N{EN DASH}" if layer is None else str(layer) for layer in layers]
        names = [kind.removeprefix("blk.N.").removesuffix(".weight") for kind in kinds]
        names = [shorten(drawable(name), 20) for name in names]
        self.map.set_xticks(range(0, len(layers), step), numbers[::step])
        self.map.set_yticks(range(0, len(kinds), every), names[::every], parse_math=False)
        self.map.set(xlim=(-0.5, len(layers) - 0.5), ylim=(len(kinds) - 0.5, -0.5), xlabel="layer")
        self.map.xaxis.labelpad = 1
        self.map.spines[:].set_visible(False)
        self.map.tick_params(length=0)

    def _fill_cells(self, formats: Mapping[str, list[StoredTensor]]) -> list[Any]:
        """Colour the cells, and give the legend's entries. Colours that come again are hatched."""
        corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
        looks = cycle((fill, hatch) for hatch in ("", "////", "xxxx") for fill in _FILLS)
        total = sum(each.stored_bytes for group in formats.values() for each in group)
        entries = []
        for name, group in formats.items():
            fill, hatch = (_FLOAT32_FILL, "") if name == "float32" else next(looks)
            look: dict[str, Any] = {"facecolor": fill, "edgecolor": style.PAPER, "hatch": hatch}
            cells = [corners + self.places[each.tensor.name] for each in group]
            self.map.add_collection(PolyCollection(cells, gid=name, **look), autolim=False)
            size = sum(each.stored_bytes for each in group)
            label = (
                f"{shorten(name, 20)}: {8 * size / sum(each.size for each in group):.3g} bits, "
                f"{counted(len(group), 'tensor')}, {percent(size / total)} of the bytes"
            )
            entries.append(Patch(label=label, **look))
        return entries

    def _draw_harms(self, harms: Mapping[str, float], inches: float) -> list[Any]:
        """Give the most harmful tensor a dot that fills its cell. So does one that gives NaN."""
        most = max(filter(math.isfinite, harms.values()), default=0.0)
        shares = [harm / (most or 1) if math.isfinite(harm) else 1 for harm in harms.values()]
        x, y = np.transpose([self.places[name] for name in harms])
        points = 0.9 * 72 * inches
        self.map.scatter(x, y, np.multiply(shares, points**2), gid="harm", linewidths=0, **_HARM)
        label = f"harm, by area: this is a KL divergence of {most:.2g}"
        look = {"markersize": points, "markeredgewidth": 0, "linestyle": "none", **_HARM}
        return [marks.sample_line(label=label, **look)]


def _by_format(tensors: Collection[StoredTensor]) -> dict[str, list[StoredTensor]]:
    """Group tensors by their format, starting with the format that has the most bytes."""
    groups = defaultdict(list)
    for each in tensors:
        groups[each.format_name].append(each)
    return dict(sorted(groups.items(), key=lambda pair: -sum(t.stored_bytes for t in pair[1])))
