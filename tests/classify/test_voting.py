import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemaps.classify import voting
from codemaps.core.quantiser import BITS, dequantise, quantise


def naive_cosines(encodings):
    units = encodings / np.linalg.norm(encodings, axis=1, keepdims=True).clip(1e-30)
    return units @ units.T


@pytest.mark.parametrize("bits", BITS)
@given(lexes=st.integers(1, 40), dims=st.integers(1, 400))
def test_cosines_are_those_of_the_decoded_codes(bits, lexes, dims):
    vectors = np.random.default_rng(dims).normal(0.3, size=(lexes, dims)).astype(np.float32)
    vectors[3::7] = 0
    codes, scales = quantise(vectors, bits)
    expected = naive_cosines(dequantise(codes, scales, bits, dims))
    np.testing.assert_allclose(voting.cosines(codes, scales, bits, dims), expected, atol=1e-5)


@pytest.mark.parametrize("band", [20, 1024])
def test_a_vote_is_a_weighted_mean_within_each_band_of_an_image(own, monkeypatch, band):
    monkeypatch.setattr(voting, "_VOTERS", band)
    packed = own.collection.snapshot.read([0, 5])
    chances = np.random.default_rng(0).dirichlet(np.ones(4), 96).astype(np.float32)
    encodings = np.vstack([packed.encodings(0), packed.encodings(1)])
    groups = np.r_[np.arange(48) // band, 100 + np.arange(48) // band]
    says = np.exp(10 * naive_cosines(encodings)) * packed.areas * (groups == groups[:, None])
    np.testing.assert_allclose(voting.vote(packed, chances), says @ chances / says.sum(1, keepdims=True), atol=1e-5)
