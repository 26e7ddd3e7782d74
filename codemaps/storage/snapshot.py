"""What readers hold: the images of a store, by id."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from codemaps.core.packed import PackedCodemaps
from codemaps.errors import StaleError
from codemaps.storage.backend import Buffer
from codemaps.storage.catalogue import ImageInfo
from codemaps.storage.filters import Where
from codemaps.storage.manifest import Manifest
from codemaps.storage.records import parse_codemaps, parse_seeds, parse_vectors
from codemaps.storage.seeds import SeedIndex
from codemaps.storage.view import View

T = TypeVar("T")
Ids = Sequence[int] | np.ndarray
_INFOS_PER_READ = 4096
_FEW_IMAGES = 2048  # reading their own seeds beats sifting the seed index for them


class Snapshot:
    """Reads one manifest, and moves on to a later one only if a merge took away a file that it needs.

    Ids never shift and removed rows are kept for the retention period, so an id once handed out stays readable.
    """

    def __init__(self, view: View, successor: Callable[[Manifest], View | None]) -> None:
        self._view = view
        self._successor = successor

    @property
    def manifest(self) -> Manifest:
        return self._view.manifest

    @property
    def number(self) -> int:
        return self.manifest.number

    def ask(self, question: Callable[[View], T]) -> T:
        while True:
            view = self._view
            try:
                return question(view)
            except StaleError:
                if not (later := self._successor(view.manifest)):
                    raise
                self._view = later

    def __len__(self) -> int:
        return self.ask(lambda view: view.count)

    def ids(self) -> np.ndarray:
        """The live images' ids, ascending."""
        return np.flatnonzero(self.ask(lambda view: view.live))

    def contains(self, ids: Ids) -> np.ndarray:
        live, ids = self.ask(lambda view: view.live), np.asarray(ids, np.int64)
        known = (ids >= 0) & (ids < len(live))
        known[known] = live[ids[known]]
        return known

    def lookup(self, paths: Sequence[str]) -> dict[str, list[ImageInfo]]:
        """The rows of each canonical path that has any: its pages, or its failure."""
        return self.ask(lambda view: view.lookup(paths))

    def find(self, path: str, page: int = 0) -> int | None:
        rows = self.lookup([path]).get(path, [])
        return next((info.id for info in rows if info.page == page and info.reason is None), None)

    def failures(self) -> list[ImageInfo]:
        return self.ask(lambda view: list(view.failures()))

    def infos(self, ids: Ids) -> list[ImageInfo]:
        return self.ask(lambda view: view.gather(ids, lambda segment, rows: segment.catalogue.infos(rows)))

    def info(self, image_id: int) -> ImageInfo:
        return self.infos([image_id])[0]

    def iter_infos(self, ids: np.ndarray | None = None) -> Iterator[ImageInfo]:
        ids = self.ids() if ids is None else ids
        for start in range(0, len(ids), _INFOS_PER_READ):
            yield from self.infos(ids[start : start + _INFOS_PER_READ])

    def read(self, ids: Ids) -> PackedCodemaps:
        return parse_codemaps(self._field("codemap", ids))

    def vectors(self, ids: Ids) -> np.ndarray | None:
        return parse_vectors(self._field("vector", ids))

    def lattices_bytes(self, ids: Ids) -> list[bytes]:
        return list(map(bytes, self._field("lattice", ids)))

    def lattice_bytes(self, image_id: int) -> bytes:
        return self.lattices_bytes([image_id])[0]

    def select(self, where: Where) -> np.ndarray:
        """The live ids that pass a filter on metadata and path, ascending."""
        return self.ask(lambda view: view.select(where))

    def shortlist(self, keys: np.ndarray, count: int, allowed: np.ndarray | None = None) -> list[np.ndarray]:
        """For each row of `keys`, the `count` live images, among `allowed` if given, whose seeds match it best."""
        return self.ask(lambda view: _shortlist(view, np.atleast_2d(keys), count, allowed))

    def _field(self, name: str, ids: Ids) -> list[Buffer]:
        return self.ask(lambda view: view.gather(ids, lambda segment, rows: segment.field(name, rows)))


def _shortlist(view: View, keys: np.ndarray, count: int, allowed: np.ndarray | None) -> list[np.ndarray]:
    eligible, total = view.live, view.count
    if allowed is not None:
        eligible = np.zeros_like(view.live)
        eligible[allowed] = view.live[allowed]
        total = int(np.count_nonzero(eligible))
    if not total:
        return [np.empty(0, np.int64)] * len(keys)
    if allowed is not None and total <= _FEW_IMAGES:
        ids = np.flatnonzero(eligible)
        seeds = parse_seeds(view.gather(ids, lambda segment, rows: segment.field("seeds", rows)), ids)
        index, share = SeedIndex([], [seeds]), 1.0
    else:
        index, share = view.seed_index, total / len(eligible)
    return [index.best_images(key, min(count, total), eligible, share) for key in keys]
