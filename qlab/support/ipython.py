"""What qlab asks of the IPython kernel that it may be running in."""

import sys
from typing import Any


def shell() -> Any:
    """Give the running IPython shell, or None. IPython is not imported just to ask."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def is_run_by_a_person() -> bool:
    """Tell whether a person runs a notebook's cell, and not a program such as nbval."""
    # Only a front end with a person offers `input()`.
    request = getattr(shell(), "parent_header", None)
    return bool(request and request["content"].get("allow_stdin"))


def show(content: object, *, raw: bool = False) -> Any:
    """Add an output to the running cell, and give a handle whose `update` replaces it.

    With `raw`, `content` is a dict of forms by MIME type.
    """
    return sys.modules["IPython"].display.display(content, raw=raw, display_id=True)


def erase(output: Any) -> None:
    """Empty an output that `show` made, on screen and in the notebook that is saved next."""
    output.update({"text/plain": ""}, raw=True)
