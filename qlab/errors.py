"""The errors that a user can cause. Each names the cause and, where there is one, the way out."""

import difflib
from collections.abc import Iterable

from qlab.text import join_words, shorten

_MOST_NAMES_LISTED = 12


class Error(Exception):
    """Something is wrong with a model, an input, an option or a plugin."""


class DataWarning(UserWarning):
    """The data can be run, but is probably not what the model was made for."""


class UnknownNameError(Error, KeyError):
    """A name that refers to nothing. It is a `KeyError` too, as a mapping's callers expect."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would wrap the sentence in quotes


def unknown(kind: str, name: object, known: Iterable[str], hint: str = "") -> Error:
    """Make the error for a misspelt name, with the nearest right one and the choices."""
    choices = list(known)
    sentences = [f"There is no {kind} {name!r}."]
    if nearest := difflib.get_close_matches(str(name), choices, n=1):
        sentences.append(f"Did you mean {nearest[0]!r}?")
    if choices:
        listed = [repr(shorten(choice)) for choice in choices[:_MOST_NAMES_LISTED]]
        if len(choices) > len(listed):
            listed.append(f"{len(choices) - len(listed)} more")
        sentences.append(f"Choose from {join_words(listed, 'or')}.")
    return UnknownNameError(" ".join([*sentences, hint]).strip())


def check_choice(kind: str, value: object, choices: Iterable[str]) -> None:
    """Raise unless `value` is one of the named `choices`."""
    known = list(choices)
    if not isinstance(value, str) or value not in known:
        raise unknown(kind, value, known)
