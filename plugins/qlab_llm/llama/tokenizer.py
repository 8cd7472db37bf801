"""From text to token ids and back, with the `tokenizers` package."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import tokenizers

from qlab import Array, Error

TOKEN_LIST = "tokenizer.ggml.tokens"


@contextmanager
def panics_as_value_errors() -> Iterator[None]:
    """The package's Rust panics at some damage, which `except Exception` would not even catch."""
    try:
        yield
    except BaseException as problem:
        if type(problem).__name__ != "PanicException":  # that class cannot be imported
            raise
        raise ValueError(str(problem)) from None


class Tokenizer:
    """A tokenizer that is built on first use. So a model with none still runs on token ids.

    `describe` gives the text of a tokenizer.json, or raises an `Error` that says why there is none.
    `adds_start` tells whether the model expects its start token before each text.
    """

    def __init__(self, describe: Callable[[], str], *, adds_start: bool) -> None:
        self._describe = describe
        self.adds_start = adds_start

    def encode(self, text: str) -> Array:
        """Give the ids of a text, however long it is, with none added."""
        try:
            with panics_as_value_errors():
                found = self._built.encode(
                    text, add_special_tokens=False, padding=None, truncation=None
                )
        except (ValueError, TypeError) as problem:
            raise Error(f"The tokenizer cannot encode the text: {problem}") from None
        return np.array(found.ids, np.int32)

    def decode(self, ids: Sequence[int] | Array) -> str:
        """Give the text of some ids, special tokens included."""
        try:
            with panics_as_value_errors():
                return self._built.decode(np.ravel(ids).tolist(), skip_special_tokens=False)
        except ValueError as problem:
            raise Error(f"The tokenizer cannot decode the ids: {problem}") from None
        except (OverflowError, TypeError):
            raise Error("Token ids are whole numbers, from 0 to the vocabulary's size.") from None

    @cached_property
    def _built(self) -> tokenizers.CompiledTokenizer:
        try:
            with panics_as_value_errors():
                return tokenizers.Tokenizer.from_str(self._describe()).compile()
        except (Error, ValueError) as problem:
            reason = str(problem).rstrip(".")
            raise Error(f"This model takes no text, because {reason}. Pass token ids.") from None
