"""A text whose tokens are coloured by their divergence, as HTML and as a picture."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgb

from qlab.plot.kit import style
from qlab.plot.kit.figure import Figure, drawable
from qlab.support.text import printable

# The shades are fixed, so that two comparisons can be laid side by side.
_LIMITS = (0.01, 0.03, 0.1, 0.3, 1)
_OPACITIES = (0, 0.1, 0.22, 0.36, 0.52, 0.72)  # the paper shows through, be it light or dark
_TINT = to_rgb(style.HARM)
_KEY_TITLE = "KL divergence, in nats: "
_KEY = [
    (f" under {_LIMITS[0]} ", 0.0),
    *((f" {limit}+ ", float(limit)) for limit in _LIMITS),
]
_NEW_LINE = "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}"
_PART = "\N{MIDDLE DOT}"  # a token that holds only the first bytes of a character

_LETTERS_PER_LINE = 100
_LETTER_WIDTH, _LINE_HEIGHT = 0.08, 0.2  # in inches
_FONT_SIZE = _LETTER_WIDTH * 72 / 0.602  # a letter of DejaVu Sans Mono is 0.602 of its size wide


@dataclass(frozen=True)
class Passage:
    """Each token's text and divergence, and the place of the chosen one.

    The first token is not predicted, so `kl[i]` belongs to `texts[i + 1]`.
    """

    texts: Sequence[str]
    kl: Sequence[float]
    chosen: int

    def html(self) -> str:
        """Give the text in the theme's own colour. A token's number shows under the pointer."""
        key = "".join(f'<span style="{_background(kl)}">{text}</span>' for text, kl in _KEY)
        spans = []
        for index, (text, kl) in enumerate(self._shown()):
            frame = ";outline:2px solid currentColor" if index == self.chosen else ""
            title = f"token {index}: {f'KL {kl:.2g}' if index else 'not predicted'}"
            look = _background(kl) + frame
            spans.append(f'<span title="{title}" style="{look}">{escape(text)}</span>')
        look = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:monospace;line-height:1.6"
        box = "max-width:820px;padding:2px;margin-top:0.6em"
        return (
            f'<div style="{look};{box}">{_KEY_TITLE}{key}</div>'
            f'<div style="{look};{box}">{"".join(spans)}</div>'
        )

    def figure(self) -> Figure:
        """Draw the same on a grid of letters. A letter that the font lacks is spelled out."""
        pieces = [(_KEY_TITLE, 0.0), *_KEY, ("\n\n", 0.0)]
        chosen = len(pieces) + self.chosen
        pieces += [(drawable(text), kl) for text, kl in self._shown()]
        placed = list(_placed([text for text, _ in pieces]))
        lines = placed[-1][2] + 1
        width, height = _LETTER_WIDTH * _LETTERS_PER_LINE, _LINE_HEIGHT * lines
        figure = Figure(width + 0.24, height + 0.2)
        axes = figure.axes_at(0.12, 0.1, width, height)
        axes.set(xlim=(0, _LETTERS_PER_LINE), ylim=(lines, 0))
        axes.set_axis_off()
        look = {"color": style.INK, "fontfamily": "DejaVu Sans Mono", "fontsize": _FONT_SIZE}
        boxes = []
        for _, left, top, text in placed:
            right, bottom = left + len(text), top + 0.92
            boxes.append([(left, top), (right, top), (right, bottom), (left, bottom)])
            axes.text(left, top + 0.7, text, look, parse_math=False)
        fills = [(*_TINT, _opacity(pieces[index][1])) for index, *_ in placed]
        edges = [style.INK if index == chosen else "none" for index, *_ in placed]
        axes.add_collection(
            PolyCollection(boxes, facecolors=fills, edgecolors=edges, clip_on=False, gid="tokens")
        )
        return figure

    def _shown(self) -> Iterator[tuple[str, float]]:
        """Give each token something to see, since even a line break has a colour."""
        for text, kl in zip(self.texts, [0.0, *self.kl], strict=True):
            yield visible(text or _PART), kl


def visible(text: str) -> str:
    """Mark each line break, and spell out all other control characters."""
    return f"{_NEW_LINE}\n".join(map(printable, text.split("\n")))


def _opacity(kl: float) -> float:
    return _OPACITIES[bisect_right(_LIMITS, kl)]  # NaN gets the last


def _background(kl: float) -> str:
    red, green, blue = (round(255 * part) for part in _TINT)
    return f"background:rgba({red},{green},{blue},{_opacity(kl)})"


def _placed(texts: Sequence[str]) -> Iterator[tuple[int, int, int, str]]:
    """Break texts into lines. Give each part's text number, first column, line, and letters."""
    column = line = 0
    for index, text in enumerate(texts):
        for number, rest in enumerate(text.split("\n")):
            if number:
                column, line = 0, line + 1
            for start in range(0, len(rest), _LETTERS_PER_LINE):
                part = rest[start : start + _LETTERS_PER_LINE]
                if column + len(part) > _LETTERS_PER_LINE:
                    column, line = 0, line + 1
                yield index, column, line, part
                column += len(part)
