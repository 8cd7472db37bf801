"""The errors that a user can cause, and checks of arguments. Each names the cause and a way out."""

import difflib
import inspect
import math
import operator
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile
from typing import Any

from qlab.support.text import join_words, quoted, shorten

_MOST_NAMES_LISTED = 12


class Error(Exception):
    """Something is wrong with a model, an input, an option or a plugin."""


class DataWarning(UserWarning):
    """The data can be run, but is probably not what the model was made for."""


class QualityWarning(UserWarning):
    """`quantize` has made a model that is poor, is partly float, or cannot run."""


class UnknownNameError(Error, KeyError):
    """A name that refers to nothing. It is a `KeyError` too, as a mapping's callers expect."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would wrap the sentence in quotes


def warn_about_data(message: str) -> None:
    """Give a `DataWarning`."""
    warn_user(message, DataWarning)


def warn_user(message: str, category: type[Warning]) -> None:
    """Give a warning that points at the user's own line, however deep in qlab it arises."""
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    depth = sum(1 for _ in takewhile(lambda name: name.startswith(("qlab.", "qlab_")), modules))
    warnings.warn(message, category, stacklevel=depth + 1)


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> Error:
    """Make the error for a name that is not `known`, with the nearest match and the choices.

    `kind` says what was looked for, as in "There is no tensor 'x'." The caller raises the error.
    """
    choices = list(known)
    sentences = [f"There is no {kind} {quoted(name)}."]
    if nearest := difflib.get_close_matches(str(name), choices, n=1):
        sentences.append(f"Did you mean {nearest[0]!r}?")
    if choices:
        listed = [repr(shorten(choice)) for choice in choices[:_MOST_NAMES_LISTED]]
        if len(choices) > len(listed):
            listed.append(f"{len(choices) - len(listed)} more")
        sentences.append(f"Choose from {join_words(listed, 'or')}.")
    return UnknownNameError(" ".join([*sentences, hint]).strip())


def check_choice(kind: str, value: object, choices: Iterable[str], hint: str = "") -> None:
    """Raise unless `value` is one of the named `choices`."""
    known = list(choices)
    if not isinstance(value, str) or value not in known:
        raise unknown(kind, value, known, hint)


def check_type(name: str, value: object, kind: type, source: str) -> None:
    """Raise unless the argument `name` is of this `kind`. `source` is code that gives one."""
    if not isinstance(value, kind):
        raise Error(f"{name} must be what {source} gives, not {quoted(value)}.")


def check_function(name: str, value: object, example: str) -> None:
    """Raise unless the argument `name` can be called. `example` is code for such a function."""
    if not callable(value):
        raise Error(f"{name} must be a function, such as {example}, not {quoted(value)}.")


def check_numbers(*, whole: bool = False, **arguments: Any) -> None:
    """Raise unless each argument is a single number, from Python or from NumPy."""
    for name, value in arguments.items():
        try:
            operator.index(value) if whole else math.isnan(value)
        except TypeError:
            kind = "whole number" if whole else "number"
            raise Error(f"{name} must be one {kind}, not {quoted(value)}.") from None


def one_or_many(value: Any) -> list[Any]:
    """Give the items of an iterable as a list, and put a string or any other value in a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
