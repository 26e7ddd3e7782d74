"""`add` from end to end, and `estimate`, its rehearsal on a sample."""

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from codemaps.collection import Collection
from codemaps.errors import InputError
from codemaps.indexer.compaction import tidy
from codemaps.indexer.encoding import Batch, Job
from codemaps.indexer.job import Indexing
from codemaps.indexer.plan import Listing, Report, Work
from codemaps.indexer.sources import File, Sources
from codemaps.indexer.vocabulary import ensure_vocabulary, readable_images
from codemaps.jobs import cluster, progress, run_tasks
from codemaps.jobs.clusters import cores
from codemaps.storage.changes import remove_rows

if TYPE_CHECKING:
    from distributed import Client

_FILES_PER_WORKER = 8  # fewer do not repay starting one
_CATALOGUE_BYTES = 250  # a row's checksums, offsets and JSON, without its path


def add(
    collection: Collection,
    sources: Sources,
    limits: Mapping[str, Any],
    *,
    client: "Client | str | None",
    workers: int | None,
    resources: Mapping[str, float] | None,
    prune: bool,
    retry: bool,
    shown: bool,
) -> Report:
    store, report, planned = collection.store, Report(), collection.snapshot.manifest
    with closing(Listing(sources, collection.access.source_options, prune=prune, shown=shown)) as listing:
        listing.compare(store, collection.snapshot, report, retry=retry)
        if prune:
            gone = listing.vanished(collection.snapshot)
            report.removed = remove_rows(store, lambda _: gone)
        if not listing.work_count:
            tidy(store, None)
            return report
        collection.encoder.prepare()
        with cluster(client, workers, most=-(-listing.work_count // _FILES_PER_WORKER)) as running:
            ensure_vocabulary(running, _job(collection, limits), listing, shown)
            collection = Collection(store, collection.access, collection)
            planned = replace(planned, encoding=collection.snapshot.manifest.encoding)
            with progress("Indexing", listing.work_count, shown) as bar:
                Indexing(running, _job(collection, limits), planned, report, bar).run(listing, resources)
            tidy(store, running)
    report.failed.sort()
    return report


def _job(collection: Collection, limits: Mapping[str, Any]) -> Job:
    for name, value in limits.items():
        if not (isinstance(value, int | float) and 0 < value < 1e15):
            raise InputError(f"{name} is {value!r}; give a positive number")
    return Job(collection.store, collection.access, collection.snapshot.manifest.encoding, **limits)


@dataclass(frozen=True)
class Estimate:
    files: int  # that are not indexed yet
    sampled: int
    unreadable: int  # of the sample
    seconds_per_file: float  # on one core
    bytes_per_file: float
    workers: int

    @property
    def seconds(self) -> float:
        return self.files * self.seconds_per_file / self.workers

    @property
    def bytes(self) -> int:
        return round(self.files * self.bytes_per_file)


def estimate(collection: Collection, sources: Sources, sample: int, workers: int | None) -> Estimate:
    """Writes nothing to the store."""
    if sample < 1 or (workers is not None and workers < 1):
        raise InputError("the sample and the number of workers must each be at least 1")
    with closing(Listing(sources, collection.access.source_options)) as listing:
        listing.compare(None, collection.snapshot, Report(), retry=False)
        files, total = listing.sample(sample), listing.work_count
    if not files:
        return Estimate(0, 0, 0, 0, 0, workers or cores())
    collection.encoder.prepare()
    with cluster(most=1) as client, progress("Encoding a sample"):
        [(_, (unreadable, seconds, size))] = run_tasks(client, _measure, [files], _job(collection, {}))
    return Estimate(total, len(files), unreadable, seconds / len(files), size / len(files), workers or cores())


def _measure(job: Job, files: list[File]) -> tuple[int, float, int]:
    if job.recipe.needs_vocabulary:
        job = replace(job)  # the worker keeps the original
        job.recipe = job.recipe.fitted(readable_images(job, files))
    for sample in (files[:2], files):  # the first round loads the model and the kernels
        started, batch = time.perf_counter(), Batch(job)
        for file in sample:
            batch.add(Work(file, [], None))
        rows = batch.rows()
    size = sum(_CATALOGUE_BYTES + len(info.path) + sum(map(len, record)) for info, record in rows)
    return len(batch.outcome.failed), time.perf_counter() - started, size
