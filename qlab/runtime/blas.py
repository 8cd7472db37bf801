"""Keeping BLAS to one thread. qlab's own threads share the samples out, and more would compete."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = Lock()
_threads_before: list[list[int]] = []  # an entry for each run that is under way


@cache  # finding them takes milliseconds
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS inside a `with` block.

    The limit belongs to the whole process, so the first run sets it and the last one lifts it.
    """
    with _lock:
        _threads_before.append([] if _threads_before else [_limit(b, 1) for b in _libraries()])
    try:
        yield
    finally:
        with _lock:
            for library, threads in zip(_libraries(), _threads_before.pop(), strict=False):
                _limit(library, threads)


def _limit(library: Any, threads: int) -> int:
    """Set a library's number of threads, and give the old one."""
    before: int = library.get_num_threads()
    library.set_num_threads(threads)
    return before
