"""Regions and region scores beyond the usual sums: spatial pyramids, and max pooling."""

import numpy as np
from numpy.typing import ArrayLike

from codemaps.core.lattice import Lattice
from codemaps.errors import InputError

PYRAMID = ((1, 1), (2, 2), (3, 1))


def pyramid_regions(lattice: Lattice, levels: tuple[tuple[int, int], ...] = PYRAMID) -> np.ndarray:
    """(cells, lexes) bool: the cells of each (rows, columns) level in turn, row by row.

    A lex joins the cell that holds its centre. On the grid lattice that is exact, and the same for every image.
    """
    (height, width), labels = lattice.labels.shape, lattice.labels.ravel()
    counts = np.bincount(labels)
    y = np.bincount(labels, np.repeat(np.arange(height) / height, width)) / counts
    x = np.bincount(labels, np.tile(np.arange(width) / width, height)) / counts
    cells = [
        (y * rows).astype(int) * columns + (x * columns).astype(int) == np.arange(rows * columns)[:, None]
        for rows, columns in levels
    ]
    return np.concatenate(cells)


def max_scores(encodings: np.ndarray, weights: ArrayLike, regions: ArrayLike) -> np.ndarray:
    """(R, classes): f(h(R)) for max pooling, h(R) = max_i h_i, and the classifier f(h) = max_d w_d h_d.

    That classifier is the one that commutes with a maximum (the paper's condition 2), so a region scores as its
    best lex does. `weights` is (classes, D), and `regions` (R, lexes) bool.
    """
    matrix, members = np.atleast_2d(np.asarray(weights, np.float32)), np.atleast_2d(np.asarray(regions, bool))
    if matrix.shape[1:] != encodings.shape[1:] or members.shape[1:] != encodings.shape[:1]:
        raise InputError(
            f"weights of shape {matrix.shape} and regions of shape {members.shape} do not fit these encodings; "
            f"give (classes, {encodings.shape[1]}) and (R, {len(encodings)})"
        )
    if (matrix < 0).any() or (encodings < 0).any():
        raise InputError(
            "max pooling with negative weights or codes is no valid codemap, since they turn a maximum into a "
            "minimum (condition 2); use sum pooling"
        )
    lex_scores = np.stack([(encodings * row).max(axis=1) for row in matrix], axis=1)
    return np.array([lex_scores[region].max(axis=0, initial=0) for region in members]).reshape(-1, len(matrix))
