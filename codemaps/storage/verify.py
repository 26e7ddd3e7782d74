"""Checking every committed byte, and cutting out what is damaged so that indexing can restore it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from codemaps.errors import CorruptionError, StaleError
from codemaps.storage.manifest import Manifest, SegmentRef
from codemaps.storage.merging import rewrite, swap
from codemaps.storage.parts import PartRef
from codemaps.storage.segment import Segment
from codemaps.storage.store import Store
from codemaps.storage.view import View


@dataclass
class Verification:
    """True if all is well."""

    problems: list[str] = field(default_factory=list)  # each names a file
    reindex: list[str] = field(default_factory=list)  # the images whose records are lost

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify(store: Store, *, repair: bool = False) -> Verification:
    """With `repair`, damaged images, seed shards and sweeps are dropped, and the result says what was."""
    report = Verification(store.log.check())
    if repair and report.problems:
        store.log.mend()
    checked: set[PartRef] = set()
    damaged: set[PartRef] = set()
    while True:
        with suppress(StaleError):  # merged away meanwhile: check what took its place
            view = View(store.view().manifest, store.open_part, store.backend.each)
            for ref in sorted(view.manifest.parts() - checked):
                try:
                    store.open_part(ref).check()
                except CorruptionError as error:
                    report.problems.append(str(error).partition(";")[0])
                    damaged.add(ref)
                checked.add(ref)
            break
    for segment in view.manifest.segments:
        if {segment.records, segment.catalogue} & damaged:
            _assess_segment(store, view, segment, report, repair)
    if repair and damaged:
        store.commit(lambda manifest: _without(manifest, damaged))
    return report


def _assess_segment(store: Store, view: View, ref: SegmentRef, report: Verification, repair: bool) -> None:
    segment = view.segment(ref)
    try:
        lost = np.array(list(_unreadable(segment, np.arange(ref.rows))), np.int64)
        lost_ids = segment.catalogue.ids[lost]
    except CorruptionError:
        lost, lost_ids = np.arange(ref.rows), None
    nameless = 0
    for row in lost if lost_ids is None else lost[~view.is_removed(lost_ids)]:
        try:
            report.reindex.append(segment.catalogue.infos(np.array([row]))[0].path)
        except CorruptionError:
            nameless += 1
    if nameless:
        report.problems.append(f"the paths of {nameless:,} images are lost; index all sources again after a repair")
    if repair and len(lost) == ref.rows:
        swap(store, (ref,), [], np.empty(0, np.int64))
    elif repair and lost_ids is not None:
        # A file is indexed as a whole, so its other pages go too.
        paths = set(report.reindex)
        others = segment.catalogue.infos(np.delete(np.arange(ref.rows), lost))
        rewrite(store, view, (ref,), [*lost_ids, *(info.id for info in others if info.path in paths)])


def _unreadable(segment: Segment, rows: np.ndarray) -> Iterator[int]:
    try:
        segment.catalogue.infos(rows)
        segment.records(rows)
    except CorruptionError:
        if len(rows) == 1:
            yield int(rows[0])
        else:
            for half in np.array_split(rows, 2):
                yield from _unreadable(segment, half)


def _without(manifest: Manifest, damaged: set[PartRef]) -> Manifest:
    shards = tuple(shard for shard in manifest.shards if shard.part not in damaged)
    sweeps = {name: sweep for name, sweep in manifest.sweeps.items() if not damaged.intersection(sweep.parts)}
    return replace(manifest, shards=shards, sweeps=sweeps)
