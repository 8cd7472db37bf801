"""A language model's data: text files, and arrays of token ids from any other file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qlab.data.table_text import text_of
from qlab.records.data_readers import DataReader, DataRequest, Warn
from qlab.runtime.text_data import TOKEN_ID_SUFFIXES, cut_into_windows, read_text
from qlab.support.errors import Error
from qlab.support.frozen import Array


def _is_text(file: Path, start: bytes) -> bool:
    """A .txt file counts whatever it holds, so that its damage is reported."""
    suffix = file.suffix.lower()
    return suffix == ".txt" or (suffix not in TOKEN_ID_SUFFIXES and "\0" not in text_of(start))


def _read(file: Path, request: DataRequest, warn: Warn) -> Iterator[Array]:
    assert request.language
    yield request.language.encode(read_text(file))


def windows_of(ids: Array, request: DataRequest, file: Path) -> Array:
    """Give a file's token ids as int32 of the shape (windows, tokens).

    A flat array is cut into windows, as are a single column and a single row that is longer than
    the model's context. Any other array holds windows already, which `window` may shorten.
    """
    language = request.language
    assert language
    if not ids.size:
        raise Error(f"{file} is empty, so it gives no token.")
    if ids.dtype.kind not in "iu" or ids.ndim not in (1, 2):
        raise Error(
            f"{file} holds {ids.dtype} of the shape {ids.shape}. Token ids are integers, in a flat "
            "array or in one of the shape (windows, tokens)."
        )
    if ids.ndim == 1 or ids.shape[1] == 1 or (len(ids) == 1 and ids.size > language.context_length):
        rows = cut_into_windows(language, ids.ravel(), request.window, request.windows)
    elif (rows := ids[: request.windows, : request.window]).shape[1] > language.context_length:
        raise Error(
            f"{file} has windows of {rows.shape[1]:,} tokens, but the model's context is "
            f"{language.context_length:,}. Shorten them with window= (--window)."
        )
    count = len(language.vocabulary) or np.iinfo(np.int32).max
    if not 0 <= rows.min() <= rows.max() < count:
        raise Error(
            f"{file} has ids from {rows.min()} to {rows.max()}, but the model's run from 0 to "
            f"{count - 1}. Use the model's own tokenizer, and for a .bin file name its dtype."
        )
    return rows.astype(np.int32, copy=False)


READER = DataReader("text", _is_text, _read, needs_language=True)
