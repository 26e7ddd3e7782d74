"""Listing what a user names: folders, globs, manifests, tar shards, S3 prefixes and URLs."""

import glob
import json
import os
import re
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

from codemaps.errors import CodemapsError, InputError, NotFoundError
from codemaps.formats.images import IMAGE_SUFFIXES
from codemaps.formats.locations import canonical, container, is_remote, is_web, read_bytes, stamp
from codemaps.formats.tables import MANIFEST_SUFFIXES, read_manifest
from codemaps.remote import Options, bucket_errors, connect_bucket, object_stamp, open_object, split_bucket

Sources = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
MAX_SHARDS_IN_RANGE = 1_000_000
_MAX_SIDECAR_BYTES = 1 << 16
_JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")  # thumbnails and system files
_NUMBER_RANGE = re.compile(r"\{([0-9]{1,12})\.\.([0-9]{1,12})\}")
_WILDCARD = re.compile(r"[*?\[{]")


class File(NamedTuple):
    path: str  # canonical
    stamp: tuple[int, int] | None  # None if it could not be had
    span: tuple[int, int] | None = None
    metadata: dict[str, Any] | None = None  # None leaves stored metadata as it is
    signed_url: str | None = None  # what to fetch, where that holds credentials; never stored
    reason: str | None = None  # why listing it failed


def each_source(sources: Sources) -> Iterator[str]:
    for source in [sources] if isinstance(sources, str | os.PathLike) else sources:
        if not isinstance(source, str | os.PathLike) or not os.fspath(source):
            raise InputError(
                f"a source is a folder, glob, manifest, path or URL, not {type(source).__name__} {source!r:.40}"
            )
        yield os.fspath(source)


def check_sources(sources: Sequence[str]) -> None:
    """Catch a mistyped source before a store is made for it."""
    for source in each_source(sources):
        checked = not is_remote(source) and (len(sources) == 1 or _suffix(source) not in IMAGE_SUFFIXES)
        if checked and not Path(container(root_of(source))).exists():
            raise _missing(source)


def _missing(source: str) -> NotFoundError:
    return NotFoundError(f"the source {source} does not exist; check the path")


def root_of(source: str) -> str:
    """The folder, prefix or file under which a source's files lie."""
    if is_web(source) or not _is_pattern(source):
        return canonical(source)
    return canonical(os.path.dirname(_WILDCARD.split(source)[0]) or ".")  # noqa: PTH120 - also for s3://


def list_source(source: str, options: Options) -> Iterator[File]:
    """Raises NotFoundError if the source does not exist. A single image that is missing is listed, and fails later."""
    suffix = _suffix(source)
    if is_web(source):
        yield from _named(source, options)
    elif _is_pattern(source):
        yield from _matches(source, options)
    elif not is_remote(source) and Path(source).expanduser().is_dir():
        yield from _walk(canonical(source), options)
    elif suffix in MANIFEST_SUFFIXES:
        yield from _manifest(canonical(source), options)
    elif suffix in IMAGE_SUFFIXES or suffix == ".tar" or (not is_remote(source) and Path(source).exists()):
        yield from _named(source, options)
    elif source.startswith("s3://"):
        yield from _objects(source.rstrip("/") + "/", options)
    else:
        raise _missing(source)


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 - called for every file, and Path is slow


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _JUNK_FOLDERS


def _is_wanted(name: str) -> bool:
    return _suffix(name) in IMAGE_SUFFIXES or name.endswith(".tar")


def _is_pattern(source: str) -> bool:
    """A name that exists is never a pattern, whatever brackets it holds."""
    if source.startswith("s3://"):
        return "*" in source or bool(_NUMBER_RANGE.search(source))
    return bool(_WILDCARD.search(source)) and not os.path.lexists(os.path.expanduser(source))  # noqa: PTH111


def _named(name: str, options: Options, metadata: dict[str, Any] | None = None) -> Iterator[File]:
    path = canonical(name)
    try:
        found = stamp(container(path), options)
    except (OSError, CodemapsError):
        found = None
    if container(path) != path and not is_web(path):
        yield from (file._replace(metadata=metadata) for file in _members(container(path), found, options, only=path))
    else:
        signed_url = name if is_web(name) and name != path else None
        yield from _expanded(File(path, found, metadata=metadata, signed_url=signed_url), options)


def _expanded(file: File, options: Options) -> Iterable[File]:
    if not file.path.endswith(".tar") or is_web(file.path):
        return [file]
    members = _members(file.path, file.stamp, options)
    return (m._replace(metadata=file.metadata | (m.metadata or {})) if file.metadata else m for m in members)


def _walk(root: str, options: Options) -> Iterator[File]:
    pending, visited = [root], {root}
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as entries:
                for entry in (entry for entry in entries if not _is_hidden(entry.name)):
                    if _is_folder(entry):
                        real = os.path.realpath(entry.path)
                        if real not in visited and not Path(real, "zarr.json").exists():
                            visited.add(real)
                            pending.append(real)
                    elif _is_wanted(entry.name) and not entry.is_symlink() and entry.is_file():
                        status = entry.stat()
                        yield from _expanded(File(entry.path, (status.st_size, status.st_mtime_ns)), options)
                    elif _is_wanted(entry.name):
                        yield from _named(entry.path, options)
        except OSError as error:
            yield File(folder, None, reason=f"the folder cannot be listed: {error.strerror}")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with suppress(OSError):  # a link that points at itself
        return entry.is_dir()
    return False


def _matches(pattern: str, options: Options) -> Iterator[File]:
    if numbers := _NUMBER_RANGE.search(pattern):
        first, last = int(numbers[1]), int(numbers[2])
        if last - first >= MAX_SHARDS_IN_RANGE:
            raise InputError(f"{numbers[0]} names over {MAX_SHARDS_IN_RANGE:,} files; give their folder instead")
        for number in range(first, last + 1):
            yield from list_source(pattern.replace(numbers[0], str(number).zfill(len(numbers[1])), 1), options)
    elif pattern.startswith("s3://"):
        parts = (re.escape(part) for part in re.split(r"(\*\*/?|\*)", pattern))
        wildcards = {r"\*\*/": "(?:.*/)?", r"\*\*": ".*", r"\*": "[^/]*"}
        expression = re.compile("".join(wildcards.get(part, part) for part in parts))
        yield from _objects(pattern.partition("*")[0].rpartition("/")[0] + "/", options, expression)
    else:
        # The folders that exist are taken literally, so "photos [1]/*.jpg" works.
        whole = Path(pattern).expanduser()
        base = next((parent for parent in whole.parents if parent.is_dir()), Path())
        for name in glob.iglob(str(whole.relative_to(base)), root_dir=base, recursive=True):  # noqa: PTH207
            if (base / name).is_dir() and "**" not in pattern:
                yield from _walk(canonical(base / name), options)
            elif _is_wanted(name) and not any(map(_is_hidden, Path(name).parts)):
                yield from _named(str(base / name), options)


def _objects(prefix: str, options: Options, pattern: re.Pattern[str] | None = None) -> Iterator[File]:
    bucket, key = split_bucket(prefix)
    with bucket_errors(f"cannot list {prefix}", NotFoundError):
        for item in (item for page in connect_bucket(bucket, options).list(key, chunk_size=1000) for item in page):
            url, names = f"s3://{bucket}/{item['path']}", item["path"].removeprefix(key).split("/")
            if _is_wanted(url) and not any(map(_is_hidden, names)) and (not pattern or pattern.fullmatch(url)):
                yield from _expanded(File(url, object_stamp(item)), options)


def _manifest(location: str, options: Options) -> Iterator[File]:
    """Relative paths count from the manifest's own folder."""
    if not is_remote(location) and not Path(location).is_file():
        raise NotFoundError(f"the manifest {location} does not exist; check the path")
    folder = os.path.dirname(location)  # noqa: PTH120 - also for s3://
    for name, metadata in read_manifest(
        read_bytes(location, options) if is_remote(location) else location, _suffix(location)
    ):
        if "://" not in name and not Path(name).expanduser().is_absolute():
            name = f"{folder}/{name}"
        yield from _named(name, options, metadata or None)


def _members(
    shard: str, shard_stamp: tuple[int, int] | None, options: Options, only: str | None = None
) -> Iterator[File]:
    """The images of a WebDataset shard. A sample's .json, .cls and .txt files become its metadata."""
    try:
        with _open(shard, options) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            members = (m for m in tar if m.isfile() and not any(map(_is_hidden, PurePosixPath(m.name).parts)))
            for _, group in groupby(members, lambda member: re.sub(r"\.[^/]*$", "", member.name)):
                sample = list(group)
                for member in (member for member in sample if _suffix(member.name) in IMAGE_SUFFIXES):
                    path = f"{shard}::{PurePosixPath(member.name)}"
                    if only in (None, path):
                        yield File(path, shard_stamp, (member.offset_data, member.size), _sidecars(tar, sample))
                        if only:
                            return
        if only:
            yield File(only, None, reason="the shard holds no such image")
    except (OSError, tarfile.TarError) as error:
        yield File(only or shard, None, reason=f"not readable as an uncompressed tar shard: {error}")


def _open(location: str, options: Options) -> IO[bytes]:
    return open_object(location, options) if location.startswith("s3://") else Path(location).open("rb")


def _sidecars(tar: tarfile.TarFile, sample: list[tarfile.TarInfo]) -> dict[str, Any] | None:
    metadata: dict[str, Any] = {}
    for member in sample:
        suffix = _suffix(member.name)
        if (
            suffix in (".json", ".cls", ".txt")
            and member.size <= _MAX_SIDECAR_BYTES
            and (file := tar.extractfile(member))
        ):
            text = file.read().decode("utf-8-sig", "replace").strip()
            value: Any = text
            if suffix != ".txt":
                with suppress(ValueError, RecursionError):
                    value = json.loads(text, parse_constant=lambda _: None)
            metadata |= value if isinstance(value, dict) else {suffix[1:]: value}
    return metadata or None
