"""Building seed shards: which ranges of ids need one, and the commit that publishes it."""

from dataclasses import replace

import numpy as np

from codemaps.errors import StaleError
from codemaps.storage.manifest import Manifest, RangeRef
from codemaps.storage.seeds import shard_contents
from codemaps.storage.store import Store
from codemaps.storage.view import View

MIN_SHARD_IMAGES = 4096  # fewer are scanned flat
MAX_SHARD_IMAGES = 1 << 19


def plan_shards(view: View, min_images: int = MIN_SHARD_IMAGES, *, thorough: bool = False) -> list[tuple[int, int]]:
    """Ranges of ids to build shards for.

    New images get a shard of their own, and take in earlier shards no larger than twice what they have gathered,
    so there are few shards and no addition rebuilds a large one. A shard that lost half of its images is built again.
    """
    shards, live = list(view.manifest.shards), view.live
    first_id = shards[-1].end_id if shards else 0
    gathered, ranges = np.count_nonzero(live[first_id:]), []
    gaps = zip([0, *(shard.end_id for shard in shards)], (shard.first_id for shard in shards), strict=False)
    lost = [(start, end) for start, end in gaps if live[start:end].any()]  # left by a repair or a failed build
    if gathered >= min_images:
        while shards and shards[-1].size <= 2 * gathered and shards[-1].size + gathered <= MAX_SHARD_IMAGES:
            gathered, first_id = gathered + shards[-1].size, shards.pop().first_id
        ids = first_id + np.flatnonzero(live[first_id:])
        cuts = [first_id, *(int(part[0]) for part in np.array_split(ids, -(-len(ids) // MAX_SHARD_IMAGES))[1:])]
        ranges = list(zip(cuts, [*cuts[1:], len(live)], strict=True))
    for shard in shards:
        if np.count_nonzero(live[shard.first_id : shard.end_id]) < shard.size * (1 if thorough else 0.5):
            ranges.append((shard.first_id, shard.end_id))
    return lost + ranges


def build_shard(store: Store, first_id: int, end_id: int) -> bool:
    """False if another writer changed the shards of this range, or the vocabulary, first."""
    snapshot = store.snapshot()
    generation = snapshot.manifest.generation

    def read(view: View) -> list:
        refs = view.manifest.segments.overlapping(first_id, end_id)
        segments = (view.segment(ref) for ref in refs)
        return [segment.seeds(np.flatnonzero(_wanted(view, segment.ids, first_id, end_id))) for segment in segments]

    def change(manifest: Manifest) -> Manifest:
        kept = [shard for shard in manifest.shards if shard.end_id <= first_id or shard.first_id >= end_id]
        straddled = any(
            shard.first_id < edge < shard.end_id for shard in manifest.shards for edge in (first_id, end_id)
        )
        if straddled or manifest.generation != generation:
            return manifest
        return replace(manifest, shards=tuple(sorted([*kept, *new])))

    try:
        pieces = [piece for piece in snapshot.ask(read) if len(piece.ids)]
        images = sum(len(np.unique(piece.ids)) for piece in pieces)
        parts = [store.write_part("seeds", shard_contents(pieces, first_id))] if pieces else []
        new = [RangeRef(first_id, end_id, images, part) for part in parts]
        return set(new) <= set(store.commit(change).shards)
    except StaleError:
        return False


def _wanted(view: View, ids: np.ndarray, first_id: int, end_id: int) -> np.ndarray:
    return (ids >= first_id) & (ids < end_id) & view.live[ids]
