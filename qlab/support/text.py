"""Small helpers for the text and HTML forms of results."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import groupby

_LONGEST_QUOTE = 60


def join_words(words: Iterable[object], conjunction: str = "and") -> str:
    """Join as prose does: "a, b and c"."""
    *others, last = [str(word) for word in words] or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def counted(count: int, noun: str) -> str:
    """Give "1 node" or "2 nodes"."""
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shorten(name: str, width: int = 48) -> str:
    """Cut the middle out of a long name. Converters put what differs at either end."""
    name = printable(name)
    if len(name) <= width:
        return name
    kept = (width - 3) // 2
    return f"{name[:kept]}...{name[-kept:]}"


def quoted(value: object) -> str:
    """Give a value as a message names it: its repr, or only its type if that would be long."""
    text = repr(value)
    if isinstance(value, str) or (len(text) <= _LONGEST_QUOTE and "\n" not in text):
        return text
    return f"<{type(value).__name__}>"


def number(value: float, unlike: float | None = None) -> str:
    """Format a number in six digits, or in more if it would otherwise look like `unlike`."""
    value = value + 0.0  # turns -0.0 into 0.0
    digits = 6
    if unlike is not None and value != unlike:
        while digits < 17 and f"{value:.{digits}g}" == f"{unlike:.{digits}g}":
            digits += 1
    return f"{value:.{digits}g}"


def percent(share: float) -> str:
    """Format a share from 0 to 1 as a percentage. A tiny one gives "<0.01%", and not "0%"."""
    return "<0.01%" if 0 < share < 1e-4 else f"{100 * share:.{2 if share < 0.1 else 3}g}%"


def abridged(
    rows: Sequence[tuple[str, ...]], most: int, named: Iterable[int] = ()
) -> list[tuple[str, ...]]:
    """Keep at most `most` rows, in their order. A row of its own counts those in each gap.

    The rows at the positions `named` go before all others, so that a table never hides what its
    headline speaks of. The rest are taken from the top.

    >>> abridged([("a",), ("b",), ("c",), ("d",)], 2, named=[3])
    [('a',), ('(2 more)',), ('d',)]
    """
    kept = set(list(dict.fromkeys([*named, *range(most)]))[:most])
    shown: list[tuple[str, ...]] = []
    for is_kept, positions in groupby(range(len(rows)), kept.__contains__):
        run = [rows[position] for position in positions]
        shown += run if is_kept else [(f"({len(run):,} more)", *[""] * (len(run[0]) - 1))]
    return shown


def text_table(rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in left-aligned columns."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Make a table that takes its colours from the notebook's theme. All text is escaped."""

    def row_of(tag: str, cells: Iterable[object]) -> str:
        start = f'<{tag} style="text-align:left">'
        return f"<tr>{''.join(f'{start}{escape(printable(str(c)))}</{tag}>' for c in cells)}</tr>"

    body = "".join(row_of("td", row) for row in rows)
    table = f"<table><thead>{row_of('th', header)}</thead><tbody>{body}</tbody></table>"
    # The classes keep Jupyter from taking the text between two dollar signs for a formula.
    start = '<div class="tex2jax_ignore mathjax_ignore">'
    return f"{start}<p>{escape(printable(caption))}</p>{table if body else ''}</div>"
