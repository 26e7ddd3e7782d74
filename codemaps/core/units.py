"""Scaling vectors to unit length. A vector of zeros stays one."""

import numpy as np

from codemaps.core.kernel import kernel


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
        square = np.float32(0)
        for dim in range(rows.shape[1]):
            square += rows[row, dim] * rows[row, dim]
        lengths[row] = np.sqrt(square)
        inverse = np.float32(1 / max(lengths[row], 1e-20))
        for dim in range(rows.shape[1]):
            rows[row, dim] *= inverse
    return lengths
