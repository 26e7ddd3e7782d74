"""What a worker does: read files, encode them and write their segment."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xxhash import xxh3_64_hexdigest

from codemaps.collection import Recipe
from codemaps.collection.collection import Access
from codemaps.core.lattice import Lattice
from codemaps.errors import ImageError, InputError, NotFoundError
from codemaps.formats.images import MAX_PIXELS, Photo, image_pages
from codemaps.formats.locations import container, read_bytes
from codemaps.indexer.plan import Failure, Work
from codemaps.indexer.sources import File
from codemaps.jobs.tasks import deadline
from codemaps.storage import ImageInfo, Store
from codemaps.storage.changes import Addition
from codemaps.storage.manifest import Encoding
from codemaps.storage.records import Record
from codemaps.storage.segment import write_segment

TIMEOUT_SECONDS = 300


@dataclass
class Job:
    """What every task of an indexing job needs."""

    store: Store
    access: Access
    encoding: Encoding
    max_pixels: int = MAX_PIXELS
    timeout: float = TIMEOUT_SECONDS  # for one image

    def __getstate__(self) -> dict[str, Any]:
        """Workers read the vocabulary from the store."""
        return {name: value for name, value in vars(self).items() if name != "recipe"}

    @cached_property
    def recipe(self) -> Recipe:
        return self.access.recipe(self.store, self.encoding)

    def read(self, file: File) -> bytes:
        with deadline(self.timeout):
            return read_bytes(file.signed_url or container(file.path), self.access.source_options, file.span)

    def decode(self, data: bytes, page: int = 0) -> Photo:
        with deadline(self.timeout):
            return self.recipe.read(data, page, self.max_pixels)

    def encode(self, photos: Sequence[Photo], lattices: Sequence[Lattice]) -> list[Record]:
        with deadline(self.timeout * len(photos)):
            return [self.recipe.record(codemap) for codemap in self.recipe.codemaps(photos, lattices)]


@dataclass
class Outcome:
    """Of one batch. It holds no records: those never pass through the scheduler."""

    addition: Addition | None = None
    touched: dict[int, dict[str, Any]] = field(default_factory=dict)  # rows whose file has a new stamp and old bytes
    failed: list[Failure] = field(default_factory=list)
    seconds: float = 0


class Batch:
    """Gathers the rows of one segment, encoding as many images at once as the encoder likes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.outcome = Outcome()
        self.rows: list[tuple[ImageInfo, Record]] = []
        self._replaces: list[int] = []
        self._waiting: list[tuple[ImageInfo, Photo, Lattice]] = []

    def add(self, work: Work) -> None:
        file = work.file
        known = {"stamp": file.stamp, "span": file.span, "metadata": file.metadata or {}}
        try:
            data = self._job.read(file)
            digest = xxh3_64_hexdigest(data)
            if digest == work.digest:
                self.outcome.touched |= dict.fromkeys(work.replaces, known)
                return
            pages = self._pages(ImageInfo(file.path, digest=digest, **known), data)  # type: ignore[arg-type]
        except (OSError, MemoryError) as error:
            self.fail(work, _reason(error), lasting=False)
            return
        except InputError as error:
            self.fail(work, _reason(error), lasting=True)
            return
        self._replaces += work.replaces
        self._waiting += pages
        if len(self._waiting) >= self._job.recipe.encoder.batch_size:
            self.flush()

    def _pages(self, info: ImageInfo, data: bytes) -> list[tuple[ImageInfo, Photo, Lattice]]:
        with deadline(self._job.timeout):
            numbers = image_pages(data)
        pages = []
        for page in numbers:
            photo = self._job.decode(data, page)
            lattice = self._job.recipe.lattice(photo, info.path)
            pages.append((info._replace(page=page, size=photo.size, orientation=photo.orientation), photo, lattice))
        return pages

    def fail(self, work: Work, reason: str, *, lasting: bool) -> None:
        """A fault that may pass is tried again by the next job, and never costs a file the record that it has."""
        self.outcome.failed.append(Failure(work.file.path, reason))
        if lasting or not work.digest:
            file = work.file
            info = ImageInfo(file.path, stamp=file.stamp if lasting else None, span=file.span, reason=reason)
            self.rows.append((info._replace(metadata=file.metadata or {}), Record()))
            self._replaces += work.replaces

    def flush(self) -> None:
        size = self._job.recipe.encoder.batch_size
        for start in range(0, len(self._waiting), size):
            self.rows += self._encoded(self._waiting[start : start + size])
        self._waiting = []

    def _encoded(self, pages: list[tuple[ImageInfo, Photo, Lattice]]) -> Iterator[tuple[ImageInfo, Record]]:
        infos, photos, lattices = zip(*pages, strict=True)
        try:
            yield from zip(infos, self._job.encode(photos, lattices), strict=True)
        except (ImageError, MemoryError) as error:
            if len(pages) > 1:
                yield from (row for page in pages for row in self._encoded([page]))
            else:
                self.outcome.failed.append(Failure(infos[0].path, _reason(error)))
                yield infos[0]._replace(stamp=None, reason=_reason(error)), Record()

    def write(self) -> Outcome:
        self.flush()
        if self.rows:
            infos, records = zip(*self.rows, strict=True)
            segment = write_segment(self._job.store, self._job.encoding.digest, infos, records)
            files = [ImageInfo(info.path, stamp=info.stamp, reason=info.reason) for info in infos]
            self.outcome.addition = Addition(segment, files, self._replaces)
        return self.outcome


def index_batch(job: Job, works: Sequence[Work]) -> Outcome:
    if not job.store.backend.exists("zarr.json"):
        raise NotFoundError(f"a worker cannot see {job.store.location}; put the store on a shared disk or in a bucket")
    started, batch = time.perf_counter(), Batch(job)
    for work in works:
        batch.add(work)
    outcome = batch.write()
    outcome.seconds = time.perf_counter() - started
    return outcome


def _reason(error: Exception) -> str:
    return "the worker ran out of memory; give it more" if isinstance(error, MemoryError) else str(error)
