import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemaps import BowEncoder, Codemap, FisherEncoder, InputError, Lattice
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import BITS, code_dots, code_sums, dequantise, quantise
from codemaps.storage.records import make_record, parse_codemaps, parse_vectors
from tests.support import ColourEncoder

seeds = st.integers(0, 999)


def random_codemap(seed, rows=3, dims=10):
    encodings = np.random.default_rng(seed).normal(size=(rows * 4, dims)).astype(np.float32)
    return Codemap(Lattice.grid(12, 16, rows, 4), encodings, (32, 24))


@given(seeds)
def test_region_scores_equal_pooling_then_normalising(seed):
    codemap, rng = random_codemap(seed), np.random.default_rng(seed)
    regions, weights = rng.random((5, 12)) < 0.5, rng.normal(size=(3, 10))
    regions[:, 0] = True
    pooled = np.array([codemap.encodings[region].sum(axis=0) for region in regions])
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    np.testing.assert_allclose(codemap.pool(regions), pooled, atol=1e-5)
    np.testing.assert_allclose(
        codemap.score(weights, regions, bias=[1, 2, 3]), pooled @ weights.T + [1, 2, 3], atol=1e-4
    )
    np.testing.assert_allclose(codemap.score(weights[0], regions), pooled @ weights[0], atol=1e-4)


def test_masks_become_the_lexes_that_they_mostly_cover():
    codemap = random_codemap(0)
    speck, empty = np.zeros((2, 24, 32), bool)
    speck[0, 9] = True
    regions = codemap.regions([np.isin(codemap.labels, [2, 7]), speck, empty])
    assert [np.flatnonzero(region).tolist() for region in regions] == [[2, 7], [1], []]
    assert codemap.score(np.ones(10), regions, bias=0.5)[2] == 0.5


def test_wrong_shapes_are_named():
    codemap = random_codemap(0)
    with pytest.raises(InputError, match=r"\(5, 5\).*\(24, 32\)"):
        codemap.regions([np.ones((5, 5))])
    with pytest.raises(InputError, match="classes, 10"):
        codemap.score(np.ones(7), np.ones((1, 12)))
    with pytest.raises(InputError, match=r"regions\(\)"):
        codemap.pool(np.ones((1, 24, 32)))


@given(seeds, st.sampled_from([1, 2, 4, 8]), st.integers(1, 70))
def test_dequantise_follows_the_documented_layout_and_keeps_lengths(seed, bits, dims):
    vectors = np.random.default_rng(seed).normal(size=(4, dims)).astype(np.float32)
    vectors[0] = 0
    codes, scales = quantise(vectors, bits)
    width, top = codes.shape[1], 2**bits - 1
    levels = np.array([[row[d % width] >> (d // width * bits) & top for d in range(dims)] for row in codes.tolist()])
    decoded = dequantise(codes, scales, bits, dims)
    np.testing.assert_allclose(decoded, (levels - top / 2) * scales[:, None], rtol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(decoded, axis=1), np.linalg.norm(vectors, axis=1), rtol=1e-4)


@given(seeds, st.sampled_from([1, 2, 4, 8]), st.integers(1, 150))
def test_products_straight_from_codes_equal_those_of_the_decoded_rows(seed, bits, dims):
    random = np.random.default_rng(seed)
    codes, scales = quantise(random.normal(size=(6, dims)), bits)
    rows, vectors = dequantise(codes, scales, bits, dims), random.standard_normal((2, dims), np.float32)
    dots = code_dots(codes, scales, bits, np.array([0, 2, 6]), vectors)
    np.testing.assert_allclose(dots, [*rows[:2] @ vectors[0], *rows[2:] @ vectors[1]], atol=1e-3)
    sums = code_sums(codes, scales.reshape(2, 3), bits, dims)
    np.testing.assert_allclose(sums, rows.reshape(2, 3, dims).sum(axis=1), atol=1e-4)


@pytest.mark.parametrize(("bits", "cosine"), [(1, 0.78), (2, 0.93), (4, 0.99), (8, 0.9995), (32, 0.99999)])
def test_codes_keep_the_direction(bits, cosine):
    vectors = np.random.default_rng(0).normal(size=(50, 256)).astype(np.float32)
    decoded = dequantise(*quantise(vectors, bits), bits, 256)
    assert ((decoded * vectors).sum(axis=1) / (vectors**2).sum(axis=1)).mean() > cosine


@given(seeds, st.sampled_from(BITS), st.booleans(), st.sampled_from([0, 3]))
def test_records_come_back_as_they_were_packed(seed, bits, keep_gram, rank):
    codemaps = [random_codemap(seed + rows, rows, dims=13) for rows in (1, 3, 2)]
    packs = [
        PackedCodemaps.pack(c.encodings, bits, c.lattice.areas, c.lattice.edges, c.gram if keep_gram else None, rank)
        for c in codemaps
    ]
    records = [make_record(p, c.lattice, c.encodings[0], 8, c.encodings) for p, c in zip(packs, codemaps, strict=True)]
    batch, vectors = parse_codemaps([r.codemap for r in records]), parse_vectors([r.vector for r in records])
    for image, (codemap, pack) in enumerate(zip(codemaps, packs, strict=True)):
        assert np.array_equal(batch.encodings(image), pack.encodings(0))
        assert np.array_equal(batch.edges_of(image), codemap.lattice.edges)
        np.testing.assert_allclose(vectors[image], codemap.pool(np.eye(len(pack.codes))[0])[0], atol=0.01)
        if keep_gram:
            np.testing.assert_allclose(batch.stored_gram(image), codemap.gram, atol=codemap.gram.max() / 250)
        else:
            assert batch.stored_gram(image) is None


@pytest.mark.parametrize(
    "encoder",
    [ColourEncoder(bits=2), FisherEncoder(dims=None), BowEncoder(dims=None)],
    ids=lambda encoder: encoder.name,
)
def test_sparse_encodings_keep_their_cosines_through_compression(encoder):
    rng, dims = np.random.default_rng(0), max(columns.stop or 512 for columns in encoder.channels.values())
    sparse = (rng.random((20, dims)) * (rng.random((20, dims)) < 0.1)).astype(np.float32)
    sparse /= np.linalg.norm(sparse, axis=1, keepdims=True)
    decoded = dequantise(*quantise(encoder.project(sparse), encoder.bits), encoder.bits, dims)
    assert np.abs(decoded @ decoded.T - sparse @ sparse.T).mean() < 0.04
