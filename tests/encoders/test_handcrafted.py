import json
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

import codemaps
from codemaps.core.lattice import Lattice
from codemaps.encoders import statistics
from codemaps.encoders.codebook import Codebook
from codemaps.encoders.descriptors import KINDS, extract_patches
from codemaps.encoders.handcrafted import BowEncoder, FisherEncoder
from codemaps.encoders.pipeline import _fold
from codemaps.encoders.reduction import Reduction
from codemaps.encoders.registry import encoder_class, make_encoder
from codemaps.errors import InputError

PLAIN = {"descriptors": ["sift"], "kernel": "linear", "dims": None, "equalise": False, "mirror": False, "exact": True}
SMALL = {"scales": 2, "sift_dims": 8, "lexes": 30}


def reduced_patches(image, encoder, codemap):
    """Each patch's reduced descriptor, in doubles, and its lex."""
    book, patches = Codebook.from_arrays(encoder.vocabulary, "sift"), extract_patches(image, KINDS["sift"], 2)
    return book, (patches.descriptors().astype(float) - book.centre) @ book.basis, patches.at_centres(codemap.labels)


@cache
def plain_fisher():
    image = data.astronaut()[::4, ::4]
    encoder = FisherEncoder(gaussians=6, lattice="slic", **PLAIN, **SMALL).fit([image])
    codemap = codemaps.encode(image, encoder)
    return codemap, *reduced_patches(image, encoder, codemap)


def skimage_fisher(points, book):
    """In our layout. scikit-image also has weight gradients, divides by the patches, and negates the deviations'."""
    mixture = GaussianMixture(len(book.weights), covariance_type="diag")
    mixture.weights_, mixture.means_, mixture.covariances_ = (
        a.astype(float) for a in (book.weights, book.means, book.variances)
    )
    mixture.precisions_cholesky_ = mixture.covariances_**-0.5
    means, deviations = fisher_vector(points, mixture)[len(book.weights) :].reshape(2, *book.means.shape)
    return np.hstack([means, -deviations]).ravel() * len(points)


def naive_fisher(points, book):
    z = (points[:, None] - book.means) / np.sqrt(book.variances)
    densities = book.weights * np.exp(-(z**2).sum(axis=2) / 2) / np.sqrt(book.variances.astype(float).prod(axis=1))
    gains = (densities / densities.sum(axis=1, keepdims=True) / np.sqrt(book.weights))[..., None]
    return (gains * np.concatenate([z, (z**2 - 1) / np.sqrt(2)], axis=2)).sum(axis=0).ravel()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(chosen=st.sets(st.integers(0, 24), min_size=1), seed=st.integers(0, 1000))
def test_region_scores_equal_those_of_naive_normalised_fisher_vectors(chosen, seed):
    codemap, book, points, owners = plain_fisher()
    region = np.isin(np.arange(codemap.lattice.lexes), list(chosen))
    vector = naive_fisher(points[region[owners]], book)
    weights = np.random.default_rng(seed).normal(size=(3, len(vector)))
    np.testing.assert_allclose(codemap.score(weights, region)[0], weights @ vector / np.linalg.norm(vector), atol=1e-4)


def test_fisher_vectors_agree_with_scikit_image():
    codemap, book, points, owners = plain_fisher()
    theirs = [skimage_fisher(points[owners == lex], book) for lex in range(codemap.lattice.lexes)]
    np.testing.assert_allclose(codemap.encodings, theirs, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [("vlad", {}), ("bow", {}), ("bow", {"assignment": "soft"}), ("bow", {"assignment": "soft", "pooling": "max"})],
)
def test_vlad_and_bags_of_words_equal_their_definitions(pictures, name, options):
    encoder = make_encoder(name, words=9, lattice="slic", **PLAIN, **SMALL, **options).fit(pictures)
    codemap = codemaps.encode(pictures[0], encoder)
    book, points, owners = reduced_patches(pictures[0], encoder, codemap)
    residuals = (points[:, None] - book.means) / np.sqrt(book.variances)
    codes = np.exp(-(residuals**2).sum(axis=2) / 2)
    codes = codes / codes.sum(axis=1, keepdims=True) if options else codes == codes.max(axis=1, keepdims=True)
    if name == "vlad":
        codes = (codes[..., None] * residuals * 3).reshape(len(points), -1)
    pool = np.max if "pooling" in options else np.sum
    np.testing.assert_allclose(
        codemap.encodings, [pool(codes[owners == lex], axis=0) for lex in np.unique(owners)], atol=2e-3
    )


def test_block_sparse_pca_equals_the_dense_product():
    random = np.random.default_rng(0)
    lexes = (random.normal(size=(50, 7, 16)) * (random.random((50, 7, 1)) < 0.4)).astype(np.float32)
    reduction, flat = Reduction.fit(lexes.copy(), 20, 0), lexes.reshape(50, -1)
    dense = flat @ reduction.matrix.reshape(-1, 20) - np.linalg.norm(flat, axis=1, keepdims=True) * reduction.shift
    present = lexes.any(axis=2)
    codes = statistics.LexCodes(
        present * present.cumsum().reshape(50, 7), np.vstack([0 * lexes[0, :1], lexes[present]])
    )
    np.testing.assert_array_equal(codes.dense(), lexes)
    np.testing.assert_allclose(codes.pooled("sum"), lexes.sum(axis=0), atol=1e-5)
    np.testing.assert_allclose(reduction.apply(codes), dense, atol=1e-4)


@pytest.fixture(scope="module")
def fisher(pictures):
    return FisherEncoder(gaussians=12, dims=96, **SMALL).fit(pictures)


def test_lexes_are_as_long_as_their_areas_and_channels_share_by_weight(fisher, pictures):
    codemap = codemaps.encode(pictures[1], fisher)
    sift, colour = (np.linalg.norm(codemap.encodings[:, columns], axis=1) for columns in fisher.channels.values())
    np.testing.assert_allclose(np.hypot(sift, colour), codemap.lattice.areas, rtol=1e-4)
    np.testing.assert_allclose(colour / sift, fisher.colour_weight, rtol=1e-4)


def test_a_mirror_image_gets_the_same_encodings(fisher, pictures):
    lattice = fisher.make_lattice(pictures[0])
    plain, mirrored = fisher.encode([pictures[0], pictures[0][:, ::-1]], [lattice, Lattice(lattice.labels[:, ::-1])])
    assert np.median(np.vecdot(plain.lexes, mirrored.lexes) / lattice.areas**2) > 0.95
    assert plain.vector @ mirrored.vector > 0.98


def test_encoding_in_runs_of_lexes_changes_nothing(fisher, pictures, monkeypatch):
    whole = codemaps.encode(pictures[2], fisher)
    monkeypatch.setattr(statistics, "_LEXES_AT_ONCE", 7)
    monkeypatch.setattr(statistics, "_PATCHES_AT_ONCE", 45)
    in_runs = codemaps.encode(pictures[2], fisher)
    np.testing.assert_allclose(in_runs.encodings, whole.encodings, atol=1e-5)
    np.testing.assert_allclose(in_runs.vector, whole.vector, atol=1e-4)


def test_a_lex_too_thin_for_a_patch_centre_is_still_described(fisher, pictures):
    labels = np.zeros((128, 128), np.uint16)
    labels[0] = 1
    (encoded,) = fisher.encode(pictures[:1], [Lattice(labels)])
    assert np.linalg.norm(encoded.lexes[1]) == pytest.approx(1 / 128, rel=1e-4)


def test_settings_and_vocabulary_restore_the_encoder_and_the_seed_repeats_it(fisher, pictures):
    stored = json.loads(json.dumps(fisher.settings()))
    expected = codemaps.encode(pictures[0], fisher).encodings
    for encoder in (
        encoder_class("fisher")(**stored, vocabulary=fisher.vocabulary),
        FisherEncoder(**stored).fit(pictures),
    ):
        np.testing.assert_allclose(codemaps.encode(pictures[0], encoder).encodings, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["fisher", "vlad", "bow"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (40, 40)])
def test_a_vocabulary_from_one_tiny_flat_image_encodes_anything(pictures, name, shape):
    flat = np.zeros((*shape, 3), np.uint8)
    encoder = make_encoder(name, dims=32, **SMALL, **{"gaussians" if name == "fisher" else "words": 16}).fit([flat])
    for image in (flat, pictures[0]):
        codemap = codemaps.encode(image, encoder)
        np.testing.assert_allclose(np.linalg.norm(codemap.encodings, axis=1), codemap.lattice.areas, rtol=1e-3)
        assert np.linalg.norm(codemap.vector) == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("kernel", ["chi2", "intersection"])
def test_all_channels_with_a_histogram_kernel(pictures, kernel):
    encoder = BowEncoder(descriptors=list(KINDS), words=10, kernel=kernel, dims=None, **SMALL).fit(pictures)
    assert list(encoder.channels.values()) == [slice(start, start + 70) for start in range(0, 280, 70)]
    assert codemaps.encode(pictures[0], encoder).encodings.shape == (30, 280)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("fisher", {"pooling": "max"}, "condition 2"),
        ("bow", {"pooling": "max"}, "condition 1"),
        ("vlad", {"kernel": "chi2"}, "signed"),
        ("fisher", {"descriptors": ["sift", "sift"]}, "each once"),
        ("fisher", {"descriptors": ["surf"]}, "opponent-sift"),
        ("fisher", {"gaussians": 2.5}, "whole number"),
        ("fisher", {"lexes": 0}, "lexes is 0"),
        ("fisher", {"gaussians": 1024, "sift_dims": 128, "dims": 4096}, "memory"),
        ("fisher", {"gausians": 8}, "no setting"),
        ("fisher", {"preset": "best"}, "no preset"),
        ("sift", {}, "no encoder"),
        ("hf", {}, "hf:<model>"),
    ],
)
def test_bad_settings_are_refused_with_the_reason(name, options, reason):
    with pytest.raises(InputError, match=reason):
        make_encoder(name, **options)


def test_encoding_needs_a_vocabulary_and_fitting_needs_images(pictures):
    with pytest.raises(InputError, match="no vocabulary"):
        FisherEncoder().encode(pictures[:1], [Lattice.grid(128, 128, 2, 2)])
    with pytest.raises(InputError, match="no images"):
        FisherEncoder().fit([])


def test_a_swapped_vocabulary_is_used_and_one_of_other_settings_refused(fisher, pictures):
    other, swapped = replace(fisher, seed=1).fit(pictures[0]), copy(fisher)
    lattices = [fisher.make_lattice(pictures[0])]
    swapped.encode(pictures[:1], lattices)
    swapped.vocabulary = other.vocabulary
    assert np.array_equal(*(encoder.encode(pictures[:1], lattices)[0].lexes for encoder in (swapped, other)))
    with pytest.raises(InputError, match="other settings"):
        replace(fisher, gaussians=13)


def test_fitting_on_a_folder_equals_fitting_on_its_images(fisher, pictures, tmp_path):
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"{number}.PNG")
    for stray in ("notes.txt", "._0.PNG"):
        (tmp_path / stray).write_text("no image")
    np.testing.assert_allclose(
        replace(fisher).fit(tmp_path).vocabulary["sift_means"], fisher.vocabulary["sift_means"], atol=1e-4
    )


def test_a_grey_array_does_not_reach_the_kernels(fisher, pictures):
    with pytest.raises(InputError, match="uint8 RGB"):
        fisher.encode([pictures[0][..., 0]], [Lattice.grid(128, 128, 2, 2)])


def test_folding_a_long_image_vector_keeps_dot_products():
    vectors = np.random.default_rng(0).poisson(1, (6, 50_000)).astype(np.float32)
    folded = np.array([_fold(vector, 8192) for vector in vectors])
    np.testing.assert_allclose(folded @ folded.T, vectors @ vectors.T, rtol=0.1)


def test_channels_named_as_on_the_command_line_make_a_store(tmp_path):
    index = codemaps.create(tmp_path / "photos.zarr", "fisher", descriptors="opponent-sift,colour")
    assert list(index.encoder.channels) == ["opponent-sift", "colour"]
