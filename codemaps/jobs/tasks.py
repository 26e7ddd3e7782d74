"""Running one function over many items, with a bounded number of tasks in flight."""

import faulthandler
import os
import pickle
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TextIO

from codemaps.errors import CodemapsError, InputError

if TYPE_CHECKING:
    from distributed import Client

DIED = object()  # the result of a task whose worker died
_ATTEMPTS = 4
_END = object()
_may_exit: ContextVar[bool] = ContextVar("may_exit", default=False)


def run_tasks(
    client: "Client", function: Callable[[Any, Any], Any], items: Iterable[Any], shared: Any = None
) -> Iterator[tuple[Any, Any]]:
    """Yield (item, function(shared, item)) as tasks finish. A task whose worker died is run again."""
    for _ in range(_ATTEMPTS):
        lost = []
        for group in run_task_groups(client, function, items, shared):
            lost += [item for item, result in group if result is DIED]
            yield from ((item, result) for item, result in group if result is not DIED)
        if not (items := lost):
            return
    raise CodemapsError(f"workers died {_ATTEMPTS} times on the same task; give them more memory and run this again")


def run_task_groups(
    client: "Client",
    function: Callable[[Any, Any], Any],
    items: Iterable[Any],
    shared: Any = None,
    *,
    resources: Mapping[str, float] | None = None,
    window: int | None = None,
) -> Iterator[list[tuple[Any, Any]]]:
    """Yield lists of (item, result or DIED): all that finished while the caller was busy with the last list.

    `shared` travels to each worker once, and stays loaded there between tasks and jobs.
    """
    import cloudpickle
    from distributed import KilledWorker, as_completed

    _check_resources(client, resources or {})
    pickled = cloudpickle.dumps(shared)
    payload = client.submit(bytes, pickled, pure=False)
    items, finished, running = iter(items), as_completed(loop=client.loop), dict[Any, Any]()

    def fill() -> None:
        limit = window or 2 * max(1, threads(client))
        while len(running) < limit and (item := next(items, _END)) is not _END:
            # Dask would search a list or tuple for keys, so the item travels inside an object.
            task = _Task(function, item)
            future = client.submit(task, payload, pure=False, resources=resources)
            running[future] = item
            finished.add(future)

    try:
        fill()
        while running:
            group = []
            for future in finished.next_batch():
                item = running.pop(future)
                try:
                    group.append((item, future.result()))
                except KilledWorker:
                    group.append((item, DIED))
            if payload.status == "error":  # its own worker died
                payload = client.submit(bytes, pickled, pure=False)
            fill()
            yield group
    finally:
        if running and client.status == "running":
            client.cancel(list(running))


def threads(client: "Client") -> int:
    return sum(client.nthreads().values())


def _check_resources(client: "Client", resources: Mapping[str, float]) -> None:
    offers = [worker["resources"] for worker in client.scheduler_info(-1)["workers"].values()] if resources else []
    if offers and not any(all(offer.get(name, 0) >= need for name, need in resources.items()) for offer in offers):
        wanted = " ".join(f"{name}={need:g}" for name, need in resources.items())
        raise InputError(f'no worker has the resources {wanted}; start some with `dask worker --resources "{wanted}"`')


class _Task:
    def __init__(self, function: Callable[[Any, Any], Any], item: Any) -> None:
        self.__name__ = getattr(function, "__name__", "task").lstrip("_")
        self._function, self._item, self._client_process = function, item, _process()

    def __call__(self, payload: bytes) -> Any:
        _may_exit.set(_process() != self._client_process)
        return self._function(_load(payload), self._item)

    def __repr__(self) -> str:
        return self.__name__


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


@lru_cache(maxsize=3)
def _load(payload: bytes) -> Any:
    return pickle.loads(payload)


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """End this worker's process if the block takes longer: the only way to stop a decoder that hangs.

    It does nothing in the user's own process.
    """
    from distributed import get_worker

    if not _may_exit.get():
        yield
    elif get_worker().state.nthreads == 1:
        # Unlike a Python timer this fires while C code holds the GIL, but a process has only one.
        faulthandler.dump_traceback_later(seconds, file=_nowhere(), exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
    else:
        timer = threading.Timer(seconds, os._exit, [1])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()


@cache
def _nowhere() -> TextIO:
    return open(os.devnull, "w")  # noqa: PTH123
