"""What a view shows for one set of values of its controls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

from qlab.plot.graph.drawing import Drawing
from qlab.plot.kit.live import LiveFigure
from qlab.records import Decision
from qlab.support.text import number, printable, text_table

_CELL = "padding:0 1.2em 0 0;text-align:left;vertical-align:top"


@dataclass(frozen=True)
class Scene:
    """A verdict in one sentence, the numbers behind it, and a picture.

    The picture is either `draw`, a function that draws on the view's figure, or a graph's
    `drawing`. `facts` are (label, text) rows. `source` is code to show beneath.
    """

    verdict: str
    facts: Sequence[tuple[str, str]] = ()
    decision: Decision | None = None
    draw: Callable[[LiveFigure], None] | None = None
    drawing: Drawing | None = None
    source: str = ""

    @property
    def rows(self) -> list[tuple[str, str]]:
        """The pass's checks, one by one, and then the other facts."""
        checks = self.decision.checks if self.decision else ()
        return [*(("✓ holds" if c.passed else "✗ fails", str(c)) for c in checks), *self.facts]

    def text(self) -> str:
        """Give the words as plain text."""
        return "\n".join(filter(None, [printable(self.verdict), text_table(self.rows)]))

    def html(self) -> str:
        """Give the words as HTML that takes its colours from the notebook's theme."""
        rows = "".join(
            f'<tr><td style="{_CELL};white-space:nowrap">{safe_html(name)}</td>'
            f'<td style="{_CELL}">{safe_html(value)}</td></tr>'
            for name, value in self.rows
        )
        return (
            '<div style="line-height:1.5;overflow-wrap:anywhere">'
            f"<b>{safe_html(self.verdict)}</b><table>{rows}</table></div>"
        )


def code_block(code: str) -> str:
    """Give code as HTML."""
    look = "line-height:1.35;margin:0.5em 0;font-size:90%;"
    look += "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere"
    return f'<pre style="{look}">{escape(code)}</pre>'


def codes_and_values(
    codes: tuple[int, int], values: tuple[float, float], unlike: float | None = None
) -> str:
    """Give a span of codes with its real values, in enough digits to tell them from `unlike`."""
    low, high = (number(value, unlike) for value in values)
    return f"codes {codes[0]} to {codes[1]} mean {low} to {high}"


def verdict_of(decision: Decision) -> str:
    """Give a decision without its reasons, which a scene lists below."""
    return f"{decision.action[:1].upper()}{decision.action[1:]}? {decision.answer}."


def safe_html(text: str) -> str:
    """Give any text, such as a name from a file, as HTML that shows just that text."""
    return escape(printable(text))
