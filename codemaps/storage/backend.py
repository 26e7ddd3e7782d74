"""The few file operations that a store needs, on a disk or in a bucket."""

import errno
import mmap
import os
import shutil
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from codemaps.errors import StoreError
from codemaps.remote import Options, bucket_errors, connect_bucket, split_bucket

Buffer = Any  # bytes, a memoryview or a contiguous array
Each = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # as the built-in map
_CONCURRENT_WRITES, _CONCURRENT_READS = 9, 32
_BLOCK_BYTES = 1 << 18  # stays in the cache between being read and being hashed
_MAX_OPEN_FILES = 128  # macOS allows a process 256


class Backend(ABC):
    """Keys are /-separated. A missing key raises FileNotFoundError."""

    location: str

    @abstractmethod
    def get(self, key: str) -> bytes: ...

    @abstractmethod
    def blocks(self, key: str) -> Iterator[Buffer]:
        """A whole file, in bounded memory."""

    @abstractmethod
    def get_ranges(self, key: str, starts: Sequence[int], ends: Sequence[int]) -> list[Buffer]:
        """A range past the end of the file comes back short."""

    @abstractmethod
    def version(self, key: str) -> object:
        """Something that changes when the file is replaced, or None if there is no such file."""

    def exists(self, key: str) -> bool:
        return self.version(key) is not None

    @abstractmethod
    def children(self, folder: str) -> list[str]: ...

    @abstractmethod
    def put_folder(self, folder: str, files: dict[str, Sequence[Buffer]]) -> None:
        """Durably write a new folder, each file from its pieces. Not atomic: nothing refers to it yet."""

    @abstractmethod
    def put(self, key: str, data: bytes, *, exclusive: bool = False) -> None:
        """Atomically and durably write one file. If `exclusive`, raise FileExistsError rather than replace it."""

    @abstractmethod
    def delete_folder(self, folder: str) -> None: ...

    def each(self, read: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
        """`read` of each item, in order. Where reads mostly wait, they wait together."""
        return map(read, items)

    def release(self, *folders: str) -> None:  # noqa: B027
        """Let go of whatever is held open under these folders."""


def open_backend(location: str, options: Options) -> Backend:
    return Bucket(location, options) if location.startswith("s3://") else Disk(location)


class Disk(Backend):
    def __init__(self, location: str) -> None:
        self.location = location
        self._root = Path(location)
        self._maps: dict[str, mmap.mmap] = {}
        self._lock = threading.Lock()

    def get(self, key: str) -> bytes:
        return (self._root / key).read_bytes()

    def blocks(self, key: str) -> Iterator[Buffer]:
        with (self._root / key).open("rb", buffering=0) as file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    def get_ranges(self, key: str, starts: Sequence[int], ends: Sequence[int]) -> list[Buffer]:
        mapped = self._maps.get(key)
        # Touching a page of a file that was cut short after it was mapped would kill the process.
        if mapped is None or mapped.size() != len(mapped):
            mapped = self._map(key)
        if mapped is None:
            return [b""] * len(starts)
        # A cold disk then fetches scattered ranges all at once. Very many are a scan, which it reads ahead anyway.
        if 1 < len(starts) < 1024 and hasattr(mmap, "MADV_WILLNEED"):
            for start, end in zip(starts, ends, strict=True):
                if start < len(mapped):
                    mapped.madvise(mmap.MADV_WILLNEED, start - start % mmap.PAGESIZE, end - start + mmap.PAGESIZE)
        view = memoryview(mapped)
        return [view[start:end] for start, end in zip(starts, ends, strict=True)]

    def _map(self, key: str) -> mmap.mmap | None:
        with (self._root / key).open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return None
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with self._lock:
            self._maps[key] = mapped
            if len(self._maps) > _MAX_OPEN_FILES:
                del self._maps[next(iter(self._maps))]
        return mapped

    def version(self, key: str) -> object:
        try:
            status = os.stat(f"{self.location}/{key}")  # noqa: PTH116 - asked before every search, and Path is slow
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status.st_ino, status.st_mtime_ns

    def children(self, folder: str) -> list[str]:
        path = self._root / folder
        return [child.name for child in path.iterdir()] if path.is_dir() else []

    def put_folder(self, folder: str, files: dict[str, Sequence[Buffer]]) -> None:
        paths = {self._root / folder / name: pieces for name, pieces in files.items()}
        try:
            _together(_write, paths, paths.values())
            _together(_sync_folder, {path.parent for path in paths} | {(self._root / folder).parent})
        except OSError as error:
            self.delete_folder(folder)
            raise self._write_error(error) from error

    def put(self, key: str, data: bytes, *, exclusive: bool = False) -> None:
        path = self._root / key
        draft = path.with_name(f".{uuid.uuid4().hex}")
        try:
            _write(draft, [data])
            (os.link if exclusive else os.replace)(draft, path)
            _sync_folder(path.parent)
            _sync_folder(path.parent.parent)
        except OSError as error:
            if exclusive and isinstance(error, FileExistsError) and path.parent.is_dir():
                raise
            raise self._write_error(error) from error
        finally:
            with suppress(OSError):
                draft.unlink()

    def delete_folder(self, folder: str) -> None:
        self.release(folder)
        # Windows refuses to delete a file that a reader has mapped; the next collection tries again.
        shutil.rmtree(self._root / folder, ignore_errors=True)

    def release(self, *folders: str) -> None:
        with self._lock:
            self._maps = {key: mapped for key, mapped in self._maps.items() if not key.startswith(folders)}

    def _write_error(self, error: OSError) -> StoreError:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space" if full else "check that it is writable, on a file system with hard links,"
        return StoreError(f"cannot write to {self.location}: {error.strerror}; {remedy} and run this again")


def _together(write: Callable[..., None], *arguments: Iterable[Any]) -> None:
    """A write mostly waits, for an fsync or for a server, and writes that wait together share the wait."""
    with ThreadPoolExecutor(_CONCURRENT_WRITES) as pool:
        list(pool.map(write, *arguments))


def _write(path: Path, pieces: Sequence[Buffer]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb", buffering=1 << 20) as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Bucket(Backend):
    def __init__(self, location: str, options: Options) -> None:
        self.location = location
        bucket, prefix = split_bucket(location)
        self._bucket = connect_bucket(bucket, options)
        self._prefix = f"{prefix}/" if prefix else ""
        self._readers = ThreadPoolExecutor(_CONCURRENT_READS)  # threads start on demand, and end with this object

    def get(self, key: str) -> bytes:
        with self._errors("read"):
            return bytes(self._bucket.get(self._prefix + key).bytes())

    def blocks(self, key: str) -> Iterator[Buffer]:
        with self._errors("read"):
            yield from self._bucket.get(self._prefix + key).stream()

    def get_ranges(self, key: str, starts: Sequence[int], ends: Sequence[int]) -> list[Buffer]:
        wanted = [number for number, (start, end) in enumerate(zip(starts, ends, strict=True)) if end > start]
        pieces: list[Buffer] = [b""] * len(starts)
        with self._errors("read"):
            found = self._bucket.get_ranges(
                self._prefix + key, starts=[starts[n] for n in wanted], ends=[ends[n] for n in wanted], coalesce=1 << 16
            )
        for number, piece in zip(wanted, found, strict=True):
            pieces[number] = memoryview(piece)
        return pieces

    def version(self, key: str) -> object:
        with suppress(FileNotFoundError), self._errors("read"):
            return self._bucket.head(self._prefix + key)["e_tag"] or ""
        return None

    def children(self, folder: str) -> list[str]:
        with self._errors("list"):
            listing = self._bucket.list_with_delimiter(self._prefix + folder)
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        return [path.rpartition("/")[2] for path in paths]

    def put_folder(self, folder: str, files: dict[str, Sequence[Buffer]]) -> None:
        _together(self.put, (f"{folder}/{name}" for name in files), map(b"".join, files.values()))

    def put(self, key: str, data: bytes, *, exclusive: bool = False) -> None:
        from obstore.exceptions import AlreadyExistsError

        with self._errors("write to"):
            try:
                self._bucket.put(self._prefix + key, data, mode="create" if exclusive else "overwrite")
            except AlreadyExistsError:
                raise FileExistsError(key) from None

    def delete_folder(self, folder: str) -> None:
        with self._errors("delete from"):
            self._bucket.delete([item["path"] for item in self._bucket.list(self._prefix + folder).collect()])

    def each(self, read: Callable[[Any], Any], items: Sequence[Any]) -> Iterable[Any]:
        return self._readers.map(read, items) if len(items) > 1 else map(read, items)

    def _errors(self, verb: str) -> Any:
        return bucket_errors(f"cannot {verb} {self.location}", StoreError)
