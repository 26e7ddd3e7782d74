"""PCA of lex encodings, from thousands of dimensions to the few hundred that are stored."""

from typing import NamedTuple

import numpy as np

from codemaps.core.kernel import kernel

_SPARE_AXES = 32
_DENSE_BLOCK = 8  # narrower blocks are not worth skipping


class Reduction(NamedTuple):
    matrix: np.ndarray  # (words, block, dims)
    shift: np.ndarray  # (dims,)

    @classmethod
    def fit(cls, sample: np.ndarray, dims: int, seed: int) -> "Reduction":
        """Randomised PCA of (n, words, block) lexes, then a rotation that evens the variances out for the quantiser."""
        random = np.random.default_rng(seed)
        rows = unit_rows(sample.reshape(len(sample), -1))
        # A few lexes must not have all they share taken away: a single flat image would encode to nothing.
        mean = rows.sum(axis=0) / (len(rows) * 1.05)
        rows -= mean
        axes = random.standard_normal((rows.shape[1], min(dims + _SPARE_AXES, rows.shape[1])), np.float32)
        for _ in range(2):
            pulled = rows.T @ (rows @ axes)
            # Where the sample spans too few directions, the random start fills in the rest.
            axes = _orthonormal(pulled + 1e-4 * (np.abs(pulled).mean() / np.abs(axes).mean() + 1e-9) * axes)
        reduced = rows @ axes
        principal = np.linalg.eigh(reduced.T @ reduced)[1][:, -dims:]
        matrix = axes @ (principal @ _orthonormal(random.standard_normal((dims, dims), np.float32)))
        return cls(matrix.reshape(*sample.shape[1:], dims), mean @ matrix)

    def apply(self, lexes: np.ndarray) -> np.ndarray:
        """(n, dims) from (n, words, block), each taken at unit length. Words absent from a lex are skipped."""
        flat = lexes.reshape(len(lexes), -1)
        if lexes.shape[2] < _DENSE_BLOCK:
            reduced = flat @ self.matrix.reshape(flat.shape[1], -1)
        else:
            reduced = np.zeros((len(lexes), len(self.shift)), np.float32)
            blocks, rows = np.empty(lexes.shape[::2], np.float32), np.empty(len(lexes), np.int64)
            for word, matrix in enumerate(self.matrix):
                if count := _present_blocks(lexes, word, blocks, rows):
                    add_rows(reduced, rows, blocks[:count] @ matrix)
        return reduced - np.sqrt(np.vecdot(flat, flat))[:, None] * self.shift


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit length, in place. Rows of zeros stay so."""
    rows /= np.maximum(np.sqrt(np.vecdot(rows, rows)), 1e-30)[..., None]
    return rows


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """By Cholesky in doubles, which is several times faster than Householder's QR."""
    columns = columns.astype(np.float64)
    return (columns @ np.linalg.inv(np.linalg.cholesky(columns.T @ columns)).T).astype(np.float32)


@kernel
def _present_blocks(lexes: np.ndarray, word: int, blocks: np.ndarray, rows: np.ndarray) -> int:
    count = 0
    for lex in range(len(lexes)):
        mass = np.float32(0)
        for at in range(lexes.shape[2]):
            blocks[count, at] = lexes[lex, word, at]
            mass += abs(lexes[lex, word, at])
        rows[count] = lex
        count += int(mass > 0)
    return count


@kernel
def add_rows(totals: np.ndarray, rows: np.ndarray, values: np.ndarray) -> None:
    """totals[rows] += values, without the copies."""
    for index in range(len(values)):
        row = np.uint64(rows[index])
        for column in range(values.shape[1]):
            totals[row, column] += values[index, column]
