"""Products of scattered rows with a fixed matrix.

BLAS wants its rows gathered first, and then copies both operands again on every call. Here the matrix is laid out
once, and a few rows at a time are multiplied where they lie, from within the kernel that needs them.
"""

import math
from collections.abc import Callable

import numpy as np
from numba import carray

from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, load, load_whole, registers, store

_CACHE_LINE = 64
# The sums of four rows of this many vectors stay in registers, of which CPUs with 16 lanes have twice as many.
_WIDEST = 4 if LANES == 16 else 3


def pack(matrices: np.ndarray) -> np.ndarray:
    """(..., panels, K, LANES) float32 from (..., K, N): a vector's worth of columns to a panel, padded with zeros."""
    *stack, depth, width = matrices.shape
    count = -(-width // LANES)
    panels = aligned_zeros(math.prod(stack) * count * depth, LANES).reshape(*stack, count, depth, LANES)
    for panel, start in enumerate(range(0, width, LANES)):
        panels[..., panel, :, : width - start] = matrices[..., start : start + LANES]
    return panels


@kernel
def aligned_zeros(rows: int, width: int) -> np.ndarray:
    """float32 rows, widened to whole vectors and aligned: a vector across two cache lines loads half as fast."""
    columns = -(-width // LANES) * LANES
    spare = np.zeros(rows * columns + _CACHE_LINE // 4, np.float32)
    start = (_CACHE_LINE - np.int64(spare.ctypes.data) % _CACHE_LINE) // 4
    return spare[start : start + rows * columns].reshape(rows, columns)


@kernel
def add_rows(totals: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """As np.add.at(totals, rows, values), for as many rows as `values` has."""
    for index in range(len(values)):
        row = np.uint64(rows[index])
        for column in range(values.shape[1]):
            totals[row, column] += values[index, column]


@kernel
def add_products(
    totals: np.ndarray,
    rows: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    offsets: np.ndarray,
    panels: np.ndarray,
) -> None:
    """totals[row] += values[starts[row] + offsets] @ matrix, for distinct `rows` and the panels of a matrix.

    `totals` must be padded as by `aligned_zeros`.
    """
    if len(offsets) != panels.shape[1] or totals.shape[1] != len(panels) * LANES:
        raise ValueError("the rows or their totals do not fit the matrix")
    for first in range(0, len(panels), _WIDEST):
        count, arguments = min(len(panels) - first, _WIDEST), (totals, rows, values, starts, offsets, panels, first)
        if count == 1:
            _add_one(*arguments)
        elif count == 2:
            _add_two(*arguments)
        elif count == 3:
            _add_three(*arguments)
        else:
            _add_four(*arguments)


def _strip_adder(height: int, width: int) -> Callable[..., None]:
    """A kernel for `width` panels and `height` rows at a time. As constants, they keep its sums in registers."""

    def add_strip(
        totals: np.ndarray,
        rows: np.ndarray,
        values: np.ndarray,
        starts: np.ndarray,
        offsets: np.ndarray,
        panels: np.ndarray,
        first: int,
    ) -> None:
        sums, last = carray(registers(), (height, width, LANES)), len(rows) - 1
        for top in range(0, len(rows), height):  # past the end, the last row is computed again
            for i in range(height):
                for j in range(width):
                    store(load_whole(totals, rows[np.uint64(min(top + i, last))], (first + j) * LANES), sums, i, j, 0)
            for depth in range(panels.shape[1]):
                for i in range(height):
                    value = values[np.uint64(starts[rows[np.uint64(min(top + i, last))]] + offsets[depth])]
                    for j in range(width):
                        store(load(sums, i, j, 0) + load_whole(panels, first + j, depth, 0) * value, sums, i, j, 0)
            for i in range(height):
                for j in range(width):
                    store(load(sums, i, j, 0), totals, rows[np.uint64(min(top + i, last))], (first + j) * LANES)

    add_strip.__qualname__ += str(width)  # numba names its cache files by this, and processes race to write them
    return kernel(add_strip)


_add_one, _add_two, _add_three, _add_four = (_strip_adder(*shape) for shape in ((8, 1), (6, 2), (4, 3), (4, 4)))
