"""What HTTP adds to a search."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import codemaps
from benchmarks.harness import Comparison, main, store

QUERIES = 300


@contextmanager
def served(location: str) -> Iterator[tuple[str, int]]:
    """The address and process id of `codemaps serve` on a free loopback port."""
    command = [sys.executable, "-c", "from codemaps.cli import main; main()", "serve", location, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))), process.pid
        finally:
            process.terminate()
            sys.stderr.write(process.stderr.read())


def run(data: Path, work: Path) -> list[Comparison]:
    local = store(data, work, "coco415", "dinov2")
    paths, times = local.paths(), ([], [])
    with served(local.store.location) as (url, _), codemaps.connect(url) as remote:
        for number in range(QUERIES):
            for index, seconds in zip((remote, local), times, strict=True):
                started = time.perf_counter()
                index.search(paths[number % len(paths)], point=(100, 100), k=10)
                seconds.append(time.perf_counter() - started)
    over_http, in_process = (1000 * statistics.median(seconds) for seconds in times)
    target = in_process / (in_process + max(3, 0.3 * in_process))
    method = f"Median of {QUERIES} clicks on coco415, by turns; HTTP may add 30% or 3 ms, whichever is more"
    return [Comparison("Search over HTTP, 10 hits", over_http, in_process, "in process", "ms", target, method)]


if __name__ == "__main__":
    main(run)
