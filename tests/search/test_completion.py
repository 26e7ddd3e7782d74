from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from codemaps.core.appearance import Lexes, Marked, learn_appearance
from codemaps.core.completion import complete, label_parts
from codemaps.core.cues import WEIGHTS, cues, margins
from codemaps.core.expansion import corrected_scores, correction
from codemaps.core.lattice import Lattice
from codemaps.core.packed import PackedCodemaps
from codemaps.core.selection import object_in_box, object_in_mask, object_under
from codemaps.core.units import unit
from codemaps.storage.records import make_record, parse_codemaps

GRID = Lattice.grid(12, 12, 12, 12)
LOOKS = unit(np.random.default_rng(0).normal(size=(4, 96)))
OBJECT = 1


def painted(*boxes, ground=0, seed=0):
    """Noisy lexes that show a ground, and the look `kind` in each (kind, top, left, bottom, right)."""
    kinds = np.full((12, 12), ground)
    for kind, top, left, bottom, right in boxes:
        kinds[top:bottom, left:right] = kind
    encodings = LOOKS[kinds.ravel()] + 0.05 * np.random.default_rng(seed).normal(size=(144, 96))
    return Lexes.of(encodings * GRID.areas[:, None], GRID.areas, GRID.edges), kinds.ravel()


def cover(top, left, bottom, right):
    return (painted((OBJECT, top, left, bottom, right))[1] == OBJECT).astype(np.float32)


def only(lex):
    return np.arange(144) == lex


def stored(images, bits, rank):
    packs = (PackedCodemaps.pack(one.units * one.lengths[:, None], bits, *one[2:4], rank=rank) for one in images)
    return parse_codemaps([make_record(pack, GRID, None, 8, LOOKS).codemap for pack in packs])


def outline(lexes, grown, score, appearance):
    return complete(stored([lexes], 32, 0), np.array([0]), grown, np.float32([score]), appearance)[0]


@pytest.fixture(scope="module")
def appearance():
    lexes, _ = painted((OBJECT, 2, 2, 6, 6), (2, 8, 8, 12, 12))
    return learn_appearance([object_in_mask(lexes, cover(2, 2, 6, 6))])


def test_cues_equal_their_definitions(appearance):
    lexes, _ = painted((OBJECT, 1, 1, 5, 4), ground=2, seed=1)
    grown, units = cover(1, 1, 3, 3) > 0, lexes.units
    region, classifier = units @ lexes.pool(grown), units @ appearance.weights + appearance.bias
    inside, outside = ((looks @ units.T).max(axis=0) for looks in (appearance.inside, appearance.outside))
    rough = 4.6 * classifier + 3.3 * (inside - outside.clip(0)) + 4.5 * region
    likely = np.maximum(1 / (1 + np.exp(2.9 - rough - 0.45 * np.log(appearance.area))), grown)
    around = np.array(
        [likely[GRID.edges[(GRID.edges == lex).any(axis=1)].sum(axis=1) - lex].mean() for lex in range(144)]
    )
    expected = {
        "classifier": classifier,
        "correction": units @ appearance.correction,
        "inside": inside,
        "outside": outside.clip(0),
        "region": region,
        "region x score": region * 0.8,
        "rest": units @ lexes.pool(1 - likely),
        "neighbours": around,
        "neighbours x log area": around * np.log(appearance.area),
        "peak": rough.max(),
        "mean region": lexes.areas @ region,
        "region outside": max((appearance.outside @ lexes.pool(grown)).max(), 0),
        "constant": 1,
    }
    for name, values in zip(WEIGHTS, cues(lexes, grown, 0.8, appearance), strict=True):
        np.testing.assert_allclose(values, expected[name], atol=1e-4, err_msg=name)


def test_the_classifier_is_the_ridge_solution(appearance):
    lexes, _ = painted((OBJECT, 2, 2, 6, 6), (2, 8, 8, 12, 12))
    inside = cover(2, 2, 6, 6) > 0
    mass = np.where(inside, 0.5 / inside.sum(), 0.5 / (~inside).sum())
    centred = lexes.units - mass @ lexes.units
    exact = np.linalg.solve(
        centred.T * mass @ centred + 0.02 * np.eye(96), centred.T @ (mass * np.where(inside, 1, -1))
    )
    np.testing.assert_allclose(lexes.units @ appearance.weights + appearance.bias, centred @ exact, atol=0.01)


def test_separate_objects_come_back_apart_and_holes_are_kept(appearance):
    lexes, kinds = painted((OBJECT, 0, 0, 7, 7), (0, 2, 2, 5, 5), (OBJECT, 9, 9, 12, 12), seed=2)
    (first_score, first), (second_score, second) = outline(lexes, only(130), 0.9, appearance)
    assert first.tolist() == np.flatnonzero(cover(9, 9, 12, 12)).tolist()
    assert sorted([*first, *second]) == np.flatnonzero(kinds == OBJECT).tolist()
    assert first_score == np.float32(0.9) >= second_score


@pytest.mark.parametrize(("bits", "rank"), [(32, 0), (2, 0), (4, 17)])
def test_a_batch_is_completed_as_the_margins_of_each_image_say(appearance, bits, rank):
    appearance = replace(appearance, correction=0.1 * (LOOKS[2] - LOOKS[0]))
    packed = stored([painted((OBJECT, 0, 0, 4, 3 + n), (OBJECT, 8, n, 12, 9), seed=n)[0] for n in range(3)], bits, rank)
    grown, images, scores = np.tile(only(0), 3), np.array([2, 0]), np.float32([1, 0.7])
    for image, score, found in zip(images, scores, complete(packed, images, grown, scores, appearance), strict=True):
        lexes = Lexes.of(packed.encodings(image), GRID.areas, GRID.edges)
        parts = ndimage.label(margins(lexes, only(0), score, appearance).reshape(12, 12) > 0)[0].ravel()
        assert [region.tolist() for _, region in found] == [np.flatnonzero(parts == n).tolist() for n in (1, 2)]
        cosine, pull = lexes.pool(parts == 2) @ np.stack([appearance.direction, appearance.correction], axis=1)
        expected = [score, min(cosine + (1 - cosine) * 2 * pull, score)]
        assert [own for own, _ in found] == pytest.approx(expected, abs=1e-3)


def test_an_image_without_the_object_still_gets_a_mask(appearance):
    [(_, region)] = outline(painted(seed=3)[0], only(5), 0.1, appearance)
    assert region.tolist() == [5]


def test_unmarked_twins_of_the_object_are_not_taken_for_background():
    herd, _ = painted((OBJECT, 0, 0, 3, 3), (OBJECT, 0, 5, 12, 12))
    learnt = learn_appearance([object_in_mask(herd, cover(0, 0, 3, 3))])
    lexes, kinds = painted((OBJECT, 4, 4, 9, 9), seed=4)
    [(_, region)] = outline(lexes, only(65), 0.9, learnt)
    assert region.tolist() == np.flatnonzero(kinds == OBJECT).tolist()


def test_a_box_and_a_click_become_the_object():
    lexes, _ = painted((OBJECT, 3, 3, 8, 5), (OBJECT, 6, 3, 8, 8), (2, 10, 0, 12, 12), (OBJECT, 0, 10, 2, 12))
    shape = np.maximum(cover(3, 3, 8, 5), cover(6, 3, 8, 8))
    assert object_in_box(lexes, cover(2, 2, 9, 9)).inside.tolist() == shape.tolist()
    assert object_under(lexes, 3 * 12 + 3).inside.tolist() == shape.tolist()
    assert object_in_box(lexes, cover(0, 0, 12, 12)).inside.all()


def test_a_crop_with_no_background_borrows_one_from_the_collection():
    crop, _ = painted(ground=OBJECT)
    usual = np.array([painted(ground=kind, seed=kind)[0].units[:8] for kind in range(4)])
    learnt = learn_appearance([Marked(crop, cover(0, 0, 12, 12), 0 * GRID.areas)], usual=usual)
    lexes, kinds = painted((OBJECT, 4, 4, 9, 9), seed=4)
    [(_, region)] = outline(lexes, only(65), 0.9, learnt)
    assert region.tolist() == np.flatnonzero(kinds == OBJECT).tolist()


@given(st.integers(0, 999), st.floats(0.1, 0.9))
def test_parts_are_the_connected_components(seed, density):
    region = np.random.default_rng(seed).random((12, 12)) < density
    expected, count = ndimage.label(region)
    lowest = np.array([-1, *(np.argmax(expected.ravel() == part + 1) for part in range(count))])
    assert label_parts(region.ravel(), GRID.edges).tolist() == lowest[expected.ravel()].tolist()


@given(st.integers(0, 999))
def test_no_correction_lifts_a_score_past_a_copy_of_the_query(appearance, seed):
    vectors = unit(np.random.default_rng(seed).normal(size=(30, 4)) + 0.5)
    extra = correction(
        replace(appearance, direction=vectors[0], weights=vectors[1]), vectors[1:6], vectors[6:].reshape(6, 4, 4), 1
    )
    scores = corrected_scores(np.minimum(vectors @ vectors[0], 1), vectors @ extra)
    assert scores[0] == pytest.approx(1)
    assert scores.argmax() == 0
    assert scores.min() >= -1
