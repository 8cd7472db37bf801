"""Naming a view's model and data in its line of Python.

A notebook has its own names for them, and may later give those names to other things. A line that
just said `trace` would then show another model.
"""

from itertools import count
from typing import Any

from qlab.support import ipython


class Arguments(dict[str, Any]):
    """The models and data of open views that no variable of the notebook holds."""


given = Arguments()
_numbers = count(1)


def expression_for(parameter: str, value: object) -> str:
    """Give Python that evaluates to `value` in the running notebook.

    That is a variable if one holds it, and else an entry of `qlab.widgets.given`. Outside IPython,
    it is the name of the `parameter`.
    """
    if (notebook := ipython.shell()) is None:
        return parameter
    # IPython's own `_` and `_12` come and go.
    names = [n for n, held in notebook.user_ns.items() if held is value and not n.startswith("_")]
    if names:
        return parameter if parameter in names else str(names[0])
    key = next((key for key, held in given.items() if held is value), None)
    if key is None:
        given[key := f"{parameter} {next(_numbers)}"] = value
    return f"qlab.widgets.given[{key!r}]"


def forget(value: object) -> None:
    """Take a value out of `given`, if it is there."""
    for key in [key for key, held in given.items() if held is value]:
        del given[key]
