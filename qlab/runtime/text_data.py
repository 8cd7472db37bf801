"""Text as data: it is cut into windows of token ids, with a language model's own tokenizer."""

import os
from typing import Any

import numpy as np

from qlab.graph import Graph, Language, check_graph
from qlab.support.errors import Error, check_numbers
from qlab.support.frozen import Array
from qlab.support.storage import PathLike, read_file
from qlab.support.text import counted, quoted

_WINDOW = 512  # llama.cpp's default too, so that perplexities can be compared


def is_text(graph: Graph, data: Any) -> bool:
    """Tell whether `data` is a string, a path or a list of those, for a graph that takes text."""
    texts = data if isinstance(data, list | tuple) and data else [data]
    return graph.language is not None and all(isinstance(t, str | os.PathLike) for t in texts)


def text_windows(
    graph: Graph, text: PathLike, *, window: int | None = None, windows: int | None = None
) -> Array:
    """Cut a text into windows of token ids, and give them as an array (windows, tokens).

    The windows do not overlap, and tokens that do not fill a last one are left out. A text that is
    shorter than one window gives one short window. Each starts with the model's start token, if it
    expects one.

    Args:
        graph: A language model.
        text: A string, or the path of a file in UTF-8.
        window: The tokens in each window. The default is 512, or the model's context if shorter.
        windows: The most windows to take, from the start of the text. The default is all.
    """
    check_graph(graph)
    if graph.language is None:
        raise Error(f"{graph.name} is no language model that qlab can run, so it takes no text.")
    return cut_into_windows(graph.language, _content(text), window, windows)


def cut_into_windows(
    language: Language, text: str, window: int | None, windows: int | None
) -> Array:
    """Do as `text_windows`, for a string that is surely no path."""
    window = min(_WINDOW, language.context_length) if window is None else window
    check_numbers(whole=True, window=window, windows=1 if windows is None else windows)
    if not 2 <= window <= language.context_length:
        raise Error(
            f"A window holds from 2 tokens to the model's context of "
            f"{counted(language.context_length, 'token')}, not {window}."
        )
    if windows is not None and windows < 1:
        raise Error(f"windows must be at least 1, not {windows}.")
    ids = language.encode(text)
    if not len(ids):
        raise Error("The text is empty, so it gives no token.")
    length = min(window - (language.start_token is not None), len(ids))
    rows = ids[: len(ids) // length * length].reshape(-1, length)[:windows]
    return rows if language.start_token is None else np.insert(rows, 0, language.start_token, 1)


def read_text(path: PathLike) -> str:
    """Give the text of a file in UTF-8."""
    try:
        return read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as problem:
        raise Error(f"{path} is not text in UTF-8: see byte {problem.start:,}.") from None


def _content(text: PathLike) -> str:
    """Give a string as it is, unless it names a file."""
    if not isinstance(text, str | os.PathLike):
        raise Error(f"Expected a string or the path of a text file, but got {quoted(text)}.")
    if isinstance(text, os.PathLike) or os.path.isfile(text):  # noqa: PTH113  # Path's may raise
        return read_text(text)
    # A misspelt name of a file must not pass for a very short text.
    return read_text(text) if text.endswith(".txt") and len(text.split()) == 1 else text
