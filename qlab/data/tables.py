"""Numbers in CSV and text files, as spreadsheets and people write them."""

import csv
import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qlab.errors import Error
from qlab.frozen import Array
from qlab.storage import PathLike, read_file, write_file
from qlab.text import counted, printable, shorten

_SPACES = " "  # as a delimiter, any run of white space
_DIALECTS = [(delimiter, mark) for delimiter in (",", ";", "\t", "|", _SPACES) for mark in ".,"]
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+({point}\d+|\.)?|{point}\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.A
    )
    for mark, point in ((".", r"\."), (",", ","))
}
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_COMMENT = re.compile(r"\s*#(\s|$)")  # but not a spreadsheet's #DIV/0!
_LINES_TRIED = 200  # in each dialect, before one is chosen
_SURELY_A_HEADER = 8  # columns that are numbered 0, 1, 2, ..., as pandas writes them

Row = tuple[int, list[str]]  # with its line number


@dataclass(frozen=True)
class _Reading:
    """The start of a file, read in one dialect."""

    delimiter: str
    mark: str
    rows: list[Row]

    def is_numbers(self, cells: list[str]) -> bool:
        return all(map(_NUMBER[self.mark].fullmatch, cells))

    @property
    def numbers(self) -> list[list[str]]:
        return [cells for _, cells in self.rows if self.is_numbers(cells)]

    @property
    def merit(self) -> tuple[int, int]:
        """Whole rows of numbers count most. With none, single cells tell what was meant."""
        cells = (cell for _, cells in self.rows for cell in cells)
        return len(self.numbers), 0 if self.numbers else sum(self.is_numbers([c]) for c in cells)


def read_table(path: PathLike, values_per_sample: int | None = None) -> Array:
    """Give a file's rows of numbers, without any title, header, comments and blank rows.

    "1,5" may be one number or two. The reading whose rows are whole samples is taken.
    """
    content = read_file(path)
    text = content.decode(json.detect_encoding(content), "replace").replace("\N{MINUS SIGN}", "-")
    if "\0" in text:
        raise Error(f"{path} is no text, array or image. If it holds raw values, name it .bin.")
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    lines = [(number, line) for number, line in lines if not _COMMENT.match(line)]
    try:
        readings = [_Reading(*each, _rows(lines[:_LINES_TRIED], each[0])) for each in _DIALECTS]
        start = _likeliest(readings, values_per_sample)
        # Whole numbers at the start say nothing about the decimal mark.
        marks = start.mark if _has_fractions(start.rows) else ".,"
        rows = _rows(lines, start.delimiter)
        whole = [_Reading(start.delimiter, mark, rows) for mark in marks]
        return _as_numbers(max(whole, key=lambda reading: reading.merit))
    except (Error, csv.Error) as problem:
        raise Error(f"Cannot read the table {path}: {problem}") from None


def _has_fractions(rows: list[Row]) -> bool:
    return any(re.fullmatch(r"[+-]?\d*[.,]\d.*", cell) for _, cells in rows for cell in cells)


def _rows(lines: list[tuple[int, str]], delimiter: str) -> list[Row]:
    rows = []
    for number, line in lines:
        cells = (
            line.split()
            if delimiter == _SPACES
            else next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        )
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((number, cells))
    # A spreadsheet may keep empty columns at the left, too.
    margin = min((next(i for i, cell in enumerate(cells) if cell) for _, cells in rows), default=0)
    return [(number, cells[margin:]) for number, cells in rows]


def _likeliest(readings: list[_Reading], values_per_sample: int | None) -> _Reading:
    best = max(reading.merit for reading in readings)
    tied = [reading for reading in readings if reading.merit == best]
    widths = {len(reading.numbers[0]): reading for reading in reversed(tied) if reading.numbers}
    if len(widths) < 2:
        return tied[0]
    if values_per_sample in widths:
        return widths[values_per_sample]
    line, cells = next(row for row in tied[0].rows if tied[0].is_numbers(row[1]))
    raise Error(
        f"In line {line}, the comma of {','.join(cells[:2])!r} may part two numbers or be a "
        "decimal comma. Use decimal points, or put each sample on a line of its own."
    )


def _as_numbers(reading: _Reading) -> Array:
    first = next((i for i, row in enumerate(reading.rows) if reading.is_numbers(row[1])), None)
    if first is None:
        if not reading.rows:
            raise Error("It is empty.")
        raise _no_number(reading, reading.rows[-1])
    above, rows = reading.rows[:first], reading.rows[first:]
    width = len(rows[0][1])
    for line, cells in above:  # a damaged first row must not pass for a header
        count = sum(reading.is_numbers([cell]) for cell in cells)
        could_be_data = count > 0 if len(cells) == width else count > len(cells) / 2
        if could_be_data and not _is_numbering(cells[1:]):
            raise _no_number(reading, (line, cells))
    for line, cells in rows:
        if not reading.is_numbers(cells):
            raise _no_number(reading, (line, cells))
        if len(cells) != width:
            found = counted(len(cells), "number")
            raise Error(f"Line {line} has {found}, but line {rows[0][0]} has {width}.")
    _check_thousands(reading, rows)
    table = np.array([[cell.replace(",", ".") for cell in cells] for _, cells in rows], np.float64)
    return _without_numbering(table, [cells for _, cells in above], rows)


def _no_number(reading: _Reading, row: Row) -> Error:
    column, cell = next((i, c) for i, c in enumerate(row[1], 1) if not reading.is_numbers([c]))
    found = f"{shorten(cell, 30)!r} is no number" if cell else "the cell is empty"
    return Error(
        f"In line {row[0]}, column {column}, {found}. Below its header, a table holds only the "
        "inputs' values, with one kind of decimal mark, and no units or thousands separators."
    )


def _check_thousands(reading: _Reading, rows: list[Row]) -> None:
    with_comma = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    # Semicolons are used just where the comma is the decimal mark.
    if (
        with_comma
        and reading.delimiter != ";"
        and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in with_comma)
    ):
        line, cell = with_comma[0]
        raise Error(
            f"In line {line}, the comma of {cell!r} may mark decimals or thousands. "
            "Use a decimal point, and no thousands separator."
        )


def _is_numbering(cells: list[str]) -> bool:
    return len(cells) > 1 and cells == [str(index) for index in range(len(cells))]


def _without_numbering(table: Array, above: list[list[str]], rows: list[Row]) -> Array:
    """Drop the row and the column of numbers that pandas adds."""
    has_unnamed_column = bool(above) and not above[-1][0] and len(above[-1]) == table.shape[1] > 1
    if has_unnamed_column and np.array_equal(table[:, 0], np.arange(len(table))):
        return table[:, 1:]
    if not above and table.shape[1] > 2 and _is_numbering(rows[0][1]) and _has_fractions(rows[1:]):
        if table.shape[1] < _SURELY_A_HEADER:
            raise Error(
                f"Line {rows[0][0]} may number the columns or be a sample. "
                "Remove it, or write 0.0 for its 0."
            )
        return table[1:]
    return table


def write_table(path: PathLike, arrays: Mapping[str, Array]) -> None:
    """Write a CSV file with a row for each value: the array's name, the index, and the value."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("tensor", "index", "value"))
    for name, array in arrays.items():
        # A spreadsheet would run a cell that starts like a formula. An apostrophe marks it as text.
        cell = "'" * name.lstrip().startswith(("=", "+", "-", "@")) + printable(name)
        for index, value in np.ndenumerate(array) if not array.dtype.hasobject else ():
            writer.writerow((cell, " ".join(map(str, index)), str(value)))
    write_file(path, text.getvalue().encode())
