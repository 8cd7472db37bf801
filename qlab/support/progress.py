"""A progress bar for long work, in a notebook and in a terminal alike."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_QUIET_SECONDS = 1.0  # shorter work shows nothing


@contextmanager
def progress(title: str, total: int | None, unit: str) -> Iterator[Callable[[int], None]]:
    """Give a function to call with each amount of work that is done. `total` may be unknown.

    There is no bar where nobody watches: if standard error is a file or a pipe, or if a program
    such as nbval runs the notebook. QLAB_PROGRESS=1 shows it even there, and 0 hides it everywhere.
    """
    due, done, bar = time.monotonic() + _QUIET_SECONDS, 0, None

    def advance(amount: int) -> None:
        nonlocal done, bar
        done += amount
        if bar is not None:
            bar.update(amount)
        elif time.monotonic() >= due and _is_watched():
            bar = cleanup.enter_context(_bar(desc=title, total=total, initial=done, unit=unit))

    with ExitStack() as cleanup:
        yield advance


def _is_watched() -> bool:
    """Tell whether a person is likely to see a bar, at a terminal or in a notebook."""
    if setting := os.environ.get("QLAB_PROGRESS"):
        return setting != "0"
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if request := getattr(shell, "parent_header", None):
        # A notebook's counterpart of a terminal: only a front end with a person offers `input()`.
        return bool(request["content"].get("allow_stdin"))
    return bool(sys.stderr and sys.stderr.isatty())


def _bar(**look: Any) -> Any:
    from tqdm.auto import tqdm  # only now, since in a notebook it loads ipywidgets

    return tqdm(leave=False, **look)
