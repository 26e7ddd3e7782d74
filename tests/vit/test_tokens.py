from dataclasses import dataclass

import numpy as np
import pytest

from codemaps import Dinov2Encoder, create
from codemaps.core.lattice import Lattice, resize_nearest
from codemaps.encoders.tiles import tiles
from codemaps.encoders.tokens import TokenEncoder, Tokens, add_tokens


@dataclass(kw_only=True, eq=False)
class MeanColour(TokenEncoder):
    name = "mean-colour"
    patch = 4

    def tokens(self, images):
        count, height, width, _ = images.shape
        patches = images.reshape(count, height // 4, 4, width // 4, 4, 3).mean(axis=(2, 4), dtype=np.float32)
        return Tokens(patches, patches.mean(axis=(1, 2)))


@pytest.mark.parametrize("seed", range(8))
def test_pooling_equals_summing_each_pixels_token(seed):
    rng = np.random.default_rng(seed)
    shape, grid = rng.integers(1, 90, 2), rng.integers(1, 9, 2)
    lattice = Lattice.from_label_map(rng.integers(0, 12, shape))
    sums, expected = np.zeros((2, lattice.lexes, 3), np.float32)
    for tile in tiles(tuple(shape), 40, 5):
        patches = rng.normal(size=(*grid, 3)).astype(np.float32)
        add_tokens(sums, patches, lattice, tile)
        labels = lattice.labels[tile.view]
        cells = resize_nearest(np.arange(grid.prod()).reshape(grid), labels.shape[::-1])
        np.add.at(expected, labels[tile.core], patches.reshape(-1, 3)[cells[tile.core]])
    np.testing.assert_allclose(sums, expected, atol=2e-3)


def test_a_tiled_image_gives_each_lex_its_own_content_at_the_length_of_its_area():
    colours = np.random.default_rng(0).integers(30, 255, (6 * 8, 3), np.uint8)
    lattice = Lattice.grid(300, 400, 6, 8)
    (encoded,) = MeanColour(side=128, batch_size=5).encode([colours[lattice.labels]], [lattice])
    expected = colours / np.linalg.norm(colours, axis=1, keepdims=True)
    np.testing.assert_allclose(encoded.lexes / lattice.areas[:, None], expected, atol=0.05)


def test_the_projection_keeps_dot_products_and_never_changes():
    rotation = MeanColour().project(np.eye(3, dtype=np.float32))
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)
    np.testing.assert_allclose(rotation[:, 0], np.array([-1, 1, 1]) / 3**0.5, atol=1e-5)


@pytest.mark.parametrize("preset", Dinov2Encoder.PRESETS)
@pytest.mark.parametrize("min_object", [None, 300])
def test_every_preset_opens_again_as_asked_and_only_untiled_ones_have_a_basis(
    tmp_path, monkeypatch, preset, min_object
):
    monkeypatch.setattr(Dinov2Encoder, "prepare", lambda _: None)
    for _ in range(2):
        encoder = create(tmp_path, "dinov2", preset=preset, min_object=min_object, exist_ok=True).encoder
    assert (encoder.bits, encoder.stored_rank > 0) == ((2, False) if min_object else (4, True))
