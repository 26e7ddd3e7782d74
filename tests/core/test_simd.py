import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from codemaps.core.dense import multiply, row_dots, weighted_sum
from codemaps.core.products import add_products, aligned_zeros, pack
from codemaps.core.simd import LANES, bits, largest, load, lowest_bit, maximum, store, total, where


@numba.njit
def exercise(rows, out):
    """Works on row 0 alone, and returns its sum, its largest square, and the place of its first negative."""
    whole, top, first = 0.0, 0.0, -1
    for at in range(0, rows.shape[1], LANES):
        x = load(rows, 0, at)
        store(where(x < 0, 7, maximum(1 - x, x * 2)), out, 0, at)
        whole, top = whole + total(x), max(top, largest(x * x))
        if first < 0 and bits(x < 0):
            first = at + lowest_bit(bits(x < 0))
    return whole, top, first


@pytest.mark.parametrize("width", [1, 7, 8, 16, 17, 45])
def test_vectors_do_what_numpy_does_and_keep_to_their_row(width):
    rows, out = np.random.default_rng(width).normal(1, 1, (2, width)).astype(np.float32), np.ones((2, width), "f4")
    x = rows[0]
    expected = x.sum(), (x * x).max(), [*np.flatnonzero(x < 0), -1][0]
    assert exercise(rows, out) == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(out, [np.where(x < 0, 7, np.maximum(1 - x, x * 2)), np.ones(width)])


@pytest.mark.parametrize("width", [1, 16, 20, 40, 64, 70, 168])
@pytest.mark.parametrize("count", [0, 1, 5, 12, 19])
def test_products_of_scattered_rows_equal_numpys(width, count):
    random = np.random.default_rng(count)
    values, matrix = random.normal(size=500).astype(np.float32), random.normal(size=(13, width))
    starts, offsets, rows = random.integers(0, 400, 20), random.integers(0, 100, 13), random.permutation(20)[:count]
    totals, expected = aligned_zeros(20, width), random.normal(size=(20, width))
    totals[:, :width] = expected
    add_products(totals, rows.astype(np.uint64), values, starts, offsets, pack(matrix))
    expected[rows] += values[starts[rows, None] + offsets] @ matrix
    np.testing.assert_allclose(totals[:, :width], expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 13, 200), (7, 1, 3), (200, 32, 27), (32, 33, 384)])
def test_small_products_equal_numpys(shape):
    left, right = (np.random.default_rng(0).standard_normal(sides, np.float32) for sides in (shape[:2], shape[1:]))
    np.testing.assert_allclose(multiply(left, right), left @ right, atol=1e-4)
    np.testing.assert_allclose(weighted_sum(right, left[0])[0], left[0] @ right, atol=1e-4)
    np.testing.assert_allclose(row_dots(left, left[0]), left @ left[0], atol=1e-4)


def test_the_same_holds_on_a_cpu_with_no_vector_extensions():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "numpy"]
    result = subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
