import cv2
import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from codemaps.encoders.codebook import Codebook
from codemaps.encoders.descriptors import KINDS, extract_patches
from codemaps.encoders.feature_maps import feature_map


def naive_cells(values, top, left, span):
    """Triangular windows around the corners of the 4x4 blocks, for (height, width, depth) values."""
    down, across = (
        np.maximum(1 - np.abs(np.arange(length) + 0.5 - 4 * (first + np.arange(span)[:, None])) / 4, 0) / 4
        for first, length in zip((top, left), values.shape, strict=False)
    )
    return np.einsum("iy,jx,yxd->ijd", down, across, values)


@pytest.mark.parametrize("name", ["sift", "rgb-sift", "opponent-sift"])
def test_sift_equals_naive_orientation_histograms(pictures, name):
    image, kind = pictures[0], KINDS[name]
    dy, dx = np.gradient(image @ kind.colours.T.astype(float), axis=(0, 1))
    offsets = np.abs(np.angle(np.exp(1j * (np.arctan2(dy, dx)[..., None] - np.arange(8) * np.pi / 4))))
    # By the law of sines, these are a gradient's components along its two nearest directions.
    bins = np.hypot(dy, dx)[..., None] * np.sin(np.maximum(np.pi / 4 - offsets, 0)) / np.sin(np.pi / 4)
    found = extract_patches(image, kind, 1).descriptors().reshape(32, 32, -1)
    for row, column in [(3, 3), (10, 17), (27, 5)]:
        histogram = naive_cells(bins.reshape(128, 128, -1), row - 1, column - 1, 4).ravel()
        np.testing.assert_allclose(
            found[row, column], np.sqrt(histogram / (histogram.sum() + kind.dims / 8)), atol=2e-4
        )


def test_colour_equals_naive_means_and_deviations(pictures):
    planes = pictures[0] @ KINDS["colour"].colours.T.astype(float)
    means, squares = (naive_cells(values, 9, 14, 2) for values in (planes, planes**2))
    found = extract_patches(pictures[0], KINDS["colour"], 1).descriptors().reshape(32, 32, -1)[9, 14]
    np.testing.assert_allclose(found, np.stack([means, np.sqrt(squares - means**2)], axis=-1).ravel(), atol=2e-4)


def test_border_patches_of_a_flat_image_equal_the_others():
    found = extract_patches(np.full((37, 50, 3), (200, 30, 90), np.uint8), KINDS["colour"], 3).descriptors()
    np.testing.assert_allclose(found, np.broadcast_to(found[20], found.shape), atol=2e-3)


@pytest.mark.parametrize("name", KINDS)
def test_mirroring_the_image_permutes_the_descriptors(pictures, name):
    kind = KINDS[name]
    plain, mirrored = (extract_patches(image, kind, 1).descriptors() for image in (pictures[0], pictures[0][:, ::-1]))
    np.testing.assert_allclose(
        plain[:, kind.mirror()].reshape(32, 32, -1)[:, ::-1].reshape(plain.shape), mirrored, atol=2e-3
    )


@pytest.mark.parametrize("name", KINDS)
def test_each_scale_is_described_as_if_it_were_alone(pictures, name):
    halved = cv2.resize(pictures[0], (64, 64))
    all_three, alone = (extract_patches(image, KINDS[name], n) for image, n in ((pictures[0], 3), (halved, 1)))
    np.testing.assert_allclose(all_three.descriptors()[-len(alone) :], alone.descriptors(), atol=1e-5)


def test_a_codebook_refuses_descriptors_of_another_length():
    book = Codebook.fit(np.eye(9, dtype=np.float32), 3, 2, spherical=True, mirror=None, seed=0)
    with pytest.raises(ValueError, match="do not fit"):
        book.assign(np.zeros((5, 8), np.float32), 0)


@pytest.mark.parametrize("words", [37, 70])
@pytest.mark.parametrize("spherical", [False, True])
@pytest.mark.parametrize("cutoff", [0, 0.02, 1])
def test_posteriors_equal_the_naive_softmax(pictures, words, spherical, cutoff):
    descriptors = extract_patches(pictures[1], KINDS["sift"], 1).descriptors()
    book = Codebook.fit(descriptors, 10, words, spherical=spherical, mirror=None, seed=0)
    assigned = book.assign(descriptors, cutoff)
    points = (descriptors - book.centre) @ book.basis
    logits = np.log(book.weights) + norm.logpdf(points[:, None], book.means, np.sqrt(book.variances)).sum(axis=2)
    naive, found = softmax(logits, axis=1), np.zeros(logits.shape)
    naive *= naive >= cutoff * naive.max(axis=1, keepdims=True)
    found[assigned.patches, assigned.words] = assigned.gammas
    np.testing.assert_allclose(found, naive / naive.sum(axis=1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "exact", "error"),
    [
        ("hellinger", lambda x, y: np.sqrt(x * y), 1e-5),
        ("chi2", lambda x, y: 2 * x * y / (x + y + 1e-30), 0.02),
        ("intersection", np.minimum, 0.08),
    ],
)
def test_feature_maps_reproduce_their_kernels(name, exact, error):
    histograms = np.random.default_rng(0).poisson(2, (20, 200)).astype(np.float32)
    mapped = feature_map(histograms.copy(), name)
    np.testing.assert_allclose(mapped @ mapped.T, exact(histograms[:, None], histograms).sum(axis=2), rtol=error)
