"""What a worker does: read files, encode them and write their segment."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xxhash import xxh3_64_hexdigest

from codemaps.collection import Recipe
from codemaps.collection.collection import Access
from codemaps.core.lattice import Lattice
from codemaps.errors import ImageError, NotFoundError
from codemaps.formats.images import MAX_PIXELS, Photo, image_pages
from codemaps.formats.locations import container, read_bytes
from codemaps.indexer.plan import Work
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

    def pages(self, data: bytes) -> list[int]:
        with deadline(self.timeout):
            return image_pages(data)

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
    failed: dict[str, str] = field(default_factory=dict)  # reasons by path
    seconds: float = 0


class Batch:
    """Gathers the rows of one segment, encoding as many images at once as the encoder likes."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.outcome = Outcome()
        self._works: dict[str, Work] = {}
        self._rows: dict[str, list[tuple[ImageInfo, Record]]] = {}  # a file's pages, or its one failure
        self._waiting: list[tuple[ImageInfo, Photo, Lattice]] = []

    def add(self, work: Work) -> None:
        job, file = self._job, work.file
        known: dict[str, Any] = {"stamp": file.stamp, "span": file.span, "metadata": file.metadata or {}}
        try:
            data = job.read(file)
            digest = xxh3_64_hexdigest(data)
            if digest == work.digest:
                self.outcome.touched |= dict.fromkeys(work.replaces, known)
                return
            self._works[file.path] = work
            for page in job.pages(data):
                photo = job.decode(data, page)
                info = ImageInfo(file.path, page, photo.size, photo.orientation, digest=digest, **known)
                self._waiting.append((info, photo, job.recipe.lattice(photo, file.path)))
                if len(self._waiting) >= job.recipe.encoder.batch_size:
                    self._encode_waiting()
        except (OSError, MemoryError, ImageError) as error:
            self.fail(work, _reason(error), lasting=isinstance(error, ImageError))

    def fail(self, work: Work, reason: str, *, lasting: bool) -> None:
        """A fault that may pass is tried again by the next job, and never costs a file the record that it has."""
        file = work.file
        self._works[file.path], self._rows[file.path] = work, []
        self.outcome.failed[file.path] = reason
        if lasting or not work.digest:
            info = ImageInfo(file.path, stamp=file.stamp if lasting else None, span=file.span, reason=reason)
            self._rows[file.path] = [(info._replace(metadata=file.metadata or {}), Record())]

    def rows(self) -> list[tuple[ImageInfo, Record]]:
        self._encode_waiting()
        return [row for rows in self._rows.values() for row in rows]

    def write(self) -> Outcome:
        if rows := self.rows():
            infos, records = zip(*rows, strict=True)
            segment = write_segment(self._job.store, self._job.encoding.digest, infos, records)
            files = [ImageInfo(info.path, stamp=info.stamp, reason=info.reason) for info in infos]
            replaces = [row for path in self._rows if self._rows[path] for row in self._works[path].replaces]
            self.outcome.addition = Addition(segment, files, replaces)
        return self.outcome

    def _encode_waiting(self) -> None:
        pages, self._waiting = self._waiting, []
        if pages:
            self._encode(pages)

    def _encode(self, pages: list[tuple[ImageInfo, Photo, Lattice]]) -> None:
        infos, photos, lattices = zip(*pages, strict=True)
        try:
            records = self._job.encode(photos, lattices)
        except (ImageError, MemoryError) as error:
            if len(pages) == 1:
                self.fail(self._works[infos[0].path], _reason(error), lasting=False)
            else:
                for page in pages:
                    self._encode([page])
            return
        for info, record in zip(infos, records, strict=True):
            if info.path not in self.outcome.failed:
                self._rows.setdefault(info.path, []).append((info, record))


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
