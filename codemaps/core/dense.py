"""Products of small float32 matrices within kernels. numba's own would import SciPy, which a search cannot afford."""

import numpy as np
from numba import carray

from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, load, registers, splat, store, total

STRIP = 2 * LANES  # `multiply` is quickest for a whole number of this many columns


@kernel
def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, four rows and a strip of columns at a time."""
    out, last = np.empty((len(left), right.shape[1]), np.float32), len(left) - 1
    sums = carray(registers(), (4, 2, LANES))
    for column in range(0, right.shape[1], STRIP):
        for top in range(0, len(left), 4):
            for i in range(4):
                for j in range(2):
                    store(splat(np.float32(0)), sums, i, j, 0)
            for depth in range(len(right)):
                halves = load(right, depth, column), load(right, depth, column + LANES)
                for i in range(4):
                    value = left[np.uint64(min(top + i, last)), depth]
                    store(load(sums, i, 0, 0) + halves[0] * value, sums, i, 0, 0)
                    store(load(sums, i, 1, 0) + halves[1] * value, sums, i, 1, 0)
            for i in range(4):
                for j in range(2):
                    store(load(sums, i, j, 0), out, min(top + i, last), column + j * LANES)
    return out


@kernel
def weighted_sum(rows: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, float]:
    """shares @ rows, and its length, which is never 0."""
    summed, square = np.zeros(rows.shape[1], np.float32), np.float32(1e-30)
    for row in range(len(rows)):
        if shares[row] != 0:
            for dim in range(0, len(summed), LANES):
                store(load(summed, dim) + load(rows, row, dim) * shares[row], summed, dim)
    for value in summed:
        square += value * value
    return summed, np.sqrt(square)


@kernel
def row_dots(rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """rows @ vector."""
    dots = np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        sums = splat(np.float32(0))
        for dim in range(0, len(vector), LANES):
            sums += load(rows, row, dim) * load(vector, dim)
        dots[row] = total(sums)
    return dots
