import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from codemaps.core.lattice import MAX_LEXES
from codemaps.encoders.handcrafted import FisherEncoder
from codemaps.encoders.tiles import tiles
from codemaps.errors import ImageError


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 100))
def test_cores_partition_the_image_and_keep_their_margins(height, width, side):
    covered, margin = np.zeros((height, width), int), side // 8
    for tile in tiles(covered.shape, side, margin):
        covered[tile.view][tile.core] += 1
        for view, core, length in zip(tile.view, tile.core, covered.shape, strict=True):
            assert view.stop - view.start <= side
            assert view.start == 0 or core.start >= margin
            assert view.stop == length or view.stop - view.start - core.stop >= margin
    assert (covered == 1).all()


@pytest.mark.parametrize(("size", "min_object"), [((8000, 6000), 300), ((8000, 500), 300), ((600, 400), 30)])
def test_the_smallest_object_spans_three_lexes(size, min_object):
    encoder = FisherEncoder(min_object=min_object, lattice="grid")
    width = encoder.working_side(size)
    lattice = encoder.make_lattice(np.zeros((width * size[1] // size[0], width, 3), np.uint8))
    assert min_object / (size[0] * size[1] / lattice.lexes) ** 0.5 == pytest.approx(3, rel=0.05)


def test_lexes_grow_before_a_scan_is_refused_and_the_remedy_works():
    encoder = FisherEncoder(min_object=300, lattice="grid")
    side = encoder.working_side((16_000, 16_000))
    assert 0.95 * MAX_LEXES < encoder.make_lattice(np.zeros((side, side, 3), np.uint8)).lexes <= MAX_LEXES
    with pytest.raises(ImageError, match="raise min_object to 469"):
        encoder.working_side((30_000, 30_000))
    assert FisherEncoder(min_object=469).working_side((30_000, 30_000)) < 4000


def test_a_small_photo_keeps_its_usual_lexes():
    encoder = FisherEncoder(min_object=300)
    assert not encoder.store_gram
    assert encoder.working_side((640, 480)) == encoder.side
    assert encoder.make_lattice(np.zeros((336, 448, 3), np.uint8)).lexes == pytest.approx(encoder.lexes, rel=0.1)
