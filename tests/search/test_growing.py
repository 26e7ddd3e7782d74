import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from codemaps.core.growing import SEEDS, grow
from codemaps.core.lattice import Lattice
from codemaps.core.packed import PackedCodemaps
from codemaps.core.quantiser import BITS, EXACT
from codemaps.storage.records import make_record, parse_codemaps


def packed_images(random, count, bits, dims, store_gram, rank):
    records = []
    for _ in range(count):
        lattice = Lattice.grid(12, 12, *random.integers(1, 7, 2))
        encodings = (random.normal(size=(lattice.lexes, dims)) + 0.4) * random.uniform(0.2, 2, (lattice.lexes, 1))
        gram = encodings @ encodings.T if store_gram else None
        packed = PackedCodemaps.pack(encodings.astype(np.float32), bits, lattice.areas, lattice.edges, gram, rank)
        records.append(make_record(packed, lattice, None, 8, encodings).codemap)
    return parse_codemaps(records)


def naive_grow(packed, image, direction, size_prior):
    """With the whole Gram matrix, and each region scored from scratch."""
    encodings, gram = packed.encodings(image).astype(float), packed.stored_gram(image)
    scaled = gram is None and packed.bits != EXACT
    gram = encodings @ encodings.T if gram is None else gram
    likeness = encodings @ direction / (packed.scales[packed.lexes_of(image)] if scaled else np.sqrt(gram.diagonal()))
    edges = packed.edges_of(image).tolist()

    def score(region, prior):
        block = gram[np.ix_(region, region)]
        return (encodings[region] @ direction).sum() / np.sqrt(block.sum() + prior * block.trace())

    regions, tried = [], set()
    for _ in range(SEEDS):
        if not (free := set(range(len(gram))) - tried):
            break
        region = [max(free, key=likeness.__getitem__)]
        tried.update(region)
        while waiting := {a + b - lex for a, b in edges for lex in region if lex in (a, b)} - tried:
            tried.add(lex := max(waiting, key=likeness.__getitem__))
            if score([*region, lex], size_prior) > score(region, size_prior):
                region.append(lex)
        regions.append(region)
    best = max(regions, key=lambda region: score(region, size_prior))
    return min(score(best, 0), 1), sorted(best)


@pytest.mark.parametrize(("dims", "rank"), [(21, 0), (64, 0), (99, 19)])
@given(st.integers(0, 999), st.sampled_from(BITS), st.booleans(), st.sampled_from([0, 0.5]))
def test_growing_from_codes_equals_growing_from_the_gram_matrix(dims, rank, seed, bits, store_gram, size_prior):
    random = np.random.default_rng(seed)
    packed = packed_images(random, 3, bits, dims, store_gram, rank)
    direction = random.normal(size=dims) + 0.5
    direction /= np.linalg.norm(direction)
    grown = grow(packed, direction, size_prior)
    for image in range(3):
        score, region = naive_grow(packed, image, direction, size_prior)
        assert np.flatnonzero(grown.members[packed.lexes_of(image)]).tolist() == region
        assert grown.scores[image] == pytest.approx(score, abs=1e-3 if rank else 1e-4)


def test_an_image_with_empty_encodings_scores_zero():
    lattice = Lattice.grid(4, 4, 2, 2)
    packed = PackedCodemaps.pack(np.zeros((4, 8), np.float32), 2, lattice.areas, lattice.edges, None)
    grown = grow(packed, np.eye(8)[0])
    assert grown.scores.tolist() == [0]
    assert grown.members.any()
