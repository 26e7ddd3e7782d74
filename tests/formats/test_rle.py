import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco

from codemaps.core.lattice import resize_nearest
from codemaps.errors import InputError
from codemaps.formats.masks import mask_box
from codemaps.formats.rle import decode_rle, encode_rle, rle_area, rle_box, union_rle

masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9))
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
quick = settings(deadline=None, derandomize=True, max_examples=150)


def reference(mask):
    rle = coco.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


@quick
@given(masks, sizes)
def test_scaled_encoding_is_pycocotools_encoding_of_the_resized_mask(mask, size):
    resized = resize_nearest(mask, size)
    rle = encode_rle(mask, size)
    assert rle == reference(resized)
    assert np.array_equal(decode_rle(rle), resized)
    assert rle_box(rle) == mask_box(resized)
    assert rle_area(rle) == resized.sum()


@quick
@given(masks, sizes)
def test_decoding_resamples_and_crops(mask, size):
    rle = encode_rle(mask)
    assert np.array_equal(decode_rle(rle, size), resize_nearest(mask, size))
    if mask.any():
        x0, y0, x1, y1 = box = mask_box(mask)
        assert np.array_equal(decode_rle(rle, box=box), mask[y0:y1, x0:x1])


@quick
@given(arrays(bool, st.tuples(st.integers(0, 4), st.just(5), st.just(6))))
def test_union(stack):
    assert union_rle([encode_rle(mask) for mask in stack], (6, 5)) == reference(stack.any(0))


def test_a_huge_mask_is_never_made():
    rle = encode_rle(np.array([[0, 0], [0, 1]], bool), (60_000, 40_000))
    assert rle_box(rle) == (30_000, 20_000, 60_000, 40_000)


@pytest.mark.parametrize(
    "rle",
    [
        {"size": [4, 4], "counts": [3, 2]},
        {"size": [4, 4], "counts": [20, -4]},
        {"size": [4, 4], "counts": "é" * 40},
        {"size": [4, 4], "counts": ""},
        {"size": [4], "counts": [16]},
        {"size": [10**6, 10**6], "counts": [10**12]},
        {"size": [4, 4]},
    ],
)
def test_broken_rle_is_refused(rle):
    with pytest.raises(InputError, match="RLE"):
        decode_rle(rle)
