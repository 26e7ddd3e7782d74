"""Fitting a store's vocabulary, and fitting it again when the store outgrows it."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_64_hexdigest

from codemaps.errors import CodemapsError, InputError, StaleError, StoreError
from codemaps.indexer.encoding import Job
from codemaps.indexer.plan import Listing
from codemaps.indexer.sources import File
from codemaps.jobs import DIED, progress, run_task_groups, run_tasks
from codemaps.storage import Manifest
from codemaps.storage.manifest import Encoding, SegmentRef
from codemaps.storage.records import Record
from codemaps.storage.segment import write_segment

if TYPE_CHECKING:
    from distributed import Client

GROWTH = 10
SPARE = 4  # candidates for each image wanted, since some may be unreadable


def ensure_vocabulary(client: "Client", job: Job, listing: Listing, shown: bool) -> None:
    snapshot, wanted = job.store.snapshot(), job.recipe.encoder.fit_images
    fitted_on = snapshot.manifest.encoding.fitted_on
    if job.recipe.needs_vocabulary:
        with progress("Fitting the vocabulary", shown=shown):
            first = _fit(client, job, listing.sample(SPARE * wanted))
        if first:
            job.store.commit(lambda old: old if old.encoding.vocabulary else _adopt_first(job, old, first))
    elif fitted_on and 2 * fitted_on <= wanted and len(snapshot) + listing.work_count >= GROWTH * fitted_on:
        _refuse_if_swept(snapshot.manifest)
        indexed = [File(info.path, info.stamp, info.span) for info in snapshot.iter_infos()]
        files = indexed + listing.sample(SPARE * wanted)
        encoding = _fit(client, job, random.Random(0).sample(files, len(files)))
        if encoding and (encoding.fitted_on or 0) > fitted_on:
            _rebuild(client, job, encoding, shown)


def _adopt_first(job: Job, manifest: Manifest, encoding: Encoding) -> Manifest:
    """Any segments so far hold only failures, which no vocabulary bears on."""
    return _switched(manifest, encoding, [_reencode(replace(job, encoding=encoding), ref) for ref in manifest.segments])


def _fit(client: "Client", job: Job, files: list[File]) -> Encoding | None:
    """None if no file is readable."""
    for _ in range(3):
        [[(_, encoding)]] = run_task_groups(client, _fit_on_worker, [files], job)
        if encoding is not DIED:
            return encoding
        trials = chain.from_iterable(run_task_groups(client, _is_readable, files, job, window=1))
        readable = (file for file, result in trials if result is True)
        files = list(islice(readable, job.recipe.encoder.fit_images))
    raise CodemapsError("workers keep dying while they fit the vocabulary; give them more memory")


def readable_images(job: Job, files: Sequence[File]) -> Iterator[np.ndarray]:
    for file in files:
        with suppress(OSError, InputError, MemoryError):
            yield job.decode(job.read(file)).pixels


def _is_readable(job: Job, file: File) -> bool:
    return next(readable_images(job, [file]), None) is not None


def _fit_on_worker(job: Job, files: Sequence[File]) -> Encoding | None:
    count = 0

    def counted(images: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        nonlocal count
        for image in images:
            count += 1
            yield image

    images = islice(readable_images(job, files), job.recipe.encoder.fit_images)
    if (first := next(images, None)) is None:
        return None
    recipe = job.recipe.fitted(counted(chain([first], images)))
    return recipe.write(job.store, fitted_on=count)


def _rebuild(client: "Client", job: Job, encoding: Encoding, shown: bool) -> None:
    """Encode every image again and switch in one commit, keeping all ids. Until then readers see the old store."""
    done: dict[SegmentRef, SegmentRef] = {}

    def switch(manifest: Manifest) -> Manifest:
        _refuse_if_swept(manifest)
        if manifest.encoding.digest != job.encoding.digest or not done.keys() >= set(manifest.segments):
            return manifest
        return _switched(manifest, encoding, [done[ref] for ref in manifest.segments])

    while (manifest := job.store.commit(switch)).encoding.digest == job.encoding.digest:
        refs = [ref for ref in manifest.segments if ref not in done]
        shown_as = progress("Encoding again with a better vocabulary", sum(ref.rows for ref in refs), shown)
        with shown_as as bar, suppress(StaleError):  # merged meanwhile: the next round takes the merged segment
            for old, new in run_tasks(client, _reencode, refs, replace(job, encoding=encoding)):
                done[old] = new
                bar.advance(old.rows)


def _switched(manifest: Manifest, encoding: Encoding, refs: list[SegmentRef]) -> Manifest:
    segments = manifest.segments.spliced(0, manifest.next_id, refs) if refs else manifest.segments
    return replace(manifest, encoding=encoding, segments=segments, shards=())


def _reencode(job: Job, ref: SegmentRef) -> SegmentRef:
    snapshot = job.store.snapshot()
    infos = job.store.view().segment(ref).catalogue.infos()
    ids = np.array([info.id for info in infos])
    records = []
    for info, live in zip(infos, snapshot.contains(ids), strict=True):
        if not live:
            records.append(Record())
            continue
        data = b""
        with suppress(OSError):
            data = job.read(File(info.path, info.stamp, info.span))
        if xxh3_64_hexdigest(data) != info.digest:
            raise StoreError(_outgrown(f"{info.path} is missing or has changed; relocate or remove it"))
        photo = job.recipe.read(data, info.page, max_pixels=info.size[0] * info.size[1])
        records += job.encode([photo], [job.recipe.lattice(photo, info.path)])
    return write_segment(job.store, job.encoding.digest, infos, records, ids)


def _refuse_if_swept(manifest: Manifest) -> None:
    if manifest.sweeps:
        raise StoreError(_outgrown(f"the sweeps {', '.join(manifest.sweeps)} would be lost; delete them"))


def _outgrown(obstacle: str) -> str:
    return (
        f"this store's vocabulary came from too few images for it to grow {GROWTH}-fold, so its images must be encoded "
        f"again, but {obstacle}, or index everything into a new store"
    )
