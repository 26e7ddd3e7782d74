"""How indexing, commits and queries hold up as a collection grows. Each row compares two sizes of our own."""

import itertools
import multiprocessing
import os
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

import codemaps
from benchmarks import synthesis
from benchmarks.harness import Comparison, images_of, main, store
from benchmarks.query import median_ms, query_vector, recall, search_ms
from codemaps.indexer.compaction import tidy
from codemaps.storage import ImageInfo
from codemaps.storage.records import Record, seeds_field

_COPIES = 4  # of the photos, so that a job is long against its first and last batches


@dataclass(kw_only=True, eq=False)
class FlatEncoder(codemaps.Encoder):
    """Next to no work, so that a job's own costs show."""

    name = "flat"
    lexes: int = 2
    lattice: str = "grid"

    def encode(self, images, lattices):
        return [np.resize(image, (lattice.lexes, 64)) - 128.0 for image, lattice in zip(images, lattices, strict=True)]


def steady_ms(data: Path, work: Path, workers: int) -> float:
    encoder, sets = store(data, work, "msrc21", "fisher").encoder, ("msrc21", "coco415", "voc756")
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        photos, index = Path(scratch, "photos"), codemaps.create(Path(scratch, "store"), encoder)
        for copy, name in itertools.product(range(_COPIES), sets):
            shutil.copytree(images_of(data, name), photos / f"{name}-{copy}")
        os.sync()
        index.add(images_of(data, "davis20"), workers=workers)  # starts and warms the workers
        started = time.perf_counter()
        added = index.add(photos, workers=workers).added
        return 1000 * (time.perf_counter() - started) / added


def _peak_of_job(folder: str) -> float:
    with tempfile.TemporaryDirectory(dir=Path(folder).parent) as scratch:
        codemaps.create(scratch, FlatEncoder()).add(folder, progress=False)
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
        / 1000
    )


def client_peak_mb(work: Path, images: int) -> float:
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        folder, rng = Path(scratch, "photos"), np.random.default_rng(0)
        folder.mkdir()
        for number in range(images):
            if number < 100:
                Image.fromarray(rng.integers(0, 255, (8, 8, 3), np.uint8)).save(folder / f"{number}.png")
            else:
                os.link(folder / f"{number % 100}.png", folder / f"{number}.png")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_peak_of_job, str(folder)).result()


def commit_ms(work: Path, segments: int) -> float:
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        index = codemaps.create(scratch, FlatEncoder())
        synthesis.append(index, [ImageInfo("/first")], [Record()])
        [first] = index.store.view().manifest.segments
        refs = [first._replace(first_id=number, end_id=number + 1) for number in range(1, segments)]
        index.store.commit(lambda old: replace(old, segments=old.segments.appended(refs), next_id=segments))
        index = codemaps.open(scratch)
        return median_ms(lambda number: synthesis.append(index, [ImageInfo(f"/{number}")], [Record()]), range(30))


def million_seeds(data: Path, work: Path, queries: list) -> Comparison:
    """Seeds alone: each is one of the large store's, with a fifth of its signs flipped after the first copy."""
    source, path, rng = synthesis.store(data, work, 100_000), work / "seeds-1000000.zarr", np.random.default_rng(0)
    real = [segment.seeds(np.arange(segment.ref.rows)) for segment in source.store.view().segments]
    if not path.exists():
        draft = path.with_suffix(".draft")
        shutil.rmtree(draft, ignore_errors=True)
        index = codemaps.create(draft, FlatEncoder())
        for copy in range(10):
            for codes, ids in real:
                rows = np.split(codes, np.flatnonzero(np.diff(ids)) + 1)
                noise = rng.random((1 << 12, codes.shape[1] * 8)) < (0.2 if copy else 0)
                signs = (
                    np.unpackbits(r, axis=1, bitorder="little") ^ noise[rng.integers(4000) :][: len(r)] for r in rows
                )
                infos = [ImageInfo(f"/{copy}/{image_id}") for image_id in np.unique(ids)]
                synthesis.append(index, infos, [Record(seeds=seeds_field(image)) for image in signs])
        tidy(index.store, None)
        draft.rename(path)
    keys, large = [query_vector(source, query) for query in queries], codemaps.open(path).collection.snapshot
    small = source.collection.snapshot
    kept = np.mean([np.isin(small.shortlist(key, 10)[0], large.shortlist(key, 100)[0]).mean() for key in keys])
    times = (
        median_ms(lambda key, snapshot=snapshot: snapshot.shortlist(key, 100), keys) for snapshot in (large, small)
    )
    method = (
        "A shortlist of 100 from 25M seeds: those of the 100,000 images, and nine copies with a fifth of their signs "
        f"flipped. It keeps {kept:.3f} of the first ten that the 100,000 alone give."
    )
    return Comparison("Seed index alone, 1M images", *times, "ours, 100,000", "ms", None, method)


def small_adds(data: Path, work: Path, queries: list) -> Comparison:
    bulk = synthesis.store(data, work, 2_000)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        index = codemaps.create(scratch)
        for segment in bulk.store.view().segments:
            rows = list(zip(segment.catalogue.infos(), segment.records(np.arange(segment.ref.rows)), strict=True))
            for info, record in rows:
                synthesis.append(index, [info], [record])
                tidy(index.store, None)
        method = f"The same records committed one at a time, which left {index.info()['segments']} segments."
        times = search_ms(index, queries), search_ms(bulk, queries)
    return Comparison("Query after 2,000 one-image adds", *times, "ours, added in bulk", "ms", None, method)


def narrow_filter(index: codemaps.Index, queries: list) -> Comparison:
    times = (median_ms(lambda query, w=where: index.search(query, where=w), queries) for where in ("lot = 7", None))
    method = "The same filter on one column for every query, and no masks."
    return Comparison("Query filtered to 0.1% of 100,000", *times, "ours, unfiltered", "ms", None, method)


def run(data: Path, work: Path) -> list[Comparison]:
    queries = synthesis.queries(data)
    small, large = (synthesis.store(data, work, images) for images in (10_000, 100_000))
    growth = search_ms(large, queries), search_ms(small, queries)
    recalled = f"{synthesis.METHOD} Recall@10 at 10,000 is {recall(small, queries):.3f}."
    speeds = steady_ms(data, work, 2), steady_ms(data, work, 1)
    peaks = client_peak_mb(work, 100_000), client_peak_mb(work, 10_000)
    commits = commit_ms(work, 400_000), commit_ms(work, 400)
    warm = f"{_COPIES} copies of 1,762 photos, on warm workers; the client and scheduler share their two cores."
    tiny = "Client and local scheduler together, indexing tiny files in one folder with a trivial encoder."
    one_row = "Writing, syncing and committing a one-row segment. The other segments exist in the manifest alone."
    return [
        Comparison("Fisher indexing, two workers", *speeds, "ours, one worker", "ms an image", 1.8, warm),
        Comparison("Client's peak memory, 100,000 files", *peaks, "ours, 10,000", "MB", 0.5, tiny),
        Comparison("Query, 100,000 images", *growth, "ours, 10,000", "ms", 0.5, recalled),
        narrow_filter(large, queries),
        Comparison("Commit onto 400,000 segments", *commits, "ours, 400", "ms", None, one_row),
        million_seeds(data, work, queries),
        small_adds(data, work, queries),
    ]


if __name__ == "__main__":
    main(run)
