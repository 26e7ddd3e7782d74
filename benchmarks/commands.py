"""Whole commands: start-up, and upkeep on a large store against plain file tools."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import codemaps
from benchmarks import synthesis
from benchmarks.harness import Comparison, best_time, main, store
from benchmarks.query import median_ms
from codemaps.remote import Options
from codemaps.storage.backend import open_backend
from tests.support import minio

CODEMAPS = str(Path(sys.executable).with_name("codemaps"))
_IMAGES = 20_000


def command_time(*command: object, repeats: int = 7) -> float:
    return best_time(lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True), repeats)


def evict(folder: str) -> None:
    for path in (path for path in Path(folder).rglob("*") if path.is_file()):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_query(data: Path, work: Path) -> Comparison:
    index, queries, times = synthesis.store(data, work, _IMAGES), synthesis.queries(data)[::6], []
    warm = median_ms(index.search, queries)
    for query in queries:
        index.close()
        evict(index.store.location)
        started = time.perf_counter()
        index.search(query)
        times.append(1000 * (time.perf_counter() - started))
    method = f"Median over {_IMAGES:,} images, the store's files dropped from the page cache before each query."
    return Comparison("Query from a cold disk", sorted(times)[len(times) // 2], warm, "ours, warm", "ms", None, method)


def bucket_query(data: Path, work: Path) -> Comparison:
    index, queries = synthesis.store(data, work, 10_000), synthesis.queries(data)
    with tempfile.TemporaryDirectory(dir=work) as scratch, minio(Path(scratch)) as options:
        bucket, root = open_backend("s3://bucket/store", Options(options)), Path(index.store.location)
        for path in (path for path in root.rglob("*") if path.is_file()):
            bucket.put(path.relative_to(root).as_posix(), path.read_bytes())
        remote = codemaps.open("s3://bucket/store", storage_options=options)
        times = median_ms(remote.search, queries), median_ms(index.search, queries)
    method = "Median over 10,000 images in MinIO, which runs on loopback and shares the two cores."
    return Comparison("Query from a bucket", *times, "ours, from disk", "ms", None, method)


def upkeep(data: Path, work: Path) -> list[Comparison]:
    index, copy = synthesis.store(data, work, _IMAGES), work / "upkeep.zarr"
    location, method = index.store.location, f"The whole process, on {_IMAGES:,} images with a warm cache."
    checksums = command_time("find", location, "-type", "f", "-exec", "sha1sum", "{}", "+", repeats=1)
    verify = command_time(CODEMAPS, "verify", location, repeats=2)
    shutil.rmtree(copy, ignore_errors=True)
    started = time.perf_counter()
    subprocess.run(["sh", "-c", 'cp -r "$0" "$1" && sync -f "$1"', location, copy], check=True)
    copying = time.perf_counter() - started
    subprocess.run([CODEMAPS, "remove", copy, *index.paths()[::10]], check=True, capture_output=True)
    started = time.perf_counter()
    subprocess.run([CODEMAPS, "compact", copy, "--retention", "0"], check=True, capture_output=True)
    compacting = time.perf_counter() - started
    shutil.rmtree(copy)
    rewrite = f"{method} A tenth were removed, so every segment and the seed index are written again."
    return [
        Comparison("`codemaps verify`", verify, checksums, "sha1sum of its files", "s", None, method),
        Comparison("`codemaps compact`", compacting, copying, "cp and sync of the store", "s", None, rewrite),
    ]


def run(data: Path, work: Path) -> list[Comparison]:
    index = store(data, work, "coco415", "dinov2")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile every module that it imports
    bare, usage = command_time(sys.executable, "-c", "pass"), command_time(CODEMAPS, "--help")
    imports = command_time(sys.executable, "-c", "import numpy, faiss, numba, zarr")
    search = command_time(CODEMAPS, "search", index.store.location, index.paths()[0], "--box", "20,20,200,200")
    method = "The whole process, best of seven."
    return [
        Comparison(
            "`codemaps --help`",
            usage,
            bare,
            "bare python",
            "s",
            bare / (bare + 0.15),
            f"{method} The goal is 0.15 s more.",
        ),
        Comparison("`codemaps search`", search, imports, "importing numpy, faiss, numba, zarr", "s", 1 / 1.5, method),
        cold_query(data, work),
        *([bucket_query(data, work)] if shutil.which("minio") else []),
        *upkeep(data, work),
    ]


if __name__ == "__main__":
    main(run)
