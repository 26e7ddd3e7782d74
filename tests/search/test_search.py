import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance

import codemaps
from codemaps import Query
from codemaps.core.growing import grow
from codemaps.search import finder

CUP = 1


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def listing(hits):
    return [(Path(hit.path).name, round(hit.score, 5), hit.rle["counts"]) for hit in hits]


def test_the_best_hits_outline_the_object(hits, truth, cup):
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    assert hits[0].score <= 1
    assert str(cup.image) not in [hit.path for hit in hits]
    assert np.mean([iou(hit.mask, truth(hit.path) == CUP) for hit in hits[:5]]) > 0.7


def test_grown_regions_rank_as_completed_ones_do(index, cup, hits):
    grown = index.search(cup, k=8, complete=False)
    assert [(hit.path, hit.score) for hit in grown] == [(hit.path, hit.score) for hit in hits]
    assert {len(hit.segments) for hit in grown} == {1}


def test_a_plain_score_is_the_cosine_of_the_grown_region(index, cup):
    own = index.codemap(cup.image)
    direction = own.lattice.coverage(cup.mask) @ own.encodings
    for hit in index.search(cup, k=3, complete=False, expand=False):
        codemap = index.codemap(hit.path)
        cosine = codemap.score(direction / np.linalg.norm(direction), codemap.regions([hit.mask]))[0]
        assert hit.score == pytest.approx(cosine, abs=1e-4)


def test_the_query_image_comes_first_when_it_is_let_in(index, cup, hits):
    found = index.search(cup, k=9, include_query=True)
    assert found[0].path == str(cup.image)
    assert 0.9 < found[0].score <= 1
    assert listing(found[1:]) == listing(hits)


@pytest.mark.parametrize("options", [{"k": 5000}, {"k": None}, {"exhaustive": True}, {"k": 20, "shortlist": 30}])
def test_scores_and_masks_do_not_depend_on_how_many_images_are_scored(index, cup, hits, options):
    assert listing(index.search(cup, **options)[:8]) == listing(hits)


def test_scores_do_not_depend_on_the_order_of_indexing(photos, cup, new_index):
    paths = sorted(photos.iterdir())[:7]
    backwards = new_index(paths[4:], "backwards.zarr")
    backwards.add(paths[:4], client=new_index.client, progress=False)
    assert listing(backwards.search(cup)) == listing(new_index(paths).search(cup))


@pytest.mark.parametrize(("early", "shortlist", "expected"), [(1, None, [10]), (0, None, [10, 10]), (1, 20, [10, 10])])
def test_regions_are_grown_in_the_shortlist_alone(index, cup, monkeypatch, early, shortlist, expected):
    counts = []
    monkeypatch.setattr(finder, "SHORTLIST", 20)
    monkeypatch.setattr(finder, "_EARLY", early)
    monkeypatch.setattr("codemaps.search.ranking.grow", lambda packed, w: counts.append(len(packed)) or grow(packed, w))
    found = index.search(cup, k=3, shortlist=shortlist)
    assert counts == expected
    assert listing(found) == listing(index.search(cup, k=3, exhaustive=True))


def test_min_score_streaming_and_dask_agree(index, cup, hits, client, monkeypatch):
    monkeypatch.setattr(finder, "_BATCH_BYTES", 100_000)
    lowest, expected = hits[4].score, listing(hits[:5])
    assert listing(index.search(cup, min_score=lowest)) == expected
    assert listing(index.search(cup, min_score=lowest, exhaustive=True, client=client)) == expected
    for where in (None, client):
        assert sorted(listing(index.iter_search(cup, min_score=lowest, client=where))) == sorted(expected)


def test_an_absent_object_gives_nothing(index):
    stripes = np.zeros((200, 200, 3), np.uint8)
    stripes[::4, :, 2] = stripes[:, ::7, 1] = 255
    assert len(index.search(stripes, min_score=0.7)) == 0


def test_a_filter_applies_before_the_shortlist(index, cup, monkeypatch):
    monkeypatch.setattr(finder, "SHORTLIST", 8)
    worst = index.search(cup, k=None)[-2:]
    assert listing(index.search(cup, k=2, where={"path": [hit.path for hit in worst]})) == listing(worst)
    assert len(index.search(cup, where={"path": "/nowhere"})) == 0


def test_area_limits_drop_segments_and_widen_the_shortlist(index, cup, monkeypatch):
    monkeypatch.setattr(finder, "SHORTLIST", 4)
    segments = [segment for hit in index.search(cup, k=None) for segment in hit.segments]
    small = [segment for segment in segments if segment.mask.mean() < 0.02]
    assert len(small) < len(segments)
    found = index.search(cup, k=None, max_area=0.02)
    assert [segment.score for hit in found for segment in hit.segments[:1]] == sorted(h.score for h in found)[::-1]
    assert sorted(part.score for hit in found for part in hit.segments) == sorted(part.score for part in small)
    assert len(index.search(cup, k=1, max_area=0.02)) == 1
    assert all(part.mask.mean() > 0.049 for hit in index.search(cup, min_area=0.05) for part in hit.segments)


def test_near_duplicates_can_be_dropped(photos, hits, cup, tmp_path, new_index):
    original = Image.open(hits[0].path)
    original.save(tmp_path / "again.jpg", quality=60)
    ImageEnhance.Brightness(original).enhance(1.05).resize((560, 420)).save(tmp_path / "smaller.png")
    shutil.copy(hits[0].path, tmp_path / "copy.jpg")
    index = new_index([*tmp_path.glob("*.*g"), *(hit.path for hit in hits[:4])])
    assert len(index.search(cup)) == 7
    distinct = {hit.path for hit in index.search(cup, distinct=True)}
    assert len(distinct) == 4
    assert distinct > {hit.path for hit in hits[1:4]}


def test_a_batch_equals_separate_searches(index, cup, hits):
    batch = index.search_batch([cup, [hits[0], hits[1]]], k=8)
    assert [listing(found) for found in batch] == [listing(hits), listing(index.search(hits[:2], k=8))]


def test_a_rejected_hit_pushes_its_like_down(index, cup, truth):
    both = Query(cup.image, mask=truth(cup.image) > 0)
    other = next(kind for kind in np.unique(truth(cup.image)) if kind > CUP)
    paths = [path for path in index.paths() if other in truth(path) and path != str(cup.image)]
    wrong = Query(paths[0], mask=truth(paths[0]) == other)
    likes = [path for path in paths[1:] if CUP not in truth(path)]
    before, after = ({hit.path: hit.score for hit in index.search(both, k=None, negative=n)} for n in ([], [wrong]))
    assert paths[0] not in after
    assert np.mean([after[path] - before[path] for path in likes]) < -0.05


def test_stores_of_no_image_and_of_one(index, cup, tmp_path, hits, new_index):
    assert len(codemaps.create(tmp_path / "empty.zarr", index.encoder).search(cup)) == 0
    assert len(new_index([cup.image], "own.zarr").search(cup)) == 0
    [hit] = new_index([hits[0].path]).search(cup)
    assert iou(hit.mask, hits[0].mask) > 0.7
