"""The cluster that a job runs on: the user's, or a local one.

Local workers are plain subprocesses. Dask's own would import the user's script again, which needs a `__main__`
guard. The local cluster lingers a little after a job, so a run of small jobs starts it once.
"""

import atexit
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from codemaps.errors import CodemapsError, InputError

if TYPE_CHECKING:
    from distributed import Client

MAX_WORKERS = 1024
LINGER_SECONDS = 60
_ONE_THREAD = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)
_WORKER_ENVIRONMENT = dict.fromkeys(_ONE_THREAD, "1") | {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    # glibc would hand each image's buffers back to the system, and fault them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


@contextmanager
def cluster(
    client: "Client | str | None" = None, workers: int | None = None, most: int = MAX_WORKERS
) -> Iterator["Client"]:
    """Yield the user's client, a client of a scheduler's address, or one of local workers: one a core, up to `most`."""
    if client is not None and workers is not None:
        raise InputError("give either a number of local workers or a Dask client or scheduler, not both")
    if workers is not None and not (isinstance(workers, int) and 1 <= workers <= MAX_WORKERS):
        raise InputError(f"workers is {workers!r}; choose a whole number from 1 to {MAX_WORKERS:,}")
    if isinstance(client, str):
        with _connect(client) as connected:
            yield connected
    elif client is not None:
        yield client
    else:
        with _LOCAL.use(workers, most) as local:
            yield local


def cores() -> int:
    from dask.system import CPU_COUNT

    return CPU_COUNT


def _connect(address: str) -> "Client":
    from distributed import Client

    try:
        return Client(address, set_as_default=False, timeout=15)
    except (OSError, ValueError):
        raise InputError(f"no Dask scheduler answers at {address}; start one with `dask scheduler`") from None


class _Hush(logging.Filter):
    """Drops the log records of the local cluster's thread. Dask's `silence_logs` would drop the user's own too."""

    def __init__(self) -> None:
        super().__init__()
        self._thread: int | None = None  # until it is known, everything is dropped
        self._handlers = list(logging.getLogger("distributed").handlers or logging.getLogger().handlers)
        for handler in self._handlers:
            handler.addFilter(self)

    async def aim_at_this_thread(self) -> None:
        self._thread = threading.get_ident()

    def filter(self, record: logging.LogRecord) -> bool:
        return not record.name.startswith("distributed") or self._thread not in (None, record.thread)

    def close(self) -> None:
        for handler in self._handlers:
            handler.removeFilter(self)


class _LocalCluster:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._client: Any = None
        self._users = 0
        self._last_used = 0.0

    @contextmanager
    def use(self, workers: int | None, most: int) -> Iterator["Client"]:
        with self._lock:
            self._users += 1
        try:
            yield self._scale(min(workers or cores(), max(1, most)), workers or cores())
        except BaseException:
            with self._lock:
                if self._users == 1:  # the job was given up, so its running tasks should stop too
                    self.close()
            raise
        finally:
            with self._lock:
                self._users, self._last_used = self._users - 1, time.monotonic()

    def close(self) -> None:
        with self._lock:
            processes, client, self._processes, self._client = self._processes, self._client, [], None
            if client:
                client.close()
            for process in processes:
                _stop(process)
            if client:
                self._scheduler.close()
                self._hushing.close()
                self._scratch.cleanup()
                atexit.unregister(self.close)

    def _scale(self, least: int, most: int) -> "Client":
        with self._lock:
            if self._client and self._users == 1 and (len(self._processes) > most or self._path != sys.path):
                self.close()
            if not self._client:
                self._scratch = tempfile.TemporaryDirectory(prefix="codemaps-", ignore_cleanup_errors=True)
            # Workers are started first, so that they import while the scheduler does.
            started = [self._spawn() for _ in range(least - len(self._processes))]
            self._processes += started
            if not self._client:
                self._start_scheduler()
            for process in started:
                self._introduce(process)
            while started and len(self._client.nthreads()) < len(self._processes):
                if failed := next((process for process in started if (process.poll() or 0) > 0), None):
                    raise CodemapsError(f"a worker ended with status {failed.returncode} as it started; see its output")
                self._replace_dead()
                time.sleep(0.02)
            return self._client

    def _start_scheduler(self) -> None:
        from distributed import Client, LocalCluster

        with ExitStack() as stack:
            hush = stack.enter_context(closing(_Hush()))
            self._scheduler = LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=False,
                # Jobs decide for themselves what to do about a task whose worker died.
                scheduler_kwargs={"dashboard": False, "allowed_failures": 0, "worker_ttl": "1000 days"},
            )
            self._scheduler.sync(hush.aim_at_this_thread)
            self._hushing = stack.pop_all()
        self._client = Client(self._scheduler, set_as_default=False)
        self._path = list(sys.path)  # workers find a user's own encoder by it
        atexit.register(self.close)
        threading.Thread(target=self._supervise, args=(self._client,), daemon=True).start()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "codemaps.jobs.worker", self._scratch.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | _WORKER_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C is for the client, which then stops its workers
        )

    def _introduce(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        with suppress(OSError):
            os.write(process.stdin.fileno(), f"{self._scheduler.scheduler_address}\n".encode())

    def _replace_dead(self) -> None:
        for place, process in enumerate(self._processes):
            if process.poll() is not None:
                _stop(process)
                self._processes[place] = self._spawn()
                self._introduce(self._processes[place])

    def _supervise(self, client: "Client") -> None:
        while self._client is client:
            with self._lock:
                if self._users:
                    self._replace_dead()
                elif time.monotonic() > self._last_used + LINGER_SECONDS:
                    self.close()
            time.sleep(0.2)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.communicate()


_LOCAL = _LocalCluster()
