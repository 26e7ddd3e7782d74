import numpy as np
import pytest

from codemaps.storage import ImageInfo, seeds
from codemaps.storage.changes import Addition, commit_additions, remove_rows
from codemaps.storage.records import Record, seeds_field
from codemaps.storage.segment import write_segment
from codemaps.storage.sharding import build_shard, plan_shards
from tests.support import colour_index

RNG = np.random.default_rng(0)
TOPICS = RNG.normal(size=(60, 128))
VECTORS = TOPICS[RNG.integers(0, 60, (3000, 8))] + RNG.normal(size=(3000, 8, 128))


def append(store, vectors):
    manifest = store.view().manifest
    infos = [ImageInfo(f"/{manifest.next_id + row}") for row in range(len(vectors))]
    segment = write_segment(store, manifest.encoding.digest, infos, [Record(seeds=seeds_field(v)) for v in vectors])
    commit_additions(store, manifest, [Addition(segment, infos, [])])


def build(store, min_images):
    ranges = plan_shards(store.view(), min_images)
    assert all(build_shard(store, *ids) for ids in ranges)
    return ranges


@pytest.fixture(params=["flat", "sharded"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setattr(seeds, "SEEDS_PER_LIST", 200)
    monkeypatch.setattr(seeds, "SCANNED_SEEDS", 2000)
    store = colour_index(tmp_path).store
    append(store, VECTORS[:2900])
    if request.param == "sharded":
        build(store, 100)
    append(store, VECTORS[2900:])
    return store


def naive_best(key, count, ids):
    return ids[np.argsort(-(np.sign(VECTORS[ids]) @ key).max(axis=1))[:count]]


@pytest.mark.parametrize("every", [1, 3, 100])
def test_the_shortlist_holds_the_naive_best_of_the_allowed_images(store, every):
    allowed, keys = np.arange(0, 3000, every), VECTORS[2890:2910, 0].astype(np.float32)
    shortlists = store.snapshot().shortlist(keys, 20, allowed if every > 1 else None)
    assert all(len(set(ids)) == 20 and np.isin(ids, allowed).all() for ids in shortlists)
    kept = [np.isin(naive_best(key, 10, allowed), ids).mean() for key, ids in zip(keys, shortlists, strict=True)]
    assert np.mean(kept) >= 0.95


def test_removed_images_leave_the_shortlist_full(store):
    key = VECTORS[0, 0].astype(np.float32)
    removed = naive_best(key, 250, np.arange(3000))
    remove_rows(store, lambda _: removed)
    [ids] = store.snapshot().shortlist(key, 10)
    assert len(ids) == 10
    assert not np.isin(ids, removed).any()


def test_additions_get_their_own_shard_and_only_small_shards_are_taken_in(tmp_path):
    store, plans = colour_index(tmp_path).store, []
    for images in (500, 50, 60, 60):
        append(store, VECTORS[:images])
        plans.append(build(store, min_images=55))
    assert plans == [[(0, 500)], [], [(500, 610)], [(500, 670)]]
