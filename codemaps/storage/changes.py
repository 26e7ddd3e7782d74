"""Commits that add, remove and edit rows, and how each rebases when it loses a race."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from codemaps.errors import InputError, StoreError
from codemaps.storage.catalogue import ImageInfo, catalogue_contents
from codemaps.storage.manifest import Manifest, SegmentRef
from codemaps.storage.segment import Segment
from codemaps.storage.store import Store
from codemaps.storage.view import View


class Addition(NamedTuple):
    """An uncommitted segment."""

    segment: SegmentRef
    files: Sequence[ImageInfo]  # its rows; path, stamp and reason suffice
    replaces: Sequence[int]  # the rows that these files had when the job was planned


def commit_additions(store: Store, planned: Manifest, additions: Sequence[Addition]) -> int:
    """Give the rows their ids. Returns how many images were dropped because another writer had just added them."""
    duplicates = 0

    def change(manifest: Manifest) -> Manifest:
        nonlocal duplicates
        if manifest.generation != planned.generation:
            raise StoreError(f"{store.location} was replaced or got a new vocabulary while this job ran; run it again")
        view = store.view_of(manifest)
        files = [info for addition in additions for info in addition.files]
        dead = {image_id for addition in additions for image_id in addition.replaces}
        since_id = planned.next_id if manifest.relocated <= planned.number else None
        rivals = view.lookup([info.path for info in files], since_id)
        duplicates = 0
        for image_id, info in enumerate(files, manifest.next_id):
            rows = [row for row in rivals.get(info.path, ()) if row.id not in dead]
            if rows and rows[0].reason is None and info.stamp in (rows[0].stamp, None):
                dead.add(image_id)
                duplicates += info.reason is None
            else:
                dead.update(row.id for row in rows)
        refs, next_id = [], manifest.next_id
        for addition in additions:
            refs.append(addition.segment._replace(first_id=next_id, end_id=next_id + addition.segment.rows))
            next_id = refs[-1].end_id
        grown = replace(manifest, segments=manifest.segments.appended(refs), next_id=next_id)
        return with_removed(store, grown, dead)

    store.commit(change)
    return duplicates


def with_removed(store: Store, manifest: Manifest, ids: Iterable[int]) -> Manifest:
    view = store.view_of(manifest)
    new = np.unique(np.fromiter(ids, np.int64))
    if not len(new) or not len(new := new[~view.is_removed(new)]):
        return manifest
    tombstones = np.concatenate([view.tombstones, [new, np.full(len(new), time.time_ns())]], axis=1)
    return with_tombstones(store, manifest, tombstones[:, tombstones[0].argsort(kind="stable")])


def with_tombstones(store: Store, manifest: Manifest, tombstones: np.ndarray) -> Manifest:
    part = store.write_part("removed", {"tombstones": tombstones}) if tombstones.size else None
    return replace(manifest, removed=part)


def remove_rows(store: Store, choose: Callable[[View], Sequence[int]]) -> int:
    """Remove the rows that `choose` picks from the newest state, and say how many images they were."""
    images = 0

    def change(manifest: Manifest) -> Manifest:
        nonlocal images
        view = store.view_of(manifest)
        ids = np.unique(np.asarray(choose(view), np.int64))
        images = int(view.live[ids].sum())
        return with_removed(store, manifest, ids)

    store.commit(change)
    return images


def update_rows(store: Store, updates: Mapping[int, Mapping[str, Any]]) -> None:
    """Set fields of ImageInfo by id. Records are not touched."""
    ids = np.array(sorted(updates))

    def change(manifest: Manifest) -> Manifest:
        view = store.view_of(manifest)
        for ref in view.manifest.segments.overlapping(int(ids[0]), int(ids[-1]) + 1):
            if ids.searchsorted(ref.first_id) < ids.searchsorted(ref.end_id):
                segment = view.segment(ref)
                infos = [info._replace(**updates.get(info.id, {})) for info in segment.catalogue.infos()]
                manifest = _with_catalogue(store, manifest, segment, infos)
        return manifest

    if updates:
        store.commit(change)


def rename_rows(store: Store, rename: Callable[[str], str]) -> int:
    """Give every row the path `rename(path)`, and say how many images moved."""
    moved = 0

    def change(manifest: Manifest) -> Manifest:
        nonlocal moved
        view, moved = store.view_of(manifest), 0
        for segment in view.segments:
            old = segment.catalogue.infos()
            new = [info._replace(path=rename(info.path)) for info in old]
            changed = np.array([a.path != b.path for a, b in zip(old, new, strict=True)]) & ~view.is_removed(
                segment.ids
            )
            if not changed.any():
                continue
            taken = view.lookup([new[row].path for row in np.flatnonzero(changed)])
            if clash := next((path for path in taken if rename(path) == path), None):
                raise InputError(f"{clash} is already in the index; remove one of the two copies, then relocate")
            moved += int(view.live[segment.ids[changed]].sum())
            manifest = replace(_with_catalogue(store, manifest, segment, new), relocated=manifest.number + 1)
        return manifest

    store.commit(change)
    return moved


def _with_catalogue(store: Store, manifest: Manifest, segment: Segment, infos: Sequence[ImageInfo]) -> Manifest:
    ref = segment.ref
    new = ref._replace(catalogue=store.write_part("catalogues", catalogue_contents(infos, segment.ids - ref.first_id)))
    return replace(manifest, segments=manifest.segments.spliced(ref.first_id, ref.end_id, [new]))
