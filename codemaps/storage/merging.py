"""Rewriting segments: which to merge, and the merge itself."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codemaps.errors import StaleError
from codemaps.storage.changes import with_tombstones
from codemaps.storage.manifest import Manifest, SegmentRef
from codemaps.storage.segment import write_segment
from codemaps.storage.store import Store
from codemaps.storage.view import View

MAX_SEGMENT_BYTES = 512 << 20
MAX_MERGED_SEGMENTS = 48  # each keeps two files open meanwhile
Run = tuple[SegmentRef, ...]


def plan_merges(view: View, fan_in: int, purge_before_ns: int, *, thorough: bool = False) -> list[Run]:
    """Disjoint runs of neighbouring segments that are worth rewriting.

    A run needs `fan_in` segments, none over half of its size, so a byte is rewritten only a logarithmic number
    of times. A segment whose purgeable rows are a third of it is rewritten too. `thorough` takes any gain at all.
    """
    refs, purgeable = list(view.manifest.segments), _purgeable(view, purge_before_ns)
    runs, start = [], 0
    while start < len(refs):
        total, largest, stop = 0, 0, start
        for end, ref in enumerate(refs[start : start + MAX_MERGED_SEGMENTS], start + 1):
            size = ref.nbytes + ref.rows
            total, largest = total + size, max(largest, size)
            if total > MAX_SEGMENT_BYTES:
                break
            if end - start >= fan_in and (thorough or 2 * largest <= total):
                stop = end
        if stop == start:
            dead = np.diff(purgeable.searchsorted([refs[start].first_id, refs[start].end_id]))[0]
            stop += bool(dead and (thorough or 3 * dead >= refs[start].rows))
        if stop > start:
            runs.append(tuple(refs[start:stop]))
        start = max(stop, start + 1)
    return runs


def merge(store: Store, run: Run, purge_before_ns: int) -> bool:
    """Replace a run by one segment, without the rows removed before a time. False if another writer changed it."""
    view = store.view()
    try:
        return _holds(view.manifest, run) and rewrite(store, view, run, _purgeable(view, purge_before_ns))
    except StaleError:
        return False


def rewrite(store: Store, view: View, run: Run, dropped: Sequence[int] | np.ndarray) -> bool:
    infos, records = [], []
    for segment in map(view.segment, run):
        rows = np.flatnonzero(~np.isin(segment.ids, dropped))
        infos += segment.catalogue.infos(rows)
        records += segment.records(rows)
    ids = np.array([info.id for info in infos], np.int64)
    return swap(
        store, run, [write_segment(store, view.manifest.encoding.digest, infos, records, ids)] if infos else [], ids
    )


def swap(store: Store, run: Run, new: Sequence[SegmentRef], kept: np.ndarray) -> bool:
    """Commit `new`, which holds the ids `kept`, in place of `run`. Rows removed meanwhile keep their tombstones."""
    first_id, end_id = run[0].first_id, run[-1].end_id
    swapped = False

    def change(manifest: Manifest) -> Manifest:
        nonlocal swapped
        if not (swapped := _holds(manifest, run)):
            return manifest
        tombstones = store.view_of(manifest).tombstones
        gone = (tombstones[0] >= first_id) & (tombstones[0] < end_id) & ~np.isin(tombstones[0], kept)
        if gone.any():
            manifest = with_tombstones(store, manifest, tombstones[:, ~gone])
        return replace(manifest, segments=manifest.segments.spliced(first_id, end_id, new))

    store.commit(change)
    if not swapped:
        store.discard(*(part for ref in new for part in (ref.records, ref.catalogue)))
    return swapped


def _holds(manifest: Manifest, run: Run) -> bool:
    return tuple(manifest.segments.overlapping(run[0].first_id, run[-1].end_id)) == run


def _purgeable(view: View, before_ns: int) -> np.ndarray:
    ids, times = view.tombstones
    return ids[times <= before_ns]
