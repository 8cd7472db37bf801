"""A figure that can be redrawn many times a second."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from io import BytesIO
from typing import Any

from matplotlib.artist import Artist
from matplotlib.colors import to_hex
from matplotlib.font_manager import findfont
from matplotlib.text import Text
from PIL import Image, ImageDraw, ImageFont

from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure

_MOST_BACKGROUNDS = 16  # each takes about a megabyte
_ASCENT = 14  # pixels of room above a label's baseline


class LiveFigure(Figure):
    """A figure whose marks are drawn over a stored picture of its axes, which is called blitting.

    Most of matplotlib's time goes to axes, ticks and legends. They are drawn again only when a
    limit or a label changes.
    """

    def __init__(self, width: float, height: float) -> None:
        super().__init__(width, height)
        self.marks: list[Artist] = []
        self._backgrounds: dict[Hashable, Any] = {}

    def redraw(self, draw: Callable[["LiveFigure"], None]) -> bytes:
        """Replace the marks with those that `draw` adds to the axes, and give a PNG."""
        for mark in self.marks:
            mark.remove()
        lasting = set(self._contents())
        try:
            draw(self)
        finally:
            added = [artist for artist in self._contents() if artist not in lasting]
            self.marks = sorted(added, key=Artist.get_zorder)
        self.raster.restore_region(self._background())
        for mark in self.marks:
            if not isinstance(mark, Text):
                self.draw_artist(mark)
        size = self.raster.get_width_height()
        picture = Image.frombytes("RGB", size, self.raster.buffer_rgba(), "raw", "RGBX")
        for mark in self.marks:
            if isinstance(mark, Text):
                _paste_label(picture, mark)
        stream = BytesIO()
        picture.save(stream, "png", compress_level=1)
        return stream.getvalue()

    def _contents(self) -> list[Artist]:
        return [artist for axes in self.axes for artist in axes.get_children()]

    def _background(self) -> Any:
        key = tuple(
            (axes.get_xlim(), axes.get_ylim(), axes.get_xlabel(), axes.get_visible())
            for axes in self.axes
        )
        if key not in self._backgrounds:
            if len(self._backgrounds) == _MOST_BACKGROUNDS:
                del self._backgrounds[next(iter(self._backgrounds))]
            for mark in self.marks:
                mark.set_visible(False)
            self.raster.draw()
            self._backgrounds[key] = self.raster.copy_from_bbox(self.bbox)
            for mark in self.marks:
                mark.set_visible(True)
        return self._backgrounds[key]


def label_width(text: str) -> float:
    """Give the width of a label, in pixels."""
    return _font().getlength(text)


def _paste_label(picture: Image.Image, label: Text) -> None:
    """Write a label from cached pictures of its words. matplotlib is slower."""
    words = [_rendered_word(f"{word} ") for word in label.get_text().split(" ")]
    x, y = label.get_transform().transform(label.get_position())
    if label.get_horizontalalignment() != "left":
        x -= sum(word.width for word in words) / 2
    left, top = round(x), round(picture.height - y) - _ASCENT
    for word in words:
        picture.paste(to_hex(label.get_color()), (left, top), word)
        left += word.width


@lru_cache(maxsize=4096)
def _rendered_word(text: str) -> Image.Image:
    mask = Image.new("L", (round(_font().getlength(text)), 2 * _ASCENT))
    ImageDraw.Draw(mask).text((0, _ASCENT), text, 255, _font(), anchor="ls")
    return mask


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(findfont("DejaVu Sans"), style.FONT_SIZE * style.DPI / 72)
