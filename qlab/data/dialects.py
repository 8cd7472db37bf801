"""Finding how a table is written: what parts its cells, and what marks its decimals."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass

from qlab.support.errors import Error

_SPACES = " "  # as a delimiter, any run of white space
_LINES_TRIED, _CHARACTERS_TRIED = 200, 1 << 17  # in each dialect, before one is chosen

Line = tuple[int, str]  # with its number


@dataclass(frozen=True)
class Dialect:
    """A delimiter and a decimal mark."""

    delimiter: str
    mark: str

    def cells(self, line: str) -> list[str]:
        """Split a line, and drop the empty cells at its end."""
        if self.delimiter == _SPACES:
            return [cell.strip('"') for cell in line.split()]
        try:
            cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        except csv.Error:  # a long line without this delimiter is too large for one cell
            return [line]
        while cells and not cells[-1].strip():
            cells.pop()
        return cells

    def numbers(self, cells: Sequence[str]) -> list[float] | None:
        """Give the cells' values, or None unless all are numbers."""
        text = "\n".join(cells)
        if "_" in text or (self.mark == "," and "." in text):  # Python would take 1_2 for 12
            return None
        try:
            return list(map(float, text.replace(self.mark, ".").split("\n")))
        except ValueError:
            return None

    def count_numbers(self, cells: Sequence[str]) -> int:
        """Count the cells that are numbers."""
        return sum(self.numbers([cell]) is not None for cell in cells)


_DIALECTS = [Dialect(delimiter, mark) for delimiter in (*",;\t|", _SPACES) for mark in ".,"]


def dialect_of(lines: Sequence[Line], values_per_sample: int | None) -> Dialect:
    """Give the dialect in which most of the first lines are numbers.

    "1,5" may be one number or two. Then the reading whose rows are whole samples is taken.
    """
    start: list[Line] = []
    characters = 0
    for number, line in lines[:_LINES_TRIED]:
        if characters < _CHARACTERS_TRIED or len(start) < 8:
            start.append((number, line))
            characters += len(line)
    rows = {dialect: _rows_of_numbers(dialect, start) for dialect in _DIALECTS}
    if not (most := max(map(len, rows.values()))):  # single cells then tell what was meant
        return max(_DIALECTS, key=lambda d: sum(d.count_numbers(d.cells(s)) for _, s in start))
    tied = [dialect for dialect in _DIALECTS if len(rows[dialect]) == most]
    by_width = {max(width for _, width in rows[dialect]): dialect for dialect in reversed(tied)}
    if len(by_width) == 1:
        return _with_late_mark(tied, lines[len(start) :])
    if values_per_sample in by_width:
        return by_width[values_per_sample]
    number, _ = max(rows[tied[0]], key=lambda row: row[1])
    cells = tied[0].cells(dict(start)[number])
    raise Error(
        f"In line {number}, the comma of {','.join(cells[:2])!r} may part two numbers or be a "
        "decimal comma. Use decimal points, or put each sample on a line of its own."
    )


def _rows_of_numbers(dialect: Dialect, lines: Sequence[Line]) -> list[tuple[int, int]]:
    """Give the line number and the width of each row whose filled cells are all numbers."""
    rows = ((number, [c for c in dialect.cells(line) if c.strip()]) for number, line in lines)
    return [(number, len(cells)) for number, cells in rows if dialect.numbers(cells)]


def _with_late_mark(tied: Sequence[Dialect], rest: Sequence[Line]) -> Dialect:
    """Whole numbers at the start say nothing about the decimal mark. The first fraction does."""
    with_comma = Dialect(tied[0].delimiter, ",")
    if with_comma in tied and with_comma.delimiter != ",":
        for _, line in rest:
            if "." in line or "," in line:
                return tied[0] if "." in line else with_comma
    return tied[0]
