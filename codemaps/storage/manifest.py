"""A manifest: the whole state of a store after one commit."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from codemaps.storage.parts import Part, PartRef

PAGE_SIZE = 512


class SegmentRef(NamedTuple):
    """Segments hold disjoint, ascending ranges of ids. A row is an image or a file that failed."""

    first_id: int
    end_id: int
    rows: int
    failed: int
    nbytes: int
    records: PartRef
    catalogue: PartRef

    @classmethod
    def parse(cls, item: Sequence[Any]) -> "SegmentRef":
        return cls._make([*item[:5], PartRef(*item[5]), PartRef(*item[6])])


class RangeRef(NamedTuple):
    """A page of segments or a seed shard, with the ids that it spans and how many segments or images it holds."""

    first_id: int
    end_id: int
    size: int
    part: PartRef

    @classmethod
    def parse(cls, item: Sequence[Any]) -> "RangeRef":
        return cls._make([*item[:3], PartRef(*item[3])])


class SweepEntry(NamedTuple):
    header: dict[str, Any]
    parts: tuple[PartRef, ...]


class Encoding(NamedTuple):
    """How the store's images are encoded."""

    settings: dict[str, Any]
    digest: str  # of the settings and the vocabulary
    vocabulary: PartRef | None = None
    fitted_on: int | None = None  # how many images the store itself fitted the vocabulary on


@dataclass(frozen=True)
class SegmentList:
    """All segments in id order, in two levels, so that a commit rewrites only the pages that it changes."""

    # A page is stored, or written inline in the manifest.
    pages: tuple[RangeRef | tuple[SegmentRef, ...], ...]
    open_part: Callable[[PartRef], Part] = field(compare=False)

    def __iter__(self) -> Iterator[SegmentRef]:
        return self.overlapping(0)

    def __len__(self) -> int:
        return sum(page.size if isinstance(page, RangeRef) else len(page) for page in self.pages)

    def overlapping(self, first_id: int, end_id: int = 1 << 63) -> Iterator[SegmentRef]:
        for page in self.pages[self._page_of(first_id) : self._page_of(end_id - 1) + 1]:
            yield from (ref for ref in self.load(page) if ref.end_id > first_id and ref.first_id < end_id)

    def spliced(self, first_id: int, end_id: int, new: Sequence[SegmentRef]) -> "SegmentList":
        """This list with `new` in place of the segments that overlap a range of ids."""
        start, stop = self._page_of(first_id), self._page_of(end_id - 1) + 1
        old = [ref for page in self.pages[start:stop] for ref in self.load(page)]
        page = (*(ref for ref in old if ref.end_id <= first_id), *new, *(ref for ref in old if ref.first_id >= end_id))
        return replace(self, pages=(*self.pages[:start], *([page] if page else []), *self.pages[stop:]))

    def appended(self, new: Sequence[SegmentRef]) -> "SegmentList":
        if self.pages and not isinstance(self.pages[-1], RangeRef):
            return replace(self, pages=(*self.pages[:-1], (*self.pages[-1], *new)))
        return replace(self, pages=(*self.pages, tuple(new)))

    def sealed(self, write: Callable[[bytes], PartRef]) -> "SegmentList":
        """Store every inline page but a short last one."""
        pages: list[RangeRef | tuple[SegmentRef, ...]] = []
        for page in self.pages:
            if isinstance(page, RangeRef):
                pages.append(page)
                continue
            for start in range(0, len(page), PAGE_SIZE):
                refs = page[start : start + PAGE_SIZE]
                if page is self.pages[-1] and len(refs) < PAGE_SIZE:
                    pages.append(refs)
                else:
                    pages.append(
                        RangeRef(refs[0].first_id, refs[-1].end_id, len(refs), write(json.dumps(refs).encode()))
                    )
        return replace(self, pages=tuple(pages))

    def load(self, page: RangeRef | tuple[SegmentRef, ...]) -> tuple[SegmentRef, ...]:
        if not isinstance(page, RangeRef):
            return page
        part = self.open_part(page.part)
        return part.remember("page", lambda: tuple(map(SegmentRef.parse, json.loads(part.array("json").tobytes()))))

    def _page_of(self, image_id: int) -> int:
        firsts = [page.first_id if isinstance(page, RangeRef) else page[0].first_id for page in self.pages]
        return max(0, bisect_right(firsts, image_id) - 1)


@dataclass(frozen=True)
class Manifest:
    identity: str  # a UUID, given when the store is created
    encoding: Encoding
    segments: SegmentList
    number: int = 0
    commit: str = ""  # a UUID, by which a writer knows its own commit
    time_ns: int = 0
    next_id: int = 0
    horizon_ns: int = 0  # uncommitted parts created before this may have been collected
    relocated: int = 0  # the number of the last commit that changed paths
    removed: PartRef | None = None  # tombstones of rows that segments still hold
    shards: tuple[RangeRef, ...] = ()
    sweeps: Mapping[str, SweepEntry] = field(default_factory=dict)

    @property
    def generation(self) -> tuple[str, str]:
        """Ids and encodings can be compared between manifests of one generation."""
        return self.identity, self.encoding.digest

    def parts(self, unlike: "Manifest | None" = None) -> set[PartRef]:
        """Every part in use, leaving out the pages, with their segments, that `unlike` shares."""
        shared = {page for page in unlike.segments.pages if isinstance(page, RangeRef)} if unlike else set()
        refs = {self.encoding.vocabulary, self.removed, *(shard.part for shard in self.shards)}
        refs.update(part for sweep in self.sweeps.values() for part in sweep.parts)
        for page in self.segments.pages:
            if isinstance(page, RangeRef):
                if page in shared:
                    continue
                refs.add(page.part)
            refs.update(part for ref in self.segments.load(page) for part in (ref.records, ref.catalogue))
        return {ref for ref in refs if ref}

    def to_json(self) -> dict[str, Any]:
        plain = {item.name: getattr(self, item.name) for item in fields(self)}
        return plain | {
            "encoding": self.encoding._asdict(),
            "segments": [ref for page in self.segments.pages if not isinstance(page, RangeRef) for ref in page],
            "pages": [page for page in self.segments.pages if isinstance(page, RangeRef)],
            "sweeps": {name: sweep._asdict() for name, sweep in self.sweeps.items()},
        }

    @classmethod
    def parse(cls, plain: dict[str, Any], open_part: Callable[[PartRef], Part]) -> "Manifest":
        inline = tuple(map(SegmentRef.parse, plain["segments"]))
        pages: Any = (*map(RangeRef.parse, plain.pop("pages")), *([inline] if inline else []))
        vocabulary = plain["encoding"]["vocabulary"]
        parsed: dict[str, Any] = {
            "encoding": Encoding(**plain["encoding"] | {"vocabulary": vocabulary and PartRef(*vocabulary)}),
            "segments": SegmentList(pages, open_part),
            "removed": plain["removed"] and PartRef(*plain["removed"]),
            "shards": tuple(map(RangeRef.parse, plain["shards"])),
            "sweeps": {
                name: SweepEntry(sweep["header"], tuple(PartRef(*part) for part in sweep["parts"]))
                for name, sweep in plain["sweeps"].items()
            },
        }
        return cls(**plain | parsed)
