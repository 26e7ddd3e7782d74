"""16 clients query a server while another process adds, removes and compacts.

python -m benchmarks.serving_load STORE [--queries 10000]

It works on a copy of STORE, whose photos must be at hand. A quarter of them come and go. A hit is wrong unless its
score and mask are those of an exhaustive search before the run, or if an image that never left is missing.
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
OPTIONS = {"point": (100, 100), "expand": 0}  # expansion would make scores depend on which images are present


def churn(location, paths, stop, rounds):
    index = codemaps.open(location)
    while not stop.is_set():
        leaving = np.roll(paths, 8 * rounds.value)[:8].tolist()
        index.remove(leaving)
        index.compact(retention=30, workers=1)
        index.add(leaving, workers=1, progress=False)
        rounds.value += 1


def is_right(hits, truth, churned, own):
    found = [hit.path for hit in hits]
    best_staying = next(path for path in truth if path not in churned)
    outranked = len(hits) == K and hits[-1].score >= truth[best_staying].score
    return (
        len(set(found)) == K
        and own not in found
        and (best_staying in found or outranked)
        and all(abs(hit.score - truth[hit.path].score) < 1e-3 for hit in hits)
        and hits[0].rle == truth[hits[0].path].rle
    )


def load(location, count):
    index = codemaps.open(location)
    paths = sorted(index.paths())
    churned = paths[::4]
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
        return "right" if is_right(hits, truths[path], set(churned), path) else "wrong", seconds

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
