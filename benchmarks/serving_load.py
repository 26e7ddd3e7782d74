"""16 clients query a server while another process adds, removes and compacts.

python -m benchmarks.serving_load STORE [--queries 10000]

It works on a copy of STORE, whose photos must be at hand. A quarter of them come and go. A hit is wrong unless its
score and mask are those of an exhaustive search before the run, or if the best of the images that stay is missing.
"""

import argparse
import multiprocessing
import shutil
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

import codemaps
from benchmarks.serving import served

CLIENTS, DISTINCT_QUERIES, K = 16, 40, 10
# Expansion and completion both learn from the collection, so their results rightly change as images come and go.
OPTIONS = {"point": (100, 100), "expand": False, "complete": False}


def churn(location, paths, stop, rounds):
    index = codemaps.open(location)
    while not stop.wait(1):
        leaving = np.roll(paths, 8 * rounds.value)[:8].tolist()
        index.remove(leaving)
        index.compact(retention=30, workers=1)
        index.add(leaving, workers=1, progress=False)
        rounds.value += 1


def is_same(hit, other):
    """A mask is its lexes on its lattice."""
    same_lexes = np.array_equal(hit.shapes[0][1], other.shapes[0][1])
    return abs(hit.score - other.score) < 1e-4 and same_lexes and hit.lattice == other.lattice


def verdict(hits, truth, churned):
    found = [hit.path for hit in hits]
    if len(set(found)) != K or not set(found) <= set(truth):
        return "wrong images"
    if not all(is_same(hit, truth[hit.path]) for hit in hits):
        return "wrong score or mask"
    best_staying = next(hit for path, hit in truth.items() if path not in churned)
    return "right" if best_staying.path in found or hits[-1].score >= best_staying.score else "best match missed"


def load(location, count):
    index = codemaps.open(location)
    paths = sorted(index.paths())
    churned = paths[::4]
    index.remove(churned)
    index.add(churned, workers=1)  # as this machine encodes them, which is how they will come back
    asked = [path for path in paths if path not in churned][:: max(1, len(paths) * 3 // 4 // DISTINCT_QUERIES)]
    truths = {path: {hit.path: hit for hit in index.search(path, k=None, **OPTIONS)} for path in asked}
    context = multiprocessing.get_context("spawn")
    stop, rounds = context.Event(), context.Value("i", 0)
    writer = context.Process(target=churn, args=(location, churned, stop, rounds))
    own, memory = threading.local(), []

    def ask(number):
        if not hasattr(own, "remote"):
            own.remote = codemaps.connect(url)
        if number % (count // 10) == 0:
            memory.append(psutil.Process(pid).memory_info().rss // 10**6)
        path, started = asked[number % len(asked)], time.perf_counter()
        try:
            hits = own.remote.search(path, k=K, **OPTIONS)
        except codemaps.CodemapsError as error:
            return str(error), 0
        seconds = time.perf_counter() - started
        return verdict(hits, truths[path], set(churned)), seconds

    with served(location) as (url, pid), ThreadPoolExecutor(CLIENTS) as pool:
        writer.start()
        started = time.perf_counter()
        outcomes, seconds = zip(*pool.map(ask, range(count)), strict=True)
        rate = count / (time.perf_counter() - started)
        stop.set()
        writer.join()
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
    print(f"{rate:.0f} queries/s, median {1000 * statistics.median(seconds):.0f} ms; server MB by tenths: {memory}")
    print(f"{rounds.value} rounds of remove, compact and add; the writer's exit code was {writer.exitcode}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("store")
    parser.add_argument("--queries", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        load(shutil.copytree(arguments.store, f"{scratch}/store.zarr"), arguments.queries)
