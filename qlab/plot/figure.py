"""A figure that shows itself in a notebook, and the axes that all pictures share."""

from io import BytesIO

import numpy as np
from matplotlib import figure
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from qlab.frozen import Array
from qlab.plot import style


class Figure(figure.Figure):
    """A figure that needs no pyplot, so nothing global is set and nothing is shown twice."""

    def __init__(self, width: float, height: float, summary: str = "") -> None:
        super().__init__((width, height), dpi=style.DPI, facecolor=style.PAPER)
        self.set_layout_engine("none")  # whatever the user's settings say
        self.summary = summary
        FigureCanvasAgg(self)

    def axes_at(self, left: float, bottom: float, width: float, height: float) -> Axes:
        """Add axes at a place given in inches."""
        across, up = self.get_size_inches()
        axes = self.add_axes((left / across, bottom / up, width / across, height / up))
        axes.set_facecolor("none")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(style.FAINT)
        axes.tick_params(colors=style.FAINT, labelcolor=style.INK, labelsize=style.FONT_SIZE)
        for label in (axes.xaxis.label, axes.yaxis.label):
            label.set(color=style.INK, fontsize=style.FONT_SIZE)
        return axes

    def pixels(self) -> Array:
        """Draw the figure, and give its rows of (red, green, blue, alpha)."""
        canvas = FigureCanvasAgg(self)
        canvas.draw()
        return np.asarray(canvas.buffer_rgba())

    def _repr_png_(self) -> bytes:
        return small_png(self.pixels())

    def __repr__(self) -> str:
        return f"<Figure: {self.summary}>"


def small_png(pixels: Array) -> bytes:
    """Encode a picture with 256 colours, which keeps stored notebooks small."""
    stream = BytesIO()
    Image.fromarray(pixels).convert("RGB").quantize(256).save(stream, "png", optimize=True)
    return stream.getvalue()
