import numpy as np
from PIL import Image

import codemaps


def test_a_store_built_in_float_answers_int8_queries(real_weights, scenes, client, tmp_path):
    photos = sorted(scenes.photos.iterdir())[:7]
    exact = codemaps.create(tmp_path / "store.zarr", "dinov2", preset="fast", precision="float32")
    exact.add(photos, client=client)
    quick = codemaps.open(tmp_path / "store.zarr", precision="int8")
    pixels = np.asarray(Image.open(scenes.query))
    expected, found = (index.search(pixels, mask=scenes.mask, k=7) for index in (exact, quick))
    assert found[0].path == expected[0].path == str(scenes.query.resolve())
    scores = {hit.path: hit.score for hit in expected}
    assert 0 < max(abs(hit.score - scores[hit.path]) for hit in found) < 0.05
    assert (found[0].mask & expected[0].mask).sum() > 0.85 * (found[0].mask | expected[0].mask).sum()
