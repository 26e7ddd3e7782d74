"""Awkward images, from the file to the hit."""

import shutil

import numpy as np
import pytest
from PIL import Image

import codemaps
from codemaps.formats.images import turn_upright


@pytest.fixture
def own(index, tmp_path):
    (tmp_path / "new").mkdir()
    return codemaps.open(shutil.copytree(index.store.location, tmp_path / "own.zarr"))


def test_every_orientation_gives_the_same_upright_masks(own, scenes, client, tmp_path):
    pixels, mask = (np.asarray(Image.open(path)) for path in (scenes.query, scenes.mask))
    for orientation, undo in enumerate([1, 2, 3, 4, 5, 8, 7, 6], 1):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(turn_upright(pixels, undo)).save(
            tmp_path / f"new/{orientation}.png", exif=exif, compress_level=1
        )
    own.add(tmp_path / "new", client=client)
    hits = own.search(scenes.query, mask=mask, where={"path": tmp_path / "new"})
    assert len(hits) == 8
    for hit in hits:
        assert (hit.mask & hits[0].mask).sum() > 0.9 * (hit.mask | hits[0].mask).sum()
        assert mask[hit.mask].mean() > 0.8
    turned, upright = (own.select(tmp_path / "new/6.png", mask=drawn) for drawn in (np.rot90(mask), mask))
    assert turned.rle == upright.rle


def test_odd_images_index_with_finite_scores_and_pages_are_named(own, scenes, client, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    odd = [Image.new("RGB", (1, 1)), Image.fromarray(np.resize(noise, (40, 10_000, 3))), Image.new("L", (99, 99), 7)]
    for number, image in enumerate([*odd, Image.fromarray(noise)]):
        image.save(tmp_path / f"new/{number}.png")
    odd[2].save(tmp_path / "new/pages.tif", append_images=[Image.open(scenes.query)], save_all=True)
    (tmp_path / "new/half.jpg").write_bytes(scenes.query.read_bytes()[:30_000])
    report = own.add(tmp_path / "new", client=client)
    assert ["truncated" in failure.reason for failure in report.failed] == [True]
    for query in sorted((tmp_path / "new").glob("*.png")):
        scores = [hit.score for hit in own.search(query, k=None, include_query=True)]
        assert np.isfinite(scores).all()
    best = own.search(scenes.query, mask=scenes.mask)[0]
    assert (best.path, best.page) == (str(tmp_path / "new/pages.tif"), 1)
