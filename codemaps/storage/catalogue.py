"""What a segment knows about each of its files. It lies apart from the records, so paths change cheaply."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from codemaps.storage.parts import Contents, Part

_ROWS_PER_READ = 4096


class ImageInfo(NamedTuple):
    path: str
    page: int = 0
    size: tuple[int, int] = (0, 0)  # width and height of the upright original
    orientation: int = 1
    stamp: tuple[int, int] | None = None  # the file's size and modification time; None: always look again
    span: tuple[int, int] | None = None  # offset and length in a tar shard
    digest: str = ""  # of the file's bytes
    metadata: dict[str, Any] = {}  # noqa: RUF012 - never changed in place
    reason: str | None = None  # why the file failed; such a row has no record
    id: int = -1  # given at commit


def path_keys(paths: Sequence[str]) -> np.ndarray:
    return np.array([xxh3_64_intdigest(path.encode(errors="surrogatepass")) for path in paths], np.uint64)


def catalogue_contents(infos: Sequence[ImageInfo], offsets: np.ndarray) -> Contents:
    """`offsets` are the rows' ids less the segment's first id."""
    keys = path_keys([info.path for info in infos])
    order = keys.argsort(kind="stable")
    failed = [info.reason is not None for info in infos]
    rows = np.stack([np.asarray(column, np.uint64) for column in (offsets, failed, keys[order], order)])
    return {"rows": rows, "files": [_to_json(info) for info in infos]}


def _to_json(info: ImageInfo) -> bytes:
    defaults = ImageInfo._field_defaults
    plain = {name: value for name, value in info._asdict().items() if name != "id" and value != defaults.get(name)}
    return json.dumps(plain, separators=(",", ":")).encode()


class Catalogue:
    def __init__(self, part: Part, first_id: int) -> None:
        self.part = part
        offsets, failed, self._keys, self._key_rows = part.array("rows")
        self.ids = offsets.astype(np.int64) + first_id
        self.failed = failed.astype(bool)

    def infos(self, rows: np.ndarray | None = None) -> list[ImageInfo]:
        rows = np.arange(len(self.ids)) if rows is None else rows
        infos = []
        for image_id, plain in zip(self.ids[rows].tolist(), self.plain(rows), strict=True):
            pairs: dict[str, Any] = {name: tuple(plain[name]) for name in ("size", "stamp", "span") if name in plain}
            plain.setdefault("metadata", {})
            infos.append(ImageInfo(**plain | pairs, id=image_id))
        return infos

    def plain(self, rows: np.ndarray | None = None) -> Iterator[dict[str, Any]]:
        rows = np.arange(len(self.ids)) if rows is None else rows
        for start in range(0, len(rows), _ROWS_PER_READ):
            yield from json.loads(b"[%s]" % b",".join(self.part.items("files", rows[start : start + _ROWS_PER_READ])))

    def rows_with(self, keys: np.ndarray) -> np.ndarray:
        """The rows whose path has one of these hashes."""
        starts, ends = self._keys.searchsorted(keys), self._keys.searchsorted(keys, "right")
        found = np.flatnonzero(ends > starts)
        if not len(found):
            return found
        return np.unique(np.concatenate([self._key_rows[starts[n] : ends[n]] for n in found])).astype(np.int64)
