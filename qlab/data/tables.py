"""Turning the rows of a table into samples for an input."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qlab.data.fitting import (
    ASK_FOR_VALUES,
    are_codes,
    as_codes,
    as_samples,
    check_no_overflow,
    sample_shape,
)
from qlab.data.raw import RAW_SUFFIXES
from qlab.data.table_text import Table, is_numbering, parse_table, text_of
from qlab.quant import is_integer, representable_range
from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.support.errors import Error
from qlab.support.frozen import Array
from qlab.support.storage import read_file
from qlab.support.text import counted, shorten

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SURELY_A_HEADER = 8  # columns that are numbered 0, 1, 2, ...
_A_NUMBER = re.compile(r"\b\d")  # as in "about 1.5", but not in "x1"
_BYTES_WITH_THE_HEADER = 1 << 16
_FLOAT64_EXACT = 2**53
_ASK_FOR_HEADER = "Say which, with header=True or False (--header or --no-header)."


def _is_text(file: Path, start: bytes) -> bool:
    """A file that is named like a table counts whatever it holds, so that damage is reported."""
    is_pickle = start.startswith(b"\x80")
    return not is_pickle and (file.suffix.lower() in (".csv", ".tsv") or "\0" not in text_of(start))


def read_table(file: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    """Yield a table's samples.

    Each line of the table is one sample, or one row of a sample such as an image. A table with a
    single row or column is a flat list of values, and is cut into samples.
    """
    tensor, text = request.tensor, text_of(read_file(file))
    size = None if (shape := sample_shape(tensor)) is None else math.prod(shape)
    try:
        table = parse_table(text, size, request.header)
        numbers = _without_index(table, size)
        if not table.header and _starts_with_header(table, size, request.header, warn):
            numbers = numbers[1:]
    except Error as problem:
        raise Error(f"Cannot read the table {file}: {problem}") from None
    if request.header is None and len(table.header) == 1 and _A_NUMBER.search(table.header[0]):
        warn(f"has {shorten(table.header[0])!r} above its numbers, which is taken as the header.")
    rows, columns = numbers.shape
    source = f"{file} has {counted(rows, 'row')} of {counted(columns, 'number')}"
    if shape is not None and (rows > 1 or table.header):  # no row may cut across samples
        widths = {math.prod(shape[axis:]) for axis in range(len(shape) + 1)}
        if columns not in widths:
            extra = " Is a column a label or an index?" * (columns == math.prod(shape) + 1)
            raise Error(f"{source}, but a sample of {tensor.name!r} has the shape {shape}.{extra}")
    if request.pixels is not None:
        warn("is a table. pixels scales only images and uint8 arrays, so it has no effect.")
    typed = _typed(numbers, request, file)
    if tensor.shape == (None, None) or (tensor.shape == (1, None) and columns > 1):
        yield typed  # the rows tell where a sample ends, since the input does not
    else:
        yield as_samples(typed.ravel(), tensor, source)


def _describe(file: Path, request: DataRequest) -> str:
    """Name the columns. A model has no names for them, so only the user can check their order."""
    size = math.prod(sample_shape(request.tensor) or (0,))
    start = read_file(file, _BYTES_WITH_THE_HEADER) if file.is_file() else b""
    try:
        header = parse_table(text_of(start).rpartition("\n")[0], size, request.header).header
    except Error:  # reading the whole file will tell what is wrong, if anything is
        return ""
    names = shorten(", ".join(cell.strip() for cell in header if cell.strip()), 120)
    return f"Columns are taken in the file's order: {names}." if len(header) > 1 else ""


def _without_index(table: Table, size: int | None) -> Array:
    """Drop the column with no name in which pandas and R number the rows."""
    numbers = table.numbers
    if len(table.header) < 2 or table.header[0].strip() not in ("", "Unnamed: 0"):
        return numbers
    index = numbers[:, 0]
    is_count = np.array_equal(index, np.arange(len(index)))
    is_extra = size == numbers.shape[1] - 1 and np.array_equal(index, np.rint(index))
    return numbers[:, 1:] if is_count or is_extra else numbers


def _starts_with_header(table: Table, size: int | None, stated: bool | None, warn: Warn) -> bool:
    """Tell whether a first row of numbers names the columns, as the 0, 1, 2, ... of pandas does."""
    numbers, (line, cells) = table.numbers, table.first_row
    if stated is not None:
        return stated
    if len(numbers) < 2 or not is_numbering(cells):
        return False
    rest, width = numbers[1:], numbers.shape[1]
    if size and size > width and size % width == 0:  # only one reading gives whole samples
        return bool(rest.size % size == 0)
    if (rest == numbers[0]).all() or np.array_equal(numbers.ravel(), np.arange(numbers.size)):
        return False  # the other rows go on in the same way
    has_fractions = table.all_written_as_floats or bool((rest != np.rint(rest)).any())
    if (width > 2 and table.all_written_as_floats) or (width >= _SURELY_A_HEADER and has_fractions):
        return True
    if table.all_written_as_floats or (width > 2 and has_fractions):
        raise Error(f"Line {line} may number the columns or be a sample. {_ASK_FOR_HEADER}")
    taken = "the header" if width >= _SURELY_A_HEADER else "a sample"
    warn(
        f"starts with a row that may number the columns or be a sample. It is taken as {taken}. "
        + _ASK_FOR_HEADER
    )
    return bool(width >= _SURELY_A_HEADER)


def _typed(numbers: Array, request: DataRequest, file: Path) -> Array:
    """Give a table's numbers as floats, or as integers where that is what they are."""
    tensor, values = request.tensor, request.values
    if tensor.type_name == "bool" and np.isin(numbers, (0, 1)).all():
        return numbers.astype(bool)
    check_no_overflow(numbers, tensor, file)
    if not is_integer(tensor.dtype) or (tensor.is_quantized and values == "real"):
        return numbers
    if tensor.quant and values is None:
        lowest, highest = representable_range(tensor.quant, tensor.type_name)
        is_beyond = numbers.min() < lowest - 1 or numbers.max() > highest + 1
        if is_beyond and are_codes(numbers, tensor).all():
            raise Error(
                f"{file} holds whole numbers beyond the input's real range, {lowest:.4g} to "
                f"{highest:.4g}, so they may be codes. {ASK_FOR_VALUES}"
            )
        return numbers
    if np.abs(numbers).max() >= _FLOAT64_EXACT:
        raise Error(f"{file} holds numbers too large to be read exactly. Use an .npy file.")
    return as_codes(numbers, tensor, file)


def _folder_rank(file: Path) -> int | None:
    """Rank a table last, since text beside other samples holds their labels or notes."""
    return 2 if file.suffix.lower() in (*TABLE_SUFFIXES, *RAW_SUFFIXES) else None


READER = DataReader("table", _is_text, read_table, _describe, _folder_rank)
