"""A segment: a catalogue and the records of its rows."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from codemaps.errors import StoreError
from codemaps.storage.backend import Buffer
from codemaps.storage.catalogue import Catalogue, ImageInfo, catalogue_contents
from codemaps.storage.manifest import SegmentRef
from codemaps.storage.parts import Contents, Part, PartRef
from codemaps.storage.records import CODECS, Record, Seeds, parse_seeds

# These fields of a record lie side by side in the array `records`. Seeds lie together, to be scanned.
FIELDS = ("codemap", "lattice", "vector")


class PartWriter(Protocol):
    def write_part(self, kind: str, contents: Contents, attributes: dict | None = None) -> PartRef: ...


def write_segment(
    store: PartWriter, digest: str, infos: Sequence[ImageInfo], records: Sequence[Record], ids: np.ndarray | None = None
) -> SegmentRef:
    """Write an uncommitted segment. Without `ids` it counts from 0, and the commit gives it its place."""
    ids = np.arange(len(infos)) if ids is None else ids
    contents = {
        "records": [getattr(record, name) for record in records for name in FIELDS],
        "seeds": [record.seeds for record in records],
    }
    return SegmentRef(
        first_id=int(ids[0]),
        end_id=int(ids[-1]) + 1,
        rows=len(infos),
        failed=sum(info.reason is not None for info in infos),
        nbytes=sum(len(field) for record in records for field in record),
        records=store.write_part("records", contents, {"codecs": CODECS, "digest": digest}),
        catalogue=store.write_part("catalogues", catalogue_contents(infos, ids - ids[0])),
    )


class Segment:
    def __init__(self, ref: SegmentRef, digest: str, open_part: Callable[[PartRef], Part]) -> None:
        self.ref = ref
        self._digest = digest
        self._catalogue_part, self._records_part = open_part(ref.catalogue), open_part(ref.records)

    @property
    def catalogue(self) -> Catalogue:
        return self._catalogue_part.remember("catalogue", lambda: Catalogue(self._catalogue_part, self.ref.first_id))

    @property
    def dense(self) -> bool:
        """Whether every id of the range has a row, so that rows are known without the catalogue."""
        return self.ref.rows == self.ref.end_id - self.ref.first_id

    @property
    def ids(self) -> np.ndarray:
        return np.arange(self.ref.first_id, self.ref.end_id) if self.dense else self.catalogue.ids

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """Raises KeyError for an id that has no row here."""
        if self.dense and ids.max() < self.ref.end_id:
            return ids - self.ref.first_id
        rows = self.ids.searchsorted(ids).clip(max=self.ref.rows - 1)
        if (absent := self.ids[rows] != ids).any():
            raise KeyError(ids[absent][0])
        return rows

    def field(self, name: str, rows: np.ndarray) -> list[Buffer]:
        attributes = self._records_part.attributes
        if attributes["digest"] != self._digest:
            raise StoreError(f"{self.ref.records.path} was made by another encoder than its store; index it again")
        if attributes["codecs"] != CODECS:
            raise StoreError(f"{self.ref.records.path} uses the codecs {attributes['codecs']}; upgrade Codemaps")
        if name == "seeds":
            return self._records_part.items("seeds", rows)
        return self._records_part.items("records", rows * len(FIELDS) + FIELDS.index(name))

    def records(self, rows: np.ndarray) -> list[Record]:
        return list(map(Record._make, zip(*(self.field(name, rows) for name in Record._fields), strict=True)))

    def seeds(self, rows: np.ndarray) -> Seeds:
        return parse_seeds(self.field("seeds", rows), self.ids[rows])

    def seeds_between(self, first_id: int, end_id: int) -> Seeds:
        start, stop = self.ids.searchsorted([first_id, end_id]).tolist()
        return self._records_part.remember(("seeds", start, stop), lambda: self.seeds(np.arange(start, stop)))
