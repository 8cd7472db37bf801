"""Keeping BLAS to one thread. qlab's own threads share the samples out, and more would compete."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # finding them takes milliseconds
_lock = Lock()
_limits: list[Any] = []  # an entry for each run that is under way


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS inside a `with` block.

    The limit belongs to the whole process, so the first run sets it and the last one lifts it.
    """
    with _lock:
        _limits.append(None if _limits else _libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            if limit := _limits.pop():
                limit.restore_original_limits()
