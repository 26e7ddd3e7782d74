import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemaps import Lattice
from codemaps.classify.scoring import score_lexes
from codemaps.core.appearance import Lexes, learn_appearance
from codemaps.core.cues import cues
from codemaps.core.packed import PackedCodemaps
from codemaps.core.selection import object_in_box, object_under
from codemaps.core.units import unit
from codemaps.storage.records import make_record, parse_codemaps

GRID = Lattice.grid(10, 10, 10, 10)
DIMS, RANK = 131, 15
seeds = st.integers(0, 999)


def scene(seed, things=6):
    """Lexes of very unequal lengths, each a noisy mixture of a few things."""
    random = np.random.default_rng(seed)
    looks = random.dirichlet(np.full(things, 0.2), 100) @ unit(random.normal(size=(things, DIMS)))
    return unit(looks + 0.005 * random.normal(size=looks.shape)) * random.lognormal(-5, 2, (100, 1)).astype("f")


def stored(*images, bits=4):
    packs = (PackedCodemaps.pack(image, bits, GRID.areas, GRID.edges, rank=RANK) for image in images)
    return parse_codemaps([make_record(pack, GRID, None, 8, images[0]).codemap for pack in packs])


@given(seeds, st.sampled_from([1, 2, 4, 8]), st.sampled_from([1, 6, 60]))
def test_the_basis_is_orthonormal_however_many_things_an_image_shows(seed, bits, things):
    basis = stored(scene(seed, things), bits=bits).basis(0)
    np.testing.assert_allclose(basis @ basis.T, np.eye(RANK), atol=0.005 / bits)


@given(seeds)
def test_lexes_keep_their_length_and_direction_and_so_does_a_tiny_odd_one(seed):
    encodings = scene(seed)
    encodings[7] = 1e-6 * np.random.default_rng(seed + 1).normal(size=DIMS)
    decoded = stored(encodings).encodings(0)
    np.testing.assert_allclose(np.linalg.norm(decoded, axis=1), np.linalg.norm(encodings, axis=1), rtol=1e-3)
    assert np.vecdot(unit(decoded), unit(encodings)).min() > 0.96


def test_an_image_of_zeros_stays_zeros():
    assert not stored(np.zeros((100, DIMS), np.float32)).encodings(0).any()


@pytest.mark.parametrize(("dims", "bits"), [(4 * RANK - 1, 4), (DIMS, 32)])
def test_short_or_exact_encodings_are_stored_in_full(dims, bits):
    assert stored(scene(0)[:, :dims], bits=bits).columns == dims


@given(seeds)
def test_projecting_lifting_and_scoring_equal_products_with_the_decoded_arrays(seed):
    packed, random = stored(scene(seed), scene(seed + 1)), np.random.default_rng(seed)
    weights, coordinates = random.standard_normal((3, DIMS), "f"), random.standard_normal((2, RANK), "f")
    scored = score_lexes(packed, weights)
    for image in range(2):
        basis, encodings, lexes = packed.basis(image), packed.encodings(image), packed.lexes_of(image)
        np.testing.assert_allclose(packed.bases.project(weights[0])[image], basis @ weights[0], atol=1e-4)
        np.testing.assert_allclose(packed.bases.lift(coordinates)[image], coordinates[image] @ basis, atol=1e-4)
        np.testing.assert_allclose(scored.lex_scores[lexes], encodings @ weights.T, atol=1e-4)
        np.testing.assert_allclose(scored.lex_norms[lexes], np.linalg.norm(encodings, axis=1), rtol=1e-3)
        np.testing.assert_allclose(scored.pooled[image], unit(encodings.sum(axis=0)), atol=1e-3)


@pytest.mark.parametrize("examples", [1, 2])
def test_learning_and_completing_in_the_basis_equal_doing_so_in_full(examples):
    packed, box = stored(scene(1), scene(2)), (np.arange(100) < 30).astype(np.float32)
    compact = [Lexes.stored(packed, image) for image in range(2)]
    full = [Lexes.of(packed.encodings(image), packed.areas[:100], GRID.edges) for image in range(2)]
    results = []
    for first, second in (compact, full):
        learnt = learn_appearance([object_in_box(first, box), object_under(second, 55)][:examples])
        results.append(cues(second, box > 0, 0.7, learnt))
    np.testing.assert_allclose(*results, atol=0.01)
