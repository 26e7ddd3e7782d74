import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco

from codemaps import Hit, Hits, InputError
from codemaps.formats.masks import mask_box


def test_every_form_of_a_mask_agrees(hits):
    for hit in hits:
        for item in (hit, *hit.segments):
            assert (item.mask.dtype, item.mask.shape) == (bool, (480, 640))
            assert item.rle["counts"] == coco.encode(np.asfortranarray(item.mask, np.uint8))["counts"].decode()
            assert item.box == mask_box(item.mask)
        assert np.array_equal(sum(segment.mask for segment in hit.segments), hit.mask)
        assert hit.segments[0].score == hit.score
        assert np.array_equal(Hit.from_finding(hit.finding()).mask, hit.mask)


def test_a_crop_is_the_box_of_the_photo(hits):
    assert np.array_equal(hits[0].crop(), np.asarray(Image.open(hits[0].path).crop(hits[0].box)))


def test_hits_are_a_sequence_that_exports(hits, tmp_path):
    assert isinstance(hits[:2], Hits)
    assert list(hits[:1]) + hits[1:3] == hits[:2] + hits[2:3] == list(hits[:3])
    assert hits.to_arrow()["path"].to_pylist() == [hit.path for hit in hits]
    hits.export(tmp_path / "cups.json")
    assert len(json.loads((tmp_path / "cups.json").read_text())["images"]) == len(hits)
    assert hits._repr_html_().count("<img") == len(hits)
    assert np.array_equal(pickle.loads(pickle.dumps(hits))[0].mask, hits[0].mask)


def test_a_hit_outlives_the_removal_of_its_image(cup, hits, new_index):
    index = new_index([hit.path for hit in hits[:3]])
    hit = index.search(cup)[0]
    mask, crop, following = hit.mask, hit.crop(), index.search(hit, expand=False)[0].score
    index.remove(hit.path)
    index.compact(retention=0, client=new_index.client)
    assert np.array_equal(hit.mask, mask)
    assert np.array_equal(hit.crop(), crop)
    assert index.search(hit, expand=False)[0].score == pytest.approx(following, abs=0.01)


def test_a_hit_whose_photo_has_changed_is_no_example(cup, hits, tmp_path, new_index):
    shutil.copy(hits[0].path, tmp_path / "a.jpg")
    index = new_index([tmp_path / "a.jpg", hits[1].path])
    hit = next(hit for hit in index.search(cup) if hit.path.endswith("a.jpg"))
    shutil.copy(hits[2].path, tmp_path / "a.jpg")
    index.add(tmp_path / "a.jpg", client=new_index.client, progress=False)
    with pytest.raises(InputError, match="has changed"):
        index.search(hit)


def test_snapping_moves_outlines_onto_the_object(index, cup, hits, truth):
    def errors(some):
        return sum(np.count_nonzero(hit.mask != (truth(hit.path) == 1)) for hit in some)

    snapped = index.search(cup, k=2, snap=True)
    assert errors(snapped) < errors(hits[:2])
    assert np.array_equal(snapped[0].mask, hits[0].snap().mask)
    assert index.search(snapped[0], k=1)[0].path == index.search(hits[0], k=1)[0].path
