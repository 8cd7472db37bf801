"""A figure that shows itself in a notebook, and the axes that all pictures share."""

from collections.abc import Mapping
from io import BytesIO

import numpy as np
from matplotlib import figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import findfont, get_font
from PIL import Image

from qlab.plot.kit import style
from qlab.support.frozen import Array


class Figure(figure.Figure):
    """A figure that needs no pyplot, so nothing global is set and nothing is shown twice."""

    def __init__(self, width: float, height: float, summary: str = "") -> None:
        super().__init__((width, height), dpi=style.DPI, facecolor=style.PAPER)
        self.set_layout_engine("none")  # whatever the user's settings say
        self.summary = summary
        self.raster = FigureCanvasAgg(self)

    def axes_at(self, left: float, bottom: float, width: float, height: float) -> Axes:
        """Add axes at a place given in inches."""
        across, up = self.get_size_inches()
        axes = self.add_axes((left / across, bottom / up, width / across, height / up))
        axes.set_facecolor("none")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(style.FAINT)
        axes.tick_params(colors=style.FAINT, labelcolor=style.INK, labelsize=style.FONT_SIZE)
        for label in (axes.xaxis.label, axes.yaxis.label, axes.title):
            label.set(color=style.INK, fontsize=style.FONT_SIZE)
        return axes

    def pixels(self) -> Array:
        """Draw the figure, and give its rows of (red, green, blue, alpha)."""
        self.raster.draw()
        return np.array(self.raster.buffer_rgba())

    def add_heading(self, legend: Mapping[str, Artist]) -> None:
        """Write the summary at the top left, with a legend below it."""
        self.suptitle(
            self.summary,
            x=0.015,
            y=1 - 0.1 / self.get_figheight(),
            horizontalalignment="left",
            fontsize=style.FONT_SIZE + 2,
            fontweight="bold",
            color=style.INK,
            parse_math=False,
        )
        self.add_legend(legend, below_top=0.3)

    def add_legend(self, entries: Mapping[str, Artist], below_top: float = 0.0) -> None:
        """Add a one-line legend, some inches below the top left corner."""
        self.legend(
            entries.values(),
            entries.keys(),
            loc="upper left",
            bbox_to_anchor=(0.008, 1 - below_top / self.get_figheight()),
            ncols=len(entries),
            frameon=False,
            fontsize=style.FONT_SIZE,
            labelcolor=style.INK,
        )

    def _repr_png_(self) -> bytes:
        return small_png(self.pixels())

    def __repr__(self) -> str:
        return f"<Figure: {self.summary}>"


def drawable(text: str) -> str:
    """Spell out each letter that the pictures' font lacks. It would be drawn as an empty box."""
    font = get_font(findfont("DejaVu Sans Mono"))
    return "".join(
        char if char.isascii() or font.get_char_index(ord(char)) else ascii(char)[1:-1]
        for char in text
    )


def small_png(pixels: Array) -> bytes:
    """Encode a picture with 256 colours, which keeps stored notebooks small."""
    stream = BytesIO()
    Image.fromarray(pixels).convert("RGB").quantize(256).save(stream, "png", optimize=True)
    return stream.getvalue()
