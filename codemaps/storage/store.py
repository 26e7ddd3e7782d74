"""A store: immutable parts, published by commits."""

import os
import random
import threading
import time
import uuid
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from codemaps.errors import ExistsError, InputError, NotFoundError, StaleError, StoreError
from codemaps.remote import Options
from codemaps.storage.backend import open_backend
from codemaps.storage.log import Log
from codemaps.storage.manifest import Encoding, Manifest, SegmentList
from codemaps.storage.parts import Contents, Part, PartRef, corruption, created_ns, write_part
from codemaps.storage.snapshot import Snapshot
from codemaps.storage.view import View

RETENTION_SECONDS = 3600  # how long removed rows and uncommitted parts are kept
# A reader that misses one of these moves on to the newest manifest, so they can go as soon as they are replaced.
_REPLACEABLE = ("records/", "catalogues/", "seeds/", "removed/", "pages/")


class Store:
    def __init__(self, location: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> None:
        text = os.fspath(location)
        if not text or ("://" in text and not text.startswith("s3://")):
            raise InputError("a store is a folder or an s3:// address; for a running server use codemaps.connect()")
        self.location = text.rstrip("/") if "://" in text else os.path.realpath(os.path.expanduser(text))  # noqa: PTH111
        self.options = Options(options or {})
        self.backend = open_backend(self.location, self.options)
        self.log = Log(self.backend)
        self._parts: dict[PartRef, Part] = {}
        self._view: View | None = None
        self._lately_retired: deque[PartRef] = deque(maxlen=256)
        self._version: object = None
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.location, self.options)

    def exists(self) -> bool:
        try:
            self.log.newest()
        except NotFoundError:
            return False
        return True

    def initialise(self, encoding: Callable[[], Encoding]) -> None:
        """Make a new, empty store. `encoding` may write a vocabulary into it."""
        if not self.exists():
            self.log.start()
            now, identity = time.time_ns(), uuid.uuid4().hex
            segments, horizon = SegmentList((), self.part), now - RETENTION_SECONDS * 10**9
            first = Manifest(identity, encoding(), segments, commit=identity, time_ns=now, horizon_ns=horizon)
            if self.log.append(first.to_json()):
                return
        raise ExistsError(f"a store already exists at {self.location}; open it, or pass exist_ok=True")

    def manifest(self, number: int) -> Manifest:
        return Manifest.parse(self.log.read(number), self.part)

    def view(self) -> View:
        """The newest committed state."""
        with self._lock:
            # A store that was deleted and made again, or restored from a copy, reuses manifest numbers.
            trusted = self._view and self.log.version(self._view.manifest.number) == self._version
            known = self._view.manifest.number if self._view and trusted else None
            while (number := self.log.newest(known)) != known:
                with suppress(StaleError):  # superseded and expired between the two reads
                    self._move_to(self.manifest(number))
                    break
                if self.log.newest(number) == number:
                    raise corruption(self.backend, f"manifests/{number:012d}", "is empty")
            assert self._view
            return self._view

    def view_of(self, manifest: Manifest) -> View:
        return View(manifest, self.part, self.backend.each)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.view(), self._successor)

    def _successor(self, old: Manifest) -> View | None:
        """The last state of `old`'s generation, if that is a later one."""
        view = self.view()
        if view.manifest.generation != old.generation:
            later = range(old.number + 1, view.manifest.number)
            count = bisect_left(later, True, key=lambda number: self.manifest(number).generation != old.generation)
            return self.view_of(self.manifest(later[count - 1])) if count else None
        return view if view.manifest.number > old.number else None

    def part(self, ref: PartRef) -> Part:
        return self._parts.get(ref) or self._parts.setdefault(ref, self.open_part(ref))

    def open_part(self, ref: PartRef) -> Part:
        """A reader that has remembered nothing and that the store does not keep."""
        return Part(self.backend, ref, self._missing)

    def write_part(self, kind: str, contents: Contents, attributes: Mapping[str, Any] | None = None) -> PartRef:
        return write_part(self.backend, kind, contents, attributes or {})

    def commit(self, change: Callable[[Manifest], Manifest]) -> Manifest:
        """Publish `change` of the newest manifest, applying it again whenever another writer gets there first.

        Raises StaleError if the change brings in a part that garbage collection may have taken: write it again.
        """
        attempt = 0
        while True:
            old = self.view().manifest
            try:
                new = change(old)
                if new == old:
                    return old
                before, after = old.parts(unlike=new), new.parts(unlike=old)
            except StaleError:
                if self.log.newest(old.number) == old.number:
                    raise
                continue
            if any(created_ns(ref.path) < old.horizon_ns for ref in after - before):
                raise StaleError(f"uncommitted work in {self.location} was collected as garbage; run this again")
            segments = new.segments.sealed(lambda page: self.write_part("pages", {"json": np.frombuffer(page, "u1")}))
            new = replace(
                new, segments=segments, number=old.number + 1, commit=uuid.uuid4().hex, time_ns=time.time_ns()
            )
            if self.log.append(new.to_json()):
                break
            attempt += 1
            time.sleep(random.uniform(0, 0.002 * 2 ** min(attempt, 8)))
        with self._lock:
            if self._view and self._view.manifest.number < new.number:
                self._move_to(new)
        if new.encoding.digest == old.encoding.digest:
            self.discard(*(ref for ref in before - after if ref.path.startswith(_REPLACEABLE)))
        return new

    def discard(self, *refs: PartRef) -> None:
        """Delete parts that no manifest will ever name again. What this misses is collected later."""
        for ref in refs:
            self._parts.pop(ref, None)
            with suppress(StoreError):
                self.backend.delete_folder(ref.path)

    def close(self) -> None:
        self.backend.release("")

    def _move_to(self, manifest: Manifest) -> None:
        if self._view:
            with suppress(StaleError):
                old = self._view.manifest
                retired = old.parts(unlike=manifest) - manifest.parts(unlike=old)
                # A search still on an older state may have opened a part again since it was last let go.
                for ref in (*retired, *self._lately_retired):
                    self._parts.pop(ref, None)
                self.backend.release(*(ref.path for ref in (*retired, *self._lately_retired)))
                self._lately_retired += retired
        self._view, self._version = self.view_of(manifest), self.log.version(manifest.number)

    def _missing(self, ref: PartRef, key: str) -> Exception:
        """A missing file is damage only if the newest manifest still counts on it."""
        newest = self.manifest(self.log.newest())
        pages = [page.part for page in newest.segments.pages if hasattr(page, "part")]
        if ref in (pages if ref.path.startswith("pages/") else newest.parts()):
            return corruption(self.backend, f"{ref.path}/{key}", "is missing")
        return StaleError(f"{self.location} has changed since this began, and {ref.path} is gone; run this again")
