import numpy as np
import pytest
from skimage.measure import label

from codemaps.core.components import connect_clusters
from codemaps.core.lattice import Lattice
from codemaps.core.nested import merged_slic
from codemaps.core.slic import _assign, _update, slic
from codemaps.errors import InputError


def picture(kind, shape):
    if kind == "flat":
        return np.full((*shape, 3), 90, np.uint8)
    if kind == "stripes":
        return np.broadcast_to((np.arange(shape[1]) // 3 % 2 * 255).astype(np.uint8)[:, None], (*shape, 3))
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def is_connected(labels):
    return label(labels.astype(int) + 1, connectivity=1).max() == len(np.unique(labels)) == labels.max() + 1


@pytest.mark.parametrize("cut", [slic, merged_slic])
@pytest.mark.parametrize("kind", ["flat", "noise", "stripes"])
@pytest.mark.parametrize("shape", [(240, 320), (20, 1500), (900, 2), (30, 30), (3, 5), (1, 1)])
def test_any_image_gets_about_the_lexes_asked_for_each_connected(cut, kind, shape):
    lattice = cut(picture(kind, shape), 200)
    assert lattice.labels.shape == shape
    assert is_connected(lattice.labels)
    assert lattice.lexes == pytest.approx(min(200, shape[0] * shape[1]), rel=0.25)


@pytest.mark.parametrize("cut", [slic, merged_slic])
def test_lexes_follow_an_outline(cut):
    y, x = np.mgrid[:200, :260]
    disc = np.hypot(y - 93, x - 141) < 47
    image = np.where(disc[..., None], (200, 60, 40), (70, 120, 60)) + np.random.default_rng(0).normal(
        0, 8, (200, 260, 3)
    )
    lattice = cut(image.clip(0, 255).astype(np.uint8), 100)
    found = (lattice.coverage(disc) > 0.5)[lattice.labels]
    assert (found & disc).sum() / (found | disc).sum() > 0.97


def test_merging_keeps_a_small_object_and_even_lexes_where_flat():
    image = picture("flat", (200, 260))
    image[50:62, 70:82] = 255, 0, 0
    lattice = merged_slic(image, 50)
    assert lattice.coverage(image[..., 0] == 255).max() > 0.7
    assert lattice.areas.max() < 3 / 50
    assert np.array_equal(lattice.groups[lattice.fine.labels], lattice.labels)


def test_one_step_of_k_means_equals_the_naive_one():
    random = np.random.default_rng(1)
    planes, labels = random.normal(50, 10, (3, 8, 8)).astype(np.float32), random.integers(0, 4, (8, 8), np.int32)
    centres = np.zeros((4, 6), np.float32)
    _update(planes, labels, centres)
    points = np.concatenate([planes, np.mgrid[:8, :8]])
    np.testing.assert_allclose(centres[:, :5], [points[:, labels == k].mean(axis=1) for k in range(4)], rtol=1e-5)
    _assign(planes, centres, 9.0, 9.0, labels)
    gaps = (points - centres[:, :5, None, None]) ** 2
    distances = gaps[:, :3].sum(axis=1) * centres[:, 5, None, None] + gaps[:, 3:].sum(axis=1) / 81
    assert np.array_equal(labels, distances.argmin(axis=0))


@pytest.mark.parametrize("seed", range(20))
def test_any_clusters_become_connected_lexes_within_the_limit(seed):
    random = np.random.default_rng(seed)
    clusters = random.integers(0, 4, random.integers(1, 9, 2), np.int32).repeat(3, axis=0).repeat(4, axis=1)
    labels = connect_clusters(clusters, np.zeros((3, *clusters.shape), np.float32), 4, 6)
    assert is_connected(labels)
    assert len(np.unique(clusters)) <= Lattice(labels).lexes <= 6
    pieces = label(clusters + 1, connectivity=1)
    assert all(len(np.unique(labels[pieces == piece])) == 1 for piece in np.unique(pieces))


@pytest.mark.parametrize(("image", "lexes"), [(np.zeros((9, 9), np.uint8), 4), (np.zeros((9, 9, 3), np.uint8), 0)])
def test_bad_arguments_are_refused(image, lexes):
    with pytest.raises(InputError):
        slic(image, lexes)
