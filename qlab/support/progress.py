"""A progress bar for long work, in a notebook and in a terminal alike."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

from qlab.support import ipython

Advance: TypeAlias = Callable[[int], None]
"""Takes each amount of work that is done."""

Total: TypeAlias = int | Callable[[], int | None] | None
"""The amount of all work, if it is known. A function is called only once a bar appears."""

OpenBar: TypeAlias = Callable[[str, int | None, int, str], AbstractContextManager[Advance]]
"""Shows a bar while its context lasts. It takes the title, the total, what is done and the unit."""

_QUIET_SECONDS = 1.0  # shorter work shows nothing

_outer_work: ContextVar[Advance | None] = ContextVar("outer_work", default=None)
_own_bars: ContextVar[OpenBar | None] = ContextVar("own_bars", default=None)


@contextmanager
def progress(title: str, total: Total, unit: str) -> Iterator[Advance]:
    """Give a function to call with each amount of work that is done. `total` may be unknown.

    There is no bar where nobody watches: if standard error is a file or a pipe, or if a program
    such as nbval runs the notebook. QLAB_PROGRESS=1 shows it even there, and 0 hides it everywhere.
    """
    due, done, one_thread = time.monotonic() + _QUIET_SECONDS, 0, threading.Lock()
    move_bar: Advance | None = None

    def advance(amount: int) -> None:
        nonlocal due, done, move_bar
        with one_thread:
            done += amount
            if move_bar is not None:
                move_bar(amount)
            elif time.monotonic() >= due:
                due = math.inf
                if open_bar := _bar_for_whoever_watches():
                    whole = total() if callable(total) else total
                    move_bar = cleanup.enter_context(open_bar(title, whole, done, unit))

    outer = _outer_work.get()
    with ExitStack() as cleanup:
        cleanup.callback(_outer_work.set, outer)
        _outer_work.set(advance)
        yield advance


def progress_unless_nested(title: str, total: Total, unit: str) -> AbstractContextManager[Advance]:
    """Do as `progress`. As a part of other work that shows progress, only keep that bar alive."""
    if (outer := _outer_work.get()) is None:
        return progress(title, total, unit)
    return nullcontext(lambda _: outer(0))


@contextmanager
def bars_shown_by(open_bar: OpenBar) -> Iterator[None]:
    """Within a `with` block, show progress in another way, as a live view does."""
    token = _own_bars.set(open_bar)
    try:
        yield
    finally:
        _own_bars.reset(token)


def _bar_for_whoever_watches() -> OpenBar | None:
    setting = os.environ.get("QLAB_PROGRESS")
    if setting == "0":
        return None
    if own := _own_bars.get():
        return own
    if ipython.is_run_by_a_person():
        return _notebook_bar
    return _text_bar if setting or (sys.stderr and sys.stderr.isatty()) else None


@contextmanager
def _text_bar(title: str, total: int | None, done: int, unit: str) -> Iterator[Advance]:
    from tqdm import tqdm

    with tqdm(desc=title, total=total, initial=done, unit=unit, leave=False) as bar:
        yield bar.update


@contextmanager
def _notebook_bar(title: str, total: int | None, done: int, unit: str) -> Iterator[Advance]:
    from tqdm.notebook import tqdm  # only now, since it loads ipywidgets

    look = {"desc": title, "total": total, "initial": done, "unit": unit}
    with tqdm(**look, leave=False, display=False) as bar:
        output = ipython.show(bar.container)
        try:
            yield bar.update
        finally:  # a saved notebook would go on naming the widget, and show an error in its place
            ipython.erase(output)
