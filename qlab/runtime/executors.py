"""Working through a data set batch by batch, here or on the workers of an executor."""

import hashlib
import os
import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

from qlab.graph import Graph
from qlab.registry import Registry, current_registry
from qlab.runtime.batches import Batch, batches_of, count_samples
from qlab.support.errors import Error
from qlab.support.limits import Limits, current_limits, set_limits
from qlab.support.progress import progress
from qlab.support.text import quoted

Statistics = TypeVar("Statistics")
Worker: TypeAlias = Callable[[Batch], Statistics]

_BATCHES_IN_FLIGHT = max(8, 2 * (os.cpu_count() or 1))
_JOBS_REMEMBERED = 2  # by each worker
_WHAT_TO_DO = "Move the plugin to an installed package, or use a ThreadPoolExecutor."
_this_thread = threading.local()


def map_batches(
    make_worker: Callable[[], Worker[Statistics]],
    graph: Graph,
    data: Any,
    executor: Executor | None,
    title: str,
) -> Iterator[Statistics]:
    """Give a worker's answer for each batch of the graph's data, in order.

    Each thread or process of the executor calls `make_worker` once.
    """
    if not (executor is None or callable(getattr(executor, "submit", None))):
        raise Error(f"executor must be a concurrent.futures.Executor, not {quoted(executor)}.")
    batches = batches_of(graph, data)
    with progress(title, count_samples(graph, data), " samples") as advance:
        if executor is None:
            worker = make_worker()
            answers: Iterator[tuple[int, Statistics]] = ((b.count, worker(b)) for b in batches)
        else:
            answers = _spread(make_worker, batches, executor)
        for count, answer in answers:
            yield answer
            advance(count)


@dataclass(frozen=True)
class _Job:
    """Tells a worker where the model and the plugins are, without carrying them along.

    An executor cannot address one worker. So those on this machine read the `file`, and any other
    answers that it has not, and is then sent the `content`. Threads get the objects themselves.
    """

    key: str
    file: str = ""
    content: bytes | tuple[Registry, Callable[[], Any]] | None = None


def _spread(
    make_worker: Callable[[], Worker[Statistics]], batches: Iterable[Batch], executor: Executor
) -> Iterator[tuple[int, Statistics]]:
    pending: deque[tuple[Batch, Future[Any]]] = deque()

    def oldest() -> tuple[int, Statistics]:
        batch, future = pending.popleft()
        answer = future.result()
        while answer is None:
            # Another batch may have brought the model to the worker since.
            answer = executor.submit(_work, bare, batch, uuid4()).result()
            answer = answer or executor.submit(_work, whole, batch, uuid4()).result()
        return batch.count, answer[0]

    with _job(make_worker, executor) as whole:
        bare = replace(whole, content=None) if whole.file else whole
        try:
            for batch in batches:
                pending.append((batch, executor.submit(_work, bare, batch, uuid4())))
                if len(pending) == _BATCHES_IN_FLIGHT:
                    yield oldest()
            while pending:
                yield oldest()
        except BrokenExecutor as problem:
            raise Error(f"A worker of the executor has died: {problem}") from problem
        finally:
            for _, future in pending:
                future.cancel()


@contextmanager
def _job(make_worker: Callable[[], Any], executor: Executor) -> Iterator[_Job]:
    if isinstance(executor, ThreadPoolExecutor):
        yield _Job(uuid4().hex, content=(current_registry(), make_worker))
        return
    import cloudpickle  # unlike pickle, it can send a function that was defined in a cell

    try:
        content = cloudpickle.dumps(
            (current_registry(), partial(_within, current_limits(), make_worker))
        )
    except Exception as problem:
        raise Error(
            f"A registered plugin cannot be sent to the workers: {problem}. {_WHAT_TO_DO}"
        ) from problem
    with tempfile.TemporaryDirectory(prefix="qlab-") as folder:
        with suppress(OSError):  # on a full disk, every worker asks for the content
            (Path(folder) / "job").write_bytes(content)
        yield _Job(_digest(content), str(Path(folder) / "job"), content)


def _within(limits: Limits, make_worker: Callable[[], Any]) -> Any:
    """Take the caller's limits along to another process."""
    if limits != current_limits():
        set_limits(**vars(limits))
    return make_worker()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _work(job: _Job, batch: Batch, _attempt: object) -> tuple[Any] | None:
    """Run on a worker. Give None if it lacks the model. `_attempt` defeats Dask's result cache."""
    known = vars(_this_thread).setdefault("jobs", {})
    if job.key not in known:
        if (content := job.content or _read_if_here(job)) is None:
            return None
        registry, make_worker = _unpacked(content) if isinstance(content, bytes) else content
        with registry.activate():
            known[job.key] = (registry, make_worker())
        for key in list(known)[:-_JOBS_REMEMBERED]:
            del known[key]
    registry, worker = known[job.key]
    with registry.activate():
        return (worker(batch),)


def _read_if_here(job: _Job) -> bytes | None:
    with suppress(OSError):
        if _digest(content := Path(job.file).read_bytes()) == job.key:
            return content
    return None


def _unpacked(content: bytes) -> Any:
    try:
        return pickle.loads(content)
    except Exception as problem:
        raise Error(f"A worker cannot load a plugin: {problem}. {_WHAT_TO_DO}") from None
