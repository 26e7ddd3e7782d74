"""PCA of lex encodings, from thousands of dimensions to the few hundred that are stored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.products import add_products, aligned_zeros, pack
from codemaps.core.simd import LANES
from codemaps.core.units import normalise
from codemaps.encoders.statistics import LexCodes

_SPARE_AXES = 32


@dataclass(frozen=True, eq=False)
class Reduction:
    matrix: np.ndarray  # (words, block, dims)
    shift: np.ndarray  # (dims,)

    @classmethod
    def fit(cls, sample: np.ndarray, dims: int, seed: int) -> "Reduction":
        """Randomised PCA of (n, words, block) lexes, then a rotation that evens the variances out for the quantiser."""
        random = np.random.default_rng(seed)
        rows = np.ascontiguousarray(sample, np.float32).reshape(len(sample), -1)
        normalise(rows)  # in place, since the sample is the largest array of a fit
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

    def apply(self, lexes: LexCodes) -> np.ndarray:
        """(n, dims), with each lex taken at unit length."""
        reduced = _reduce(lexes.slots, lexes.blocks, self._panels)[:, : len(self.shift)]
        lengths = np.sqrt(np.vecdot(lexes.blocks, lexes.blocks).take(lexes.slots).sum(axis=1))
        return reduced - lengths[:, None] * self.shift

    @cached_property
    def _panels(self) -> np.ndarray:
        return pack(self.matrix)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """By Cholesky in doubles, which is several times faster than Householder's QR."""
    columns = columns.astype(np.float64)
    return (columns @ np.linalg.inv(np.linalg.cholesky(columns.T @ columns)).T).astype(np.float32)


@kernel
def _reduce(slots: np.ndarray, blocks: np.ndarray, panels: np.ndarray) -> np.ndarray:
    """Each word's part of the matrix meets only the lexes that have the word."""
    (count, words), block = slots.shape, blocks.shape[1]
    reduced, offsets = aligned_zeros(count, panels.shape[1] * LANES), np.arange(block)
    holders, starts = np.empty(count, np.uint64), np.empty(count, np.int64)
    for word in range(words):
        held = 0
        for lex in range(count):
            holders[held], starts[lex] = lex, slots[lex, word] * block
            held += slots[lex, word] > 0
        add_products(reduced, holders[:held], blocks.reshape(-1), starts, offsets, panels[word])
    return reduced
