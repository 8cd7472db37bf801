"""Text as data: it is cut into windows of token ids, with a language model's own tokenizer."""

import io
import json
import os
import re
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from qlab.graph import Graph, Language, check_graph
from qlab.support.errors import Error, check_numbers
from qlab.support.frozen import Array
from qlab.support.limits import current_limits
from qlab.support.storage import PathLike, as_path, read_file
from qlab.support.text import counted, quoted

TOKEN_ID_SUFFIXES = (".csv", ".tsv", ".bin", ".dat", ".npy", ".npz")  # any other file is a text
_WINDOW = 512  # llama.cpp's default too, so that perplexities can be compared
_FILE_NAME = re.compile(r"\S+\.(txt|md|raw|jsonl?|[ct]sv|bin|dat|np[yz])", re.IGNORECASE)


def is_text(graph: Graph, data: Any) -> bool:
    """Tell whether `data` is a string, a path or a list of those, for a graph that takes text.

    A flat array of more token ids than the model can see at once counts as a text too.
    """
    if graph.language is None:
        return False
    texts = data if isinstance(data, list | tuple) and data else [data]
    is_long = is_flat_ids(data) and len(data) > graph.language.context_length
    return is_long or all(isinstance(text, str | os.PathLike) for text in texts)


def is_flat_ids(data: Any) -> bool:
    """Tell whether `data` is an array of integers with one axis."""
    return isinstance(data, np.ndarray) and data.ndim == 1 and data.dtype.kind in "iu"


def text_windows(
    graph: Graph, text: PathLike | Array, *, window: int | None = None, windows: int | None = None
) -> Array:
    """Cut a text into windows of token ids, and give them as an array (windows, tokens).

    The windows do not overlap, and tokens that do not fill a last one are left out. A text that is
    shorter than one window gives one short window. Each starts with the model's start token, if it
    expects one.

    Args:
        graph: A language model.
        text: A string, the path of a text file, or token ids in a flat array.
        window: The tokens in each window. The default is 512, or the model's context if shorter.
        windows: The most windows to take, from the start of the text. The default is all.
    """
    check_graph(graph)
    if graph.language is None:
        raise Error(f"{graph.name} is no language model, so it takes no text.")
    ids = text if is_flat_ids(text) else graph.language.encode(_content(text))
    return cut_into_windows(graph.language, np.asarray(ids), window, windows)


def cut_into_windows(
    language: Language, ids: Array, window: int | None, windows: int | None
) -> Array:
    """Do as `text_windows`, for a text's token ids."""
    check_window(language, window)
    check_window_count(windows)
    window = window or usual_window(language)
    ids = ids[1:] if ids[:1].tolist() == [language.start_token] else ids  # it is put back below
    if not len(ids):
        raise Error("The text is empty, so it gives no token.")
    length = min(window - (language.start_token is not None), len(ids))
    rows = ids[: len(ids) // length * length].reshape(-1, length)[:windows]
    if language.start_token is None:
        return rows
    wide = rows.astype(np.int32) if rows.itemsize < 4 else rows  # for the start token's id
    return np.insert(wide, 0, language.start_token, axis=1)


def usual_window(language: Language) -> int:
    """Give the tokens in a window if the user does not say."""
    return min(_WINDOW, language.context_length)


def check_window(language: Language, window: int | None) -> None:
    """Raise unless the model can see windows of this length. None stands for the usual one."""
    window = usual_window(language) if window is None else window
    check_numbers(whole=True, window=window)
    if not 2 <= window <= language.context_length:
        raise Error(
            f"A window holds from 2 tokens to the model's context of "
            f"{counted(language.context_length, 'token')}, not {window}."
        )


def check_window_count(windows: int | None) -> None:
    """Raise unless this is a number of windows to take, or None for all."""
    if windows is not None and not (isinstance(windows, Integral) and windows > 0):
        raise Error(f"windows must be a whole number of at least 1, not {quoted(windows)}.")


def read_text(path: PathLike) -> str:
    """Give the text of a file in UTF-8 or UTF-16, with any system's line ends as newlines."""
    file = as_path(path)
    if os.path.isfile(file):  # noqa: PTH113  # Path's may raise
        _check_is_text(file)
    content = read_file(path)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as problem:
        raise Error(
            f"{path} is not text in UTF-8: see byte {problem.start:,}. Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise Error(f"{path} is damaged or no text: it has a NUL character.")
    return text


def _check_is_text(file: Path) -> None:
    if file.suffix.lower() in TOKEN_ID_SUFFIXES:
        raise Error(
            f"A {file.suffix} file holds token ids, so read {file} with qlab.load_data. "
            "If it is a text, end its name in .txt."
        )
    # Each byte may become a token, and a tokenizer that runs out of memory ends the process.
    what = f"At 4 bytes for each of its own, the size of the token ids of {file}"
    current_limits().check("tensor_bytes", 4 * file.stat().st_size, what)


def _content(text: object) -> str:
    """Give a string as it is, unless it names a file."""
    if not isinstance(text, str | os.PathLike):
        raise Error(
            f"Expected a string, a text file's path or flat token ids, but got {quoted(text)}."
        )
    if isinstance(text, os.PathLike) or os.path.isfile(text):  # noqa: PTH113  # Path's may raise
        return read_text(text)
    # A misspelt name of a file must not pass for a very short text.
    return read_text(text) if _FILE_NAME.fullmatch(text) else text
