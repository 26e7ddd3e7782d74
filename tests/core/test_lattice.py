import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemaps import InputError, Lattice
from codemaps.storage.lattice_codec import decode_lattice, decode_mask, encode_lattice


@st.composite
def lattices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    blocks = rng.integers(0, draw(st.sampled_from([1, 3, 400])), (draw(st.integers(1, 9)), draw(st.integers(1, 30))))
    widths = rng.integers(1, draw(st.sampled_from([2, 9, 400])), blocks.shape[1])
    rows = [np.roll(row, rng.integers(0, 3)) for row in blocks.repeat(2, 0).repeat(widths, 1)]
    return Lattice.from_label_map(np.array(rows))


@given(lattices())
def test_edges_and_areas_match_a_naive_count(lattice):
    labels = lattice.labels
    sides = [(labels[:, 1:], labels[:, :-1]), (labels[1:], labels[:-1])]
    pairs = {
        (min(a, b), max(a, b)) for one, other in sides for a, b in zip(one.flat, other.flat, strict=True) if a != b
    }
    assert list(map(tuple, lattice.edges)) == sorted(pairs)
    np.testing.assert_allclose(lattice.areas, np.bincount(labels.ravel()) / labels.size, rtol=1e-6)


@given(lattices(), st.integers(1, 3))
def test_coverage_is_the_share_of_each_lex_under_the_mask(lattice, scale):
    labels = lattice.labels.repeat(scale, 0).repeat(scale, 1)
    mask = np.random.default_rng(0).random(labels.shape) < 0.4
    naive = [mask[labels == lex].mean() for lex in range(lattice.lexes)]
    np.testing.assert_allclose(lattice.coverage(mask), naive, rtol=1e-6)
    assert (lattice.resized(labels.shape[::-1]) == labels).all()


@given(lattices())
def test_the_codec_is_lossless(lattice):
    assert np.array_equal(decode_lattice(encode_lattice(lattice)).labels, lattice.labels)


@given(lattices(), st.integers(1, 70), st.integers(1, 70))
def test_masks_from_the_bytes_equal_masks_from_the_label_map(lattice, width, height):
    region = np.random.default_rng(width).random(lattice.lexes) < 0.5
    mask = decode_mask(encode_lattice(lattice), region, (width, height))
    assert np.array_equal(mask, region[lattice.resized((width, height))])


def test_the_codec_refuses_bytes_that_do_not_fill_the_shape():
    data = encode_lattice(Lattice.grid(20, 20, 2, 2))
    with pytest.raises(ValueError, match="damaged"):
        decode_lattice(b"\x40" + data[1:])


@pytest.mark.parametrize("shape", [(0, 20), (20, 0)])
def test_the_codec_refuses_a_shape_without_pixels(shape):
    data = struct.pack("<II", *shape) + encode_lattice(Lattice.grid(20, 20, 2, 2))[8:]
    with pytest.raises(ValueError, match="damaged"):
        decode_mask(data, np.ones(4, bool), (20, 20))


def test_a_grid_never_has_empty_cells():
    assert Lattice.grid(2, 9, 5, 3).labels.tolist() == [[0, 0, 0, 1, 1, 1, 2, 2, 2], [3, 3, 3, 4, 4, 4, 5, 5, 5]]


@pytest.mark.parametrize("label_map", [np.zeros((4, 4)), np.zeros((4, 4, 3), int), np.arange(200**2).reshape(200, 200)])
def test_unusable_label_maps_are_refused(label_map):
    with pytest.raises(InputError):
        Lattice.from_label_map(label_map)
