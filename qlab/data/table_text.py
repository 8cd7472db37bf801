"""Numbers in CSV and text files, as spreadsheets and people write them."""

import json
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from qlab.data.dialects import Dialect, Line, dialect_of
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.text import counted, shorten

_LOOK_ALIKES = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")  # a true minus, and wide forms
_COMMENT = re.compile(r"\s*#(\s|$)")  # but not a spreadsheet's #DIV/0!
# A value with a unit, a sign of currency or a mark for text, or what stands for a missing one.
_DAMAGED_VALUE = re.compile(
    r"[-+('$€£<>~= ]*[.,]?\d[\d.,' \xa0\u202f]*(\W*|\s?[^\W\d]{1,3})"
    r"|#\S+[!?]|#?n/?a|null|none|-|\?",
    re.IGNORECASE,
)
_MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"

Row = tuple[int, list[str]]  # with its line number


@dataclass(frozen=True, eq=False)
class Table:
    """A file's numbers, and what tells whether the first row or column only counts the others."""

    numbers: Array
    header: list[str]  # empty if there is none
    first_row: Row
    all_written_as_floats: bool  # below the first row, as 4.0 is and 4 is not


def text_of(content: bytes) -> str:
    """Decode a file, or its start."""
    return content.decode(json.detect_encoding(content), "replace")


def parse_table(text: str, values_per_sample: int | None, has_header: bool | None) -> Table:
    """Give the rows of numbers, without any title, header, comments and blank rows."""
    if "\0" in text:  # or a stretch of zeros could pass for a title
        raise Error("It is damaged or no text: it has a NUL character.")
    numbered = enumerate(text.translate(_LOOK_ALIKES).splitlines(), 1)
    lines = [(n, line) for n, line in numbered if line.strip() and not _COMMENT.match(line)]
    if not lines:
        raise Error("It is empty.")
    dialect = dialect_of(lines, values_per_sample)
    above, first, rows = _split(dialect, _rows(dialect, lines))
    # A spreadsheet may keep empty columns at the left.
    margin = _margin(first[1])
    width = len(first[1]) - margin
    above = [(number, cells[min(margin, _margin(cells)) :]) for number, cells in above]
    header = above[-1][1] if above and len(above[-1][1]) == width else []
    if header == [""]:
        raise _no_number(dialect, above[-1])
    for row in above[:-1] if has_header else above:
        if _could_be_data(dialect, row[1], width):
            raise _no_number(dialect, row, " If it is the header, say header=True (--header).")
    if above and width < len(above[-1][1]) == values_per_sample and width > 1:
        raise Error(f"Line {first[0]} has {width} numbers, but the header has {values_per_sample}.")

    values, all_floats = array("d"), True
    for number, cells in chain([first], rows):
        if _margin(cells) < margin and cells != [""]:
            raise _no_number(dialect, first)
        if (found := dialect.numbers(cells[margin:])) is None:
            raise _no_number(dialect, (number, cells), margin=margin)
        if len(found) != width:
            count = counted(len(found), "number")
            raise Error(f"Line {number} has {count}, but line {first[0]} has {width}.")
        if all_floats and number != first[0]:
            all_floats = not any(cell.strip().lstrip("+-").isdigit() for cell in cells)
        values.fromlist(found)
    _check_thousands(dialect, (line for line in lines if line[0] >= first[0]), width)
    numbers = np.frombuffer(values).reshape(-1, width)
    return Table(numbers, header, (first[0], first[1][margin:]), all_floats)


def is_numbering(cells: Sequence[str]) -> bool:
    """Tell whether cells are 0, 1, 2, ..., which is how pandas names columns that have no name."""
    return all(cell.strip() == str(index) for index, cell in enumerate(cells))


def _split(dialect: Dialect, rows: Iterator[Row]) -> tuple[list[Row], Row, Iterator[Row]]:
    """Give the rows above the first row of numbers, that row, and the rest."""
    above: list[Row] = []
    for row in rows:
        margin = _margin(row[1])
        if not dialect.numbers(row[1][margin:]):
            above.append(row)
            continue
        following = list(islice(rows, 1))
        # Above its index, pandas leaves a cell empty.
        if following and _margin(following[0][1]) == margin - 1 and is_numbering(row[1][margin:]):
            return [*above, row], following[0], rows
        return above, row, chain(following, rows)
    raise _no_number(dialect, above[-1]) if above else Error("It is empty.")


def _rows(dialect: Dialect, lines: Iterable[Line]) -> Iterator[Row]:
    for number, line in lines:
        if line.strip() == '""':  # which is how a missing value of a lone column is written
            yield number, [""]
        elif cells := dialect.cells(line):
            yield number, cells


def _margin(cells: Sequence[str]) -> int:
    return next((index for index, cell in enumerate(cells) if cell.strip()), 0)


def _could_be_data(dialect: Dialect, cells: Sequence[str], width: int) -> bool:
    """A damaged first row must not pass for a header."""
    if len(cells) > 1 and not cells[0].strip() and is_numbering(cells[1:]):
        return False
    count = dialect.count_numbers(cells)
    damaged = sum(bool(_DAMAGED_VALUE.fullmatch(cell.strip())) for cell in cells)
    if len(cells) == width:
        return count > 0 or damaged > width / 2
    return count > len(cells) / 2 or damaged == len(cells) > 1


def _no_number(dialect: Dialect, row: Row, hint: str = "", margin: int = 0) -> Error:
    number, cells = row
    faulty = (i for i in range(margin, len(cells)) if dialect.numbers([cells[i]]) is None)
    cell = cells[column := next(faulty, 0)].strip()
    found = f"{shorten(cell, 30)!r} is no number" if cell else "the cell is empty"
    return Error(
        f"In line {number}, column {column + 1}, {found}. Below its header, a table holds only the "
        "inputs' values, with one kind of decimal mark, and no units or thousands separators."
        + hint
    )


def _check_thousands(dialect: Dialect, lines: Iterable[Line], width: int) -> None:
    """Raise if every decimal mark could as well part the thousands, as in 1,234."""
    # Semicolons are used where the comma is the decimal mark, and the point parts thousands.
    if dialect.mark != ("." if dialect.delimiter == ";" and width > 1 else ","):
        return
    example, marks, rows = None, 0, 0
    for number, line in lines:
        rows += 1
        for cell in dialect.cells(line) if dialect.mark in line else ():
            if dialect.mark in cell:
                if not re.fullmatch(_MAYBE_THOUSANDS, cell.strip()):
                    return
                example, marks = example or (number, cell.strip()), marks + 1
    if dialect.mark == "." and marks == rows * width:  # a program wrote three decimals throughout
        return
    if example:
        mark = "comma" if dialect.mark == "," else "point"
        raise Error(
            f"In line {example[0]}, the {mark} of {example[1]!r} may mark decimals or thousands. "
            "Use commas between the cells, a decimal point, and no thousands separator."
        )
