"""What an indexing job has to do. The listing lies in a temporary database, so memory does not grow with it."""

import json
import random
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from codemaps.errors import InputError, NotFoundError
from codemaps.formats.locations import container, is_web, stamp
from codemaps.indexer.sources import File, Sources, each_source, list_source, root_of
from codemaps.jobs import progress
from codemaps.remote import Options
from codemaps.storage import ImageInfo, Snapshot, Store
from codemaps.storage.changes import update_rows

_CHUNK = 2048
_UPDATES_PER_COMMIT = 50_000


class Failure(NamedTuple):
    path: str
    reason: str


@dataclass
class Report:
    """What `add` did. A file with several pages counts once for each."""

    added: int = 0  # new or changed
    unchanged: int = 0
    removed: int = 0  # pruned
    failed: list[Failure] = field(default_factory=list)


class Work(NamedTuple):
    file: File
    replaces: list[int]  # the rows that the file has now
    digest: str | None  # of the bytes that those rows were made from, unless they record a failure


class Listing:
    """The files of some sources, each once."""

    def __init__(self, sources: Sources, options: Options, *, prune: bool = False, shown: bool = True) -> None:
        self._options = options
        self._roots: set[str] = set()
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE work (json TEXT);"
            "CREATE TABLE files (path TEXT PRIMARY KEY, json TEXT) WITHOUT ROWID;"
        )
        self.work_count = 0
        reachable, source = 0, None
        with progress("Listing", shown=shown) as bar:
            for source in each_source(sources):
                before = reachable
                for file in list_source(source, options):
                    # A file named twice keeps the mention that has metadata.
                    verb = "IGNORE" if file.metadata is None else "REPLACE"
                    self._database.execute(
                        f"INSERT OR {verb} INTO files VALUES (?, ?)", (_key(file.path), json.dumps(file))
                    )
                    reachable += file.stamp is not None
                    bar.advance()
                if prune and reachable == before:
                    raise InputError(
                        f"{root_of(source)} is missing or has no images, so nothing was pruned; is it mounted?"
                    )
                if prune:
                    self._roots.add(root_of(source))
        if source is not None and not reachable:
            first = next(self.files(), None)
            cause = (
                f"{first.path}: {first.reason or 'it does not exist or cannot be read'}" if first else root_of(source)
            )
            raise NotFoundError(f"found no images at {cause}; check the path")

    def close(self) -> None:
        self._database.close()

    def files(self) -> Iterator[File]:
        return (_parse_file(json.loads(text)) for (text,) in self._database.execute("SELECT json FROM files"))

    def compare(self, store: Store | None, snapshot: Snapshot, report: Report, *, retry: bool) -> None:
        """Note as work what the store lacks, and commit to `store`, if given, the metadata that changed."""
        files, updates = self.files(), dict[int, dict[str, Any]]()
        while chunk := list(islice(files, _CHUNK)):
            known = snapshot.lookup([file.path for file in chunk])
            for file in chunk:
                rows = known.get(file.path, [])
                first = rows[0] if rows else None
                if file.reason:
                    report.failed.append(Failure(file.path, file.reason))
                elif not first or not file.stamp or first.stamp != file.stamp or (first.reason and retry):
                    self.note(file, rows)
                elif first.reason:
                    report.failed.append(Failure(file.path, first.reason))
                else:
                    report.unchanged += len(rows)
                    if file.metadata not in (None, first.metadata):
                        updates |= {row.id: {"metadata": file.metadata} for row in rows}
            if store and len(updates) >= _UPDATES_PER_COMMIT:
                update_rows(store, updates)
                updates = {}
        if store:
            update_rows(store, updates)

    def note(self, file: File, rows: list[ImageInfo]) -> None:
        if rows and file.metadata is None:
            file = file._replace(metadata=rows[0].metadata)
        work = Work(file, [row.id for row in rows], rows[0].digest if rows and not rows[0].reason else None)
        self._database.execute("INSERT INTO work VALUES (?)", (json.dumps(work),))
        self.work_count += 1

    def work(self) -> Iterator[Work]:
        return (_parse_work(text) for (text,) in self._database.execute("SELECT json FROM work"))

    def sample(self, count: int) -> list[File]:
        """Files to be encoded, drawn from the whole listing; the same ones for the same listing."""
        rows = random.Random(0).sample(range(1, self.work_count + 1), min(count, self.work_count))
        query = "SELECT json FROM work WHERE rowid = ?"
        return [_parse_work(self._database.execute(query, (row,)).fetchone()[0]).file for row in rows]

    def vanished(self, snapshot: Snapshot) -> list[int]:
        """The rows under the sources, or named by them, whose files are known to be gone."""
        prefixes = tuple(root.rstrip("/\\") + end for root in self._roots for end in ("/", "\\", "::"))
        gone = []
        for info in (info for infos in (snapshot.iter_infos(), snapshot.failures()) for info in infos):
            listed = self._database.execute("SELECT json FROM files WHERE path = ?", (_key(info.path),)).fetchone()
            suspect = _parse_file(json.loads(listed[0])).stamp is None if listed else info.path.startswith(prefixes)
            if suspect and not is_web(info.path) and self._is_gone(info):
                gone.append(info.id)
        return gone

    def _is_gone(self, info: ImageInfo) -> bool:
        shard = container(info.path)
        try:
            stamp(shard, self._options)
        except (FileNotFoundError, NotADirectoryError):
            return True
        except (OSError, InputError):
            return False
        # A shard that was listed to its end, and without this member, has lost it.
        query = "SELECT min(path) FROM files WHERE path = ? OR path > ? AND path < ?"
        bounds = (_key(shard), _key(f"{shard}::")[:-1], _key(f"{shard}:;")[:-1])
        return shard != info.path and self._database.execute(query, bounds).fetchone()[0] not in (None, _key(shard))


def _key(path: str) -> str:
    """SQLite takes no lone surrogates, which stand for bytes of a file name that are not UTF-8."""
    return json.dumps(path)


def _parse_file(item: list[Any]) -> File:
    path, file_stamp, span, *rest = item
    return File(path, file_stamp and tuple(file_stamp), span and tuple(span), *rest)


def _parse_work(text: str) -> Work:
    file, *rest = json.loads(text)
    return Work(_parse_file(file), *rest)
