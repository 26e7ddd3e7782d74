"""One suite for a local index and for the same index over HTTP."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import codemaps
from codemaps import Query
from codemaps.formats.masks import mask_box


@pytest.fixture(params=["local", "remote"])
def either(request):
    return request.getfixturevalue(request.param)


def plain(hits):
    return [hit.finding().to_json() for hit in hits]


def shows_cup(scenes, hit):
    truth = np.asarray(Image.open(scenes.labels / f"{Path(hit.path).stem}.png")) == 1
    return truth[hit.mask].mean() > 0.5


def queries(scenes):
    mask = np.asarray(Image.open(scenes.mask))
    x0, y0, x1, y1 = box = mask_box(mask)
    pixels = np.asarray(Image.open(scenes.query))
    return {
        "mask": Query(scenes.query, mask=mask),
        "mask file": Query(str(scenes.query), mask=scenes.mask),
        "annotation": Query(scenes.query, mask={"segmentation": [], "bbox": [x0 + 40, y0 + 40, 170, 170]}),
        "box": Query(scenes.query, box=np.array(box)),
        "point": Query(scenes.query, point=((x0 + x1) / 2, y1 - 40)),
        "polygon": Query(scenes.query, polygon=[(x0, y1 - 99), ((x0 + x1) / 2, y0), (x1, y1 - 99), (x1 - 99, y1)]),
        "array": Query(pixels, mask=mask),
        "PIL": Query(Image.fromarray(pixels), box=box),
        "bytes": Query(scenes.query.read_bytes(), mask=mask),
    }


@pytest.mark.parametrize(
    "form", ["mask", "mask file", "annotation", "box", "point", "polygon", "array", "PIL", "bytes"]
)
def test_every_query_finds_cups_and_the_same_ones(either, local, scenes, form):
    query = queries(scenes)[form]
    hits = either.search(query, k=3)
    assert plain(hits) == plain(local.search(query, k=3))
    assert shows_cup(scenes, hits[0])
    assert np.array_equal(either.select(query).mask, local.select(query).mask)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": np.int64(30), "exhaustive": True, "include_query": True},
        {"k": None, "min_score": 0.2},
        {"complete": False, "expand": False, "shortlist": 12},
        {"where": "odd = 1"},
        {"where": {"odd": {">": 0}, "path": "/"}},
        {"min_area": 0.05, "max_area": 0.5, "distinct": True},
        {"snap": True, "k": 2},
    ],
    ids=str,
)
def test_options(either, local, scenes, options):
    hits = either.search(scenes.query, mask=scenes.mask, **options)
    assert hits
    assert plain(hits) == plain(local.search(scenes.query, mask=scenes.mask, **options))


def test_hits_and_segments_refine_a_search(either, local, scenes):
    def refined(index):
        first = index.search(scenes.query, mask=scenes.mask, k=20)
        return index.search([first[0], first[1].segments[0]], negative=[first[-1]])

    assert plain(refined(either)) == plain(refined(local))


def test_batches_and_streams(either, local, scenes):
    batch = [Query(scenes.query), Query(scenes.query, mask=scenes.mask)]
    assert list(map(plain, either.search_batch(batch, k=2))) == [plain(local.search(query, k=2)) for query in batch]
    assert plain(either.iter_search(batch[1], min_score=0.1)) == plain(local.iter_search(batch[1], min_score=0.1))


def test_crops_and_exports(either, scenes, tmp_path):
    hits = either.search(scenes.query, mask=scenes.mask, k=2)
    x0, y0, x1, y1 = hits[0].box
    assert np.array_equal(hits[0].crop(), np.asarray(Image.open(hits[0].path))[y0:y1, x0:x1])
    assert hits.to_arrow()["odd"].to_pylist() == [hit.metadata["odd"] for hit in hits]
    assert len(json.loads(hits.export(tmp_path / "hits.json").read_text())["images"]) == 2


def test_the_collection(either, photos, scenes, monkeypatch):
    monkeypatch.chdir(photos)
    assert len(either) == 24
    assert sorted(either.paths()) == sorted(map(str, photos.iterdir()))
    assert len(either.paths("odd = 1")) == 12
    assert either.paths({"path": "scene_00.jpg"}) == [str(scenes.query)]
    assert "scene_00.jpg" in either
    assert "scene_99.jpg" not in either


def test_outside_files_and_selections_in_them(either, local, scenes, tmp_path):
    copy = shutil.copy(scenes.query, tmp_path)
    hits = either.search(copy, mask=scenes.mask)
    assert hits[0].path == str(scenes.query)
    selected = either.select(copy, mask=scenes.mask)
    assert plain(either.search(selected)) == plain(local.search(local.select(copy, mask=scenes.mask)))


def test_sweeps(either, local, scenes, tmp_path):
    sweep, expected = either.sweeps["all/things"], local.sweeps["all/things"]
    assert (list(either.sweeps), len(sweep), sweep.classes) == (["all/things"], 24, expected.classes)
    assert sweep.scores(scenes.query) == expected.scores(scenes.query)
    assert np.array_equal(sweep.labels(scenes.query), expected.labels(scenes.query))
    assert plain(sweep.top(1, k=3)) == plain(expected.top("cup", k=3))
    assert shows_cup(scenes, sweep.top("cup")[0])
    assert sweep.to_arrow().equals(expected.to_arrow())
    files = [one.export(tmp_path / f"{n}.json", classes=["cup", 2]) for n, one in enumerate((sweep, expected))]
    assert files[0].read_text() == files[1].read_text()
    assert "other" not in either.sweeps
    with pytest.raises(codemaps.InputError, match="no class 'cow'"):
        sweep.top("cow")
    with pytest.raises(codemaps.InputError, match="no class"):
        sweep.top(["cup", "cat"])


def test_rescoring_and_heat_maps(either, local, scenes):
    sweep, expected = either.sweeps["all/things"], local.sweeps["all/things"]
    mask = codemaps.read_mask(scenes.mask)
    lexes = local.codemap(scenes.query).regions([mask, ~mask])
    scores = expected.rescore(scenes.query, lexes)
    assert scores[0].argmax() == 0
    for regions, rows in [
        (mask, [0]),
        (iter([mask, ~mask]), [0, 1]),
        (lexes[1], [1]),
        (lexes[[0, 1] * 150], [0, 1] * 150),
    ]:
        np.testing.assert_allclose(sweep.rescore(scenes.query, regions), scores[rows], atol=1e-4)
    for wrong in ([], [mask, mask[1:]], mask[1:], [mask[1:]], "cup.png"):
        with pytest.raises(codemaps.InputError, match=r"masks of shape \(480, 640\)|lexes"):
            sweep.rescore(scenes.query, wrong)
    assert np.array_equal(sweep.heat_map(scenes.query, 1), expected.heat_map(scenes.query, "cup"))
    with pytest.raises(codemaps.InputError, match="classes is empty"):
        sweep.findings([])


def test_a_client_offers_each_local_name_or_says_why_not(local, remote):
    name = "all/things"
    for here, there in ((local, remote), (local.sweeps[name], remote.sweeps[name])):
        for lacking in {name for name in dir(type(here)) if name[0] != "_"} - {*dir(there), "collection", "answers"}:
            with pytest.raises(AttributeError, match=r"codemaps\.open"):
                getattr(there, lacking)


@pytest.mark.parametrize(
    ("arguments", "kind", "reason"),
    [
        ({"mask": np.zeros((480, 640), bool)}, ValueError, "empty"),
        ({"mask": np.ones((4, 6), bool)}, ValueError, "6x4 but the image is 640x480"),
        ({"box": (700, 0, 800, 9)}, ValueError, "outside"),
        ({"k": 0}, ValueError, "at least 1"),
        ({"colour": 1}, ValueError, "no option"),
        ({"where": "size = 3"}, ValueError, "no image has metadata"),
        ({"query": "gone.jpg"}, FileNotFoundError, "gone.jpg"),
        ({"query": b"<html>"}, codemaps.ImageError, "HTML"),
        ({"query": []}, ValueError, "at least one"),
    ],
)
def test_errors(either, scenes, arguments, kind, reason):
    with pytest.raises(kind, match=reason) as caught:
        either.search(**{"query": scenes.query} | arguments)
    assert isinstance(caught.value, codemaps.CodemapsError)


def test_a_tiny_query_warns(either, scenes):
    with pytest.warns(codemaps.SmallQueryWarning):
        either.search(scenes.query, polygon=[(9, 9), (13, 9), (13, 13)])
