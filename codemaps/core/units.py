"""Scaling vectors to unit length. A vector of zeros stays one."""

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, load, splat, store, total


def unit(vectors: np.ndarray) -> np.ndarray:
    """A float32 copy, of unit length along the last axis."""
    units = np.array(vectors, np.float32, order="C")
    normalise(units.reshape(-1, units.shape[-1]))
    return units


@kernel
def normalise(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit length in place, and give the lengths that they had."""
    lengths = np.empty(len(rows), np.float32)
    for row in range(len(rows)):
        squares = splat(np.float32(0))
        for dim in range(0, rows.shape[1], LANES):
            squares += load(rows, row, dim) * load(rows, row, dim)
        lengths[row] = np.sqrt(total(squares))
        inverse = np.float32(1) / max(lengths[row], np.float32(1e-20))
        for dim in range(0, rows.shape[1], LANES):
            store(load(rows, row, dim) * inverse, rows, row, dim)
    return lengths
