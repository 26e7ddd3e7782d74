import shutil

import numpy as np
import pytest
from PIL import Image

import codemaps
from codemaps import InputError, NotFoundError, Query
from codemaps.formats.masks import mask_box


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


def ranking(hits):
    return [(hit.path, pytest.approx(hit.score, abs=1e-4)) for hit in hits]


@pytest.mark.parametrize(
    "read", [Image.open, lambda path: np.asarray(Image.open(path)), lambda path: path.read_bytes()]
)
def test_an_outside_copy_finds_what_the_indexed_image_does(index, cup, read):
    found = index.search(read(cup.image), mask=cup.mask, k=6, expand=False)
    assert ranking(found) == ranking(index.search(cup, k=6, expand=False, include_query=True))


def test_a_mask_file_and_an_image_id_are_the_same_query(index, scenes, hits):
    image_id = index.collection.id_of(scenes.query)
    assert ranking(index.search(image_id, mask=scenes.mask, k=8)) == ranking(hits)


def test_every_mark_selects_the_object(index, cup, truth):
    x0, y0, x1, y1 = box = mask_box(cup.mask)
    assert iou(index.select(cup).mask, cup.mask) > 0.85
    assert iou(index.select(cup.image, box=box).mask, cup.mask) > 0.7
    point = (x0 + x1) / 2, (y0 + y1) / 2
    clicked = index.select(cup.image, point=point).mask
    assert clicked[int(point[1]), int(point[0])]
    assert cup.mask[clicked].mean() > 0.8
    for mark in ({"box": box}, {"point": point}, {"polygon": [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]}):
        assert all(1 in truth(hit.path) for hit in index.search(cup.image, k=3, **mark))


def test_a_crop_of_the_object_needs_no_mark(index, cup, truth):
    hit = index.search(Image.open(cup.image).crop(mask_box(cup.mask)), k=1)[0]
    assert hit.mask[truth(hit.path) == 1].mean() > 0.7


def test_a_box_may_overhang_the_image(index, cup):
    inside, overhanging = (index.search(cup.image, box=box) for box in [(300, 100, 640, 480), (300, 100, 1e300, 500)])
    assert ranking(overhanging) == ranking(inside)


def test_a_hit_and_a_segment_are_their_masks(index, hits):
    hit = hits[0]
    for example in (hit, hit.segments[0]):
        found, by_mask = index.search(example, k=3), index.search(hit.path, mask=example.mask, k=3)
        assert [(h.path, pytest.approx(h.score, abs=0.02)) for h in found] == [(h.path, h.score) for h in by_mask]


def test_a_changed_file_is_encoded_afresh(cup, hits, tmp_path, new_index):
    shutil.copy(hits[-1].path, tmp_path / "query.jpg")
    index = new_index([tmp_path / "query.jpg", cup.image])
    shutil.copy(cup.image, tmp_path / "query.jpg")
    best = index.search(tmp_path / "query.jpg", mask=cup.mask)[0]
    assert (best.path, best.score > 0.9) == (str(cup.image), True)


def test_a_mark_too_small_for_the_index_says_so_and_still_answers(index, cup):
    mask = np.zeros((480, 640), bool)
    mask[300:303, 450:453] = True
    with pytest.warns(codemaps.SmallQueryWarning, match="3 px across, too small.*min_object"):
        assert len(index.search(cup.image, mask=mask)) == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mask": np.zeros((480, 640), bool)}, "mask is empty"),
        ({"mask": np.ones((100, 100), bool)}, "100x100"),
        ({"box": (700, 0, 800, 50)}, "outside the 640x480 image"),
        ({"box": (300, 200, 100, 50)}, "not width and height"),
        ({"box": (0, 0, float("nan"), 5)}, "four numbers"),
        ({"point": (640, 10)}, "outside the 640x480 image"),
        ({"point": "here"}, "two numbers"),
        ({"polygon": [(0, 0), (5, 5)]}, "pairs"),
        ({"polygon": [[0, 0, 9, 0, 9, 9], [20, 20, 29, 20, 29, 29]]}, "pairs"),
        ({"polygon": [(700, 0), (800, 0), (800, 90)]}, "polygon is empty"),
        ({"box": (0, 0, 9, 9), "point": (1, 1)}, "one mark"),
        ({"k": 0}, "at least 1"),
        ({"min_score": 50}, "at most 1"),
        ({"min_area": 500}, "shares of the image"),
        ({"top_k": 5}, "no option 'top_k'"),
        ({"page": -1}, "page"),
    ],
)
def test_a_bad_query_gets_one_line(index, cup, arguments, message):
    with pytest.raises(InputError, match=message) as caught:
        index.search(cup.image, **arguments)
    assert "\n" not in str(caught.value)


def test_bad_examples_are_refused(index, cup, tmp_path):
    with pytest.raises(InputError, match="at least one positive"):
        index.search([], negative=cup)
    with pytest.raises(InputError, match="give each example its own"):
        index.search([cup.image, cup.image], box=(0, 0, 9, 9))
    with pytest.raises(InputError, match="limit is"):
        index.search([cup] * 1001)
    with pytest.raises(InputError, match="list of queries"):
        index.search_batch(cup.image)
    for missing in (tmp_path / "none.jpg", 10**30):
        with pytest.raises(NotFoundError):
            index.search(Query(missing))


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (700, 1), (64, 64)])
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::codemaps.SmallQueryWarning")
def test_flat_and_tiny_images_work_as_queries_and_as_hits(cup, tmp_path, new_index, size):
    Image.new("RGB", size, "teal").save(flat := tmp_path / "flat.png")
    index = new_index([flat, cup.image])
    for mark in ({}, {"point": (0, 0)}, {"box": (0, 0, 1, 1)}):
        found = index.search(flat, include_query=True, snap=True, **mark)
        assert len(found) == 2
        assert all(-1 <= hit.score <= 1 and hit.mask.any() for hit in found)


def test_a_small_motif_is_found_in_a_large_scan_that_was_indexed_for_it(index, cup, tmp_path, client):
    motif = Image.open(cup.image).crop(mask_box(cup.mask)).resize((120, 120))
    ground = np.random.default_rng(0).integers(60, 200, (15, 20, 3), np.uint8)
    for name, corner in {"a.png": (100, 900), "b.png": (1210, 380)}.items():
        scan = Image.fromarray(ground).resize((1600, 1200), Image.Resampling.BICUBIC)
        scan.paste(motif, corner)
        scan.save(tmp_path / name, compress_level=1)
    scans = codemaps.create(tmp_path / "scans.zarr", index.encoder, min_object=120)
    scans.add(tmp_path / "*.png", client=client, progress=False)
    [hit] = scans.search(tmp_path / "a.png", box=(100, 900, 220, 1020))
    assert hit.segments[0].box == pytest.approx((1210, 380, 1330, 500), abs=40)
