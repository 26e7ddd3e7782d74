"""The rows of one manifest: which exist, which are live, and where each lies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from codemaps.errors import NotFoundError
from codemaps.storage.backend import Each
from codemaps.storage.catalogue import Catalogue, ImageInfo, path_keys
from codemaps.storage.filters import Where, matching_rows, parse_where
from codemaps.storage.manifest import Manifest, SegmentRef
from codemaps.storage.parts import Part, PartRef
from codemaps.storage.seeds import SeedIndex
from codemaps.storage.segment import Segment


class View:
    def __init__(self, manifest: Manifest, open_part: Callable[[PartRef], Part], each: Each) -> None:
        self.manifest = manifest
        self.each = each
        self._open_part = open_part
        self._last_filter = "", np.empty(0, np.int64)

    def segment(self, ref: SegmentRef) -> Segment:
        return Segment(ref, self.manifest.encoding.digest, self._open_part)

    @cached_property
    def segments(self) -> list[Segment]:
        return [self.segment(ref) for ref in self.manifest.segments]

    def catalogues(self, segments: Sequence[Segment]) -> Iterable[Catalogue]:
        return self.each(attrgetter("catalogue"), segments)

    @cached_property
    def tombstones(self) -> np.ndarray:
        """(2, removed) int64: ascending ids, and when each was removed."""
        if not self.manifest.removed:
            return np.empty((2, 0), np.int64)
        part = self._open_part(self.manifest.removed)
        return part.remember("tombstones", lambda: part.array("tombstones"))

    def is_removed(self, ids: np.ndarray) -> np.ndarray:
        removed = self.tombstones[0]
        return removed.searchsorted(ids, "right") > removed.searchsorted(ids)

    @cached_property
    def live(self) -> np.ndarray:
        """One bool an id: whether it is an image that searches should see."""
        live = np.zeros(self.manifest.next_id, bool)
        with_gaps = []
        for segment in self.segments:
            if segment.dense and not segment.ref.failed:
                live[segment.ref.first_id : segment.ref.end_id] = True
            else:
                with_gaps.append(segment)
        for catalogue in self.catalogues(with_gaps):
            live[catalogue.ids] = ~catalogue.failed
        live[self.tombstones[0]] = False
        return live

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.live))

    @cached_property
    def seed_index(self) -> SeedIndex:
        shards = self.manifest.shards
        starts, ends = [0, *(shard.end_id for shard in shards)], [*(shard.first_id for shard in shards), 1 << 62]
        gaps = [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]
        spans = [(self.segment(ref), *gap) for gap in gaps for ref in self.manifest.segments.overlapping(*gap)]
        recent = list(self.each(lambda span: Segment.seeds_between(*span), spans))
        return SeedIndex([(shard.first_id, self._open_part(shard.part)) for shard in shards], recent, self.each)

    @cached_property
    def _all_catalogues(self) -> list[Catalogue]:
        return list(self.catalogues(self.segments))

    @cached_property
    def _first_ids(self) -> np.ndarray:
        return np.array([segment.ref.first_id for segment in self.segments], np.int64)

    def gather(self, ids: Sequence[int] | np.ndarray, read: Callable[[Segment, np.ndarray], list[Any]]) -> list[Any]:
        """`read(segment, rows)` for each segment that holds some of `ids`, put back in the order of `ids`."""
        ids = np.asarray(ids, np.int64)
        homes: dict[int, list[int]] = {}
        for place, home in enumerate(self._first_ids.searchsorted(ids, "right").tolist()):
            homes.setdefault(home - 1, []).append(place)

        def read_home(home: int) -> list[Any]:
            try:
                if home < 0:
                    raise KeyError(ids[homes[home][0]])
                rows = self.segments[home].rows_of(ids[homes[home]])
            except KeyError as error:
                raise NotFoundError(f"no image has the id {error.args[0]}; it may have been removed") from None
            return read(self.segments[home], rows)

        results = [None] * len(ids)
        for places, found in zip(homes.values(), self.each(read_home, list(homes)), strict=True):
            for place, result in zip(places, found, strict=True):
                results[place] = result
        return results

    def lookup(self, paths: Sequence[str], since_id: int | None = None) -> dict[str, list[ImageInfo]]:
        """The rows, pages and failures included, that these paths have; only those from `since_id` on, if given."""
        keys, wanted = path_keys(paths), set(paths)
        found: dict[str, list[ImageInfo]] = {}
        catalogues = (
            self._all_catalogues
            if since_id is None
            else self.catalogues([self.segment(ref) for ref in self.manifest.segments.overlapping(since_id)])
        )
        for catalogue in catalogues:
            if len(rows := catalogue.rows_with(keys)):
                for info in catalogue.infos(rows[~self.is_removed(catalogue.ids[rows])]):
                    if info.path in wanted and info.id >= (since_id or 0):
                        found.setdefault(info.path, []).append(info)
        return found

    def select(self, where: Where) -> np.ndarray:
        """The live ids that pass. The last filter is remembered, since one search tends to follow another."""
        conditions = parse_where(where)
        asked, ids = self._last_filter
        if asked != repr(conditions):
            _, ids = self._last_filter = repr(conditions), matching_rows(self, conditions)
        return ids[self.live[ids]]

    def under(self, folder: str) -> np.ndarray:
        """The ids of the rows, failures included, in a folder."""
        ids = matching_rows(self, parse_where({"path": folder}))
        return ids[~self.is_removed(ids)]

    def failures(self) -> Iterator[ImageInfo]:
        for catalogue in (segment.catalogue for segment in self.segments if segment.ref.failed):
            yield from catalogue.infos(np.flatnonzero(catalogue.failed & ~self.is_removed(catalogue.ids)))
