"""Parts: the immutable, checksummed Zarr groups that everything in a store is made of."""

import json
import math
import re
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest, xxh3_64_intdigest

from codemaps.errors import CorruptionError
from codemaps.storage.backend import Backend, Buffer

METADATA = "zarr.json"
KINDS = ("records", "catalogues", "seeds", "removed", "pages", "vocabularies", "sweeps")
# An array is one uncompressed chunk. A list of buffers is a ragged array: its bytes end to end, and beside it
# `<name>_index`, with each item's start, end and checksum.
Contents = Mapping[str, np.ndarray | list[Buffer]]


class PartRef(NamedTuple):
    path: str  # <kind>/<creation time in ns, 16 hex digits>-<random>
    checksum: str  # of the group's zarr.json, which holds the checksums of all its other files


def created_ns(path: str) -> int:
    return int(path.rpartition("/")[2][:16], 16)


def is_part(path: str) -> bool:
    return bool(re.fullmatch(r"[a-z]+/[0-9a-f]{16}-[0-9a-f]{12}", path))


def group_json(attributes: Mapping[str, Any]) -> bytes:
    return json.dumps(
        {"zarr_format": 3, "node_type": "group", "attributes": attributes}, separators=(",", ":")
    ).encode()


def write_part(backend: Backend, kind: str, contents: Contents, attributes: Mapping[str, Any]) -> PartRef:
    files: dict[str, Sequence[Buffer]] = {}
    arrays = {}

    def add(name: str, dtype: np.dtype, shape: tuple[int, ...], pieces: Sequence[Buffer]) -> None:
        arrays[name] = {"dtype": dtype.str, "shape": shape}
        files[f"{name}/{METADATA}"] = [_array_json(dtype, shape)]
        files[_chunk_key(name, len(shape))] = pieces

    for name, value in contents.items():
        if isinstance(value, list):
            sizes = np.array([memoryview(item).nbytes for item in value], np.uint64)
            checksums = np.array([xxh3_64_intdigest(item) for item in value], np.uint64)
            ends = sizes.cumsum()
            add(name, np.dtype(np.uint8), (int(sizes.sum()),), value)
            name, value = f"{name}_index", np.stack([ends - sizes, ends, checksums], axis=1)
        add(name, value.dtype, value.shape, [value.tobytes()])
    header = group_json({**attributes, "arrays": arrays, "files": {key: _checksum(files[key]) for key in files}})
    path = f"{kind}/{time.time_ns():016x}-{secrets.token_hex(6)}"
    backend.put_folder(path, {**files, METADATA: [header]})
    return PartRef(path, xxh3_64_hexdigest(header))


def _array_json(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    grid = {"name": "regular", "configuration": {"chunk_shape": [max(1, side) for side in shape]}}
    return json.dumps(_array_metadata(dtype) | {"shape": shape, "chunk_grid": grid}, separators=(",", ":")).encode()


@cache
def _array_metadata(dtype: np.dtype) -> dict[str, Any]:
    import zarr

    keys: Any = {"name": "default", "separator": "."}
    return zarr.create_array({}, shape=(1,), dtype=dtype, compressors=None, chunk_key_encoding=keys).metadata.to_dict()


def _chunk_key(name: str, dimensions: int) -> str:
    return f"{name}/c" + ".0" * dimensions


def _checksum(pieces: Iterable[Buffer]) -> str:
    hasher = xxh3_64()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()


class Part:
    """Reads one part. No byte is handed out before its checksum has matched."""

    def __init__(self, backend: Backend, ref: PartRef, missing: Callable[[PartRef, str], Exception]) -> None:
        self.ref = ref
        self._backend = backend
        self._missing = missing
        self._memo: dict[Any, Any] = {}

    @property
    def attributes(self) -> dict[str, Any]:
        # Python 3.11's cached_property would make threads that open different parts wait for each other.
        return self.remember(METADATA, lambda: json.loads(self._file(METADATA, self.ref.checksum))["attributes"])

    @property
    def nbytes(self) -> int:
        arrays = self.attributes["arrays"].values()
        return sum(math.prod(array["shape"]) * np.dtype(array["dtype"]).itemsize for array in arrays)

    def array(self, name: str) -> np.ndarray:
        """A whole array, read-only. It is read anew on each call; see `remember`."""
        layout = self.attributes["arrays"][name]
        key = _chunk_key(name, len(layout["shape"]))
        return np.frombuffer(self._file(key, self.attributes["files"][key]), layout["dtype"]).reshape(layout["shape"])

    def index(self, name: str) -> np.ndarray:
        """(items, 3) uint64: the start, end and checksum of each item of a ragged array."""
        return self.remember(name, lambda: self.array(f"{name}_index"))

    def items(self, name: str, rows: np.ndarray | Sequence[int] | slice = slice(None)) -> list[Buffer]:
        """Some items of a ragged array, by range reads. Copy what you keep: these may be views of a mapped file."""
        starts, ends, checksums = self.index(name)[rows].T.tolist()
        key = _chunk_key(name, 1)
        with self._reading(key) as path:
            items = self._backend.get_ranges(path, starts, ends)
        if list(map(xxh3_64_intdigest, items)) != checksums:
            raise self._damaged(key)
        return items

    def remember(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Keep something derived from this part for as long as the part is in use."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def check(self) -> None:
        for key, checksum in self.attributes["files"].items():
            with self._reading(key) as path:
                if _checksum(self._backend.blocks(path)) != checksum:
                    raise self._damaged(key)

    def _file(self, key: str, checksum: str) -> bytes:
        with self._reading(key) as path:
            data = self._backend.get(path)
        if xxh3_64_hexdigest(data) != checksum:
            raise self._damaged(key)
        return data

    @contextmanager
    def _reading(self, key: str) -> Iterator[str]:
        try:
            yield f"{self.ref.path}/{key}"
        except FileNotFoundError:
            raise self._missing(self.ref, key) from None

    def _damaged(self, key: str) -> CorruptionError:
        return corruption(self._backend, f"{self.ref.path}/{key}", "is damaged")


def corruption(backend: Backend, key: str, fault: str) -> CorruptionError:
    return CorruptionError(
        f"{backend.location}/{key} {fault}; restore it from a copy, or run `codemaps verify --repair`"
    )
