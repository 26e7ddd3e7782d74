import numpy as np
import pytest
from scipy.integrate import trapezoid
from scipy.special import softmax
from scipy.stats import norm
from skimage import data
from skimage.measure import label
from sklearn.linear_model import LogisticRegression

from codemaps.classify.patches.adaptation import Mixture, adapt, product_kernel, stack
from codemaps.classify.patches.features import CHANNELS, PatchCodes, grid_patches
from codemaps.classify.patches.logistic import fit_logistic
from codemaps.classify.patches.maps import SIGMA, pixel_maps, region_means
from codemaps.classify.patches.meanshift import climb, mean_shift
from codemaps.encoders.codebook import Codebook


@pytest.fixture(scope="module")
def descriptors():
    return grid_patches(data.astronaut()[::2, ::2], "texture").descriptors()


@pytest.fixture(scope="module")
def book(descriptors):
    return Codebook.fit(descriptors, 5, 7, spherical=False, mirror=None, seed=0)


def naive_posteriors(descriptors, book):
    points = (descriptors.astype(float) - book.centre) @ book.basis
    logits = np.log(book.weights) + norm.logpdf(points[:, None], book.means, np.sqrt(book.variances)).sum(axis=2)
    return points, softmax(logits, axis=1)


def dense_fisher(descriptors, book):
    points, gammas = naive_posteriors(descriptors, book)
    z = (points[:, None] - book.means) / np.sqrt(book.variances)
    raw = (gammas / np.sqrt(book.weights))[..., None] * np.concatenate([z, (z**2 - 1) / np.sqrt(2)], axis=2)
    roots = (np.sign(raw) * np.sqrt(np.abs(raw))).reshape(len(raw), -1)
    return roots / np.linalg.norm(roots, axis=1, keepdims=True)


def test_map_adaptation_equals_its_formulas(descriptors, book):
    some, tau = descriptors[:300], 10
    points, gammas = naive_posteriors(some, book)
    counts = gammas.sum(axis=0)[:, None]
    means = (gammas.T @ points + tau * book.means) / (counts + tau)
    variances = (gammas.T @ points**2 + tau * (book.variances + book.means**2)) / (counts + tau) - means**2
    found = adapt(book.assign(some, 0), book, tau)
    np.testing.assert_allclose(found.weights, (counts[:, 0] + tau) / (300 + 7 * tau), atol=1e-5)
    np.testing.assert_allclose(found.means * np.sqrt(book.variances) + book.means, means, atol=1e-4)
    np.testing.assert_allclose(found.deviations**2 * book.variances, variances, rtol=1e-3)


@pytest.mark.parametrize("rho", [0.5, 1.0])
def test_the_kernel_equals_numerical_integration_of_the_whole_mixtures(rho):
    random, axis = np.random.default_rng(0), np.linspace(-25, 25, 600)
    places = np.array([[-14, -14], [0, 12], [14, -10]])
    parts = [
        (random.dirichlet([3] * 3), places + random.normal(0, 0.6, (3, 2)), random.uniform(0.6, 1.4, (3, 2)))
        for _ in range(3)
    ]
    densities = [
        sum(w * np.outer(*norm.pdf(axis, mean[:, None], sd[:, None])) for w, mean, sd in zip(*part, strict=True))
        for part in parts
    ]
    integrals = np.array([[trapezoid(trapezoid((p * q) ** rho, axis), axis) for q in densities] for p in densities])
    mixtures = stack(Mixture(*map(np.float32, part)) for part in parts)
    np.testing.assert_allclose(product_kernel(mixtures, mixtures, rho), integrals, rtol=1e-3)
    cosines = integrals / np.sqrt(np.outer(integrals.diagonal(), integrals.diagonal()))
    np.testing.assert_allclose(product_kernel(mixtures, mixtures, rho, normalise=True), cosines, rtol=1e-3)


def test_sparse_products_equal_those_of_dense_fisher_vectors(descriptors, book):
    random, dense = np.random.default_rng(0), dense_fisher(descriptors[:200], book)
    weights, residuals = random.standard_normal((7, 10, 3), np.float32), random.standard_normal((200, 3), np.float32)
    codes = PatchCodes.of(book.assign(descriptors[:200], 0), book, 2)
    np.testing.assert_allclose(codes.times(weights), dense @ weights.reshape(70, 3), atol=2e-3)
    np.testing.assert_allclose(codes.transposed_times(residuals).reshape(70, 3), dense.T @ residuals, atol=2e-3)


def test_logistic_regression_is_sparse_and_nearly_as_good_as_liblinear(descriptors, book):
    dense, penalty = dense_fisher(descriptors, book), 3e-3
    truths = dense[:, 3] - dense[:, 41] + np.random.default_rng(0).normal(0, 0.05, len(dense)) > 0.03
    batches = [PatchCodes.of(book.assign(descriptors[start::4], 0), book, 2) for start in range(4)]
    importance = np.full((len(dense), 1), 1 / len(dense), np.float32)
    weights, biases = fit_logistic(batches, lambda start: (truths[start::4, None], importance[start::4]), penalty)
    exact = LogisticRegression(l1_ratio=1, C=1 / penalty / len(dense), solver="liblinear", intercept_scaling=100)
    exact.fit(dense, truths)

    def loss(w, b):
        return np.logaddexp(0, (1 - 2 * truths) * (dense @ w.ravel() + b)).mean() + penalty * np.abs(w).sum()

    assert loss(weights, biases) < 1.05 * loss(exact.coef_, exact.intercept_)
    assert (weights == 0).mean() > 0.5


@pytest.mark.parametrize("shape", [(1, 1), (5, 70), (47, 62)])
def test_pixel_maps_equal_the_weighted_mean_over_patches(shape):
    patches = grid_patches(np.zeros((*shape, 3), np.uint8), "colour")
    posteriors = np.random.default_rng(0).random((len(patches), 3), np.float32)
    places = [(y, x, grid.height, grid.width) for grid in patches.grids for y in grid.ys for x in grid.xs]
    ys, xs = np.indices(shape)
    windows = [
        norm.pdf(ys, y, SIGMA * tall)
        * norm.pdf(xs, x, SIGMA * wide)
        * (abs(ys - y) <= tall / 2)
        * (abs(xs - x) <= wide / 2)
        for y, x, tall, wide in places
    ]
    naive = np.tensordot(posteriors.T, windows, 1) / np.sum(windows, axis=0)
    np.testing.assert_allclose(pixel_maps(posteriors, patches), naive, atol=1e-5)


def test_region_means_equal_naive_ones():
    random = np.random.default_rng(0)
    maps, regions = random.random((3, 9, 12), np.float32), random.integers(0, 5, (9, 4), np.uint16).repeat(3, axis=1)
    np.testing.assert_allclose(
        region_means(maps, regions).T, [maps[:, regions == r].mean(axis=1) for r in range(5)], rtol=1e-5
    )


def test_mean_shift_stops_at_the_mean_of_its_window():
    random = np.random.default_rng(0)
    points = (random.normal(0, 0.3, (2, 90)) + np.repeat([0, 4, 9], 30)).astype(np.float32)
    masses = random.random(90, np.float32)
    for mode in climb(points, masses):
        near = np.linalg.norm(points.T - mode, axis=1) <= 1
        np.testing.assert_allclose(mode, np.average(points.T[near], axis=0, weights=masses[near]), atol=0.02)


def test_mean_shift_segments_are_few_connected_and_of_one_colour():
    image = np.full((120, 160, 3), 40, np.uint8)
    image[30:90, 50:100] = 220, 40, 40
    segments = mean_shift(image)
    assert label(segments.labels + 1, connectivity=1).max() == segments.lexes < 60
    inside = segments.coverage(image[..., 0] > 100)
    assert segments.areas @ np.minimum(inside, 1 - inside) < 0.01


def test_both_channels_describe_the_same_patches():
    texture, colour = (grid_patches(data.astronaut()[:90, :131], name) for name in CHANNELS)
    places = np.arange(90 * 131).reshape(90, 131)
    assert np.array_equal(texture.at_centres(places), colour.at_centres(places))
