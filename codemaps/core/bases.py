"""A basis of its own for each image, in which its lexes need few coordinates.

The lexes of one photo show a handful of things, so a few dozen directions hold nearly all of their energy. The
basis is orthonormal, which makes dot products of coordinates those of the encodings: growing and completion never
leave it. Rounding its rows B spoils that a little, and a small stored matrix E restores it: the basis is B + E B.
"""

from typing import NamedTuple

import numpy as np

from codemaps.core.dense import multiply
from codemaps.core.kernel import kernel
from codemaps.core.quantiser import code_dots, code_sums, dequantise, quantise, rotate
from codemaps.core.units import unit

MAX_RANK = 256
REPAIR_BITS = 8
_ITERATIONS = 4
_RIDGE = 1e-3  # keeps unused directions random, where they would otherwise be spikes that round badly


class Bases(NamedTuple):
    """Of m images. The arrays are empty where lexes are stored in full."""

    codes: np.ndarray  # (m * rank, width) uint8, and (m, rank) float32: the rows of B
    scales: np.ndarray
    repair_codes: np.ndarray  # (m * rank, rank) uint8, and (m, rank) float32: the rows of E
    repair_scales: np.ndarray
    bits: int
    dims: int

    @classmethod
    def none(cls, bits: int, dims: int) -> "Bases":
        codes, scales = np.empty((0, 0), np.uint8), np.empty((0, 0), np.float32)
        return cls(codes, scales, codes, scales, bits, dims)

    @classmethod
    def fit(cls, encodings: np.ndarray, rank: int, bits: int) -> "Bases":
        """For one image's (lexes, D) encodings. A small lex counts as much as a large one."""
        units, dims = unit(encodings), encodings.shape[1]
        columns = np.random.default_rng(0).standard_normal((dims, rank), np.float32)
        for _ in range(_ITERATIONS):
            columns = np.linalg.qr(units.T @ (units @ columns) + _RIDGE * columns)[0]
        codes, scales = quantise(rotate(columns).T, bits)  # mixed, so that all coordinates vary alike
        rows = dequantise(codes, scales, bits, dims)
        values, vectors = np.linalg.eigh(rows @ rows.T)
        repair = quantise(vectors * (values**-0.5 - 1) @ vectors.T, REPAIR_BITS)
        return cls(codes, scales[None], repair[0], repair[1][None], bits, dims)

    @property
    def rank(self) -> int:
        return self.scales.shape[1]

    def matrix(self, image: int) -> np.ndarray:
        """(rank, D) float32 with orthonormal rows."""
        return _repaired(self, image, _rows(self, image))

    def project(self, vector: np.ndarray) -> np.ndarray:
        """(m, rank): the coordinates of a float32 vector in each image's basis."""
        starts = np.arange(0, len(self.codes) + 1, self.rank)
        along = code_dots(self.codes, self.scales.ravel(), self.bits, starts[[0, -1]], vector[None])
        along = along.reshape(self.scales.shape)
        repairs = code_dots(self.repair_codes, self.repair_scales.ravel(), REPAIR_BITS, starts, along)
        return along + repairs.reshape(along.shape)

    def lift(self, coordinates: np.ndarray) -> np.ndarray:
        """(m, D): the vector that each image's row of float32 `coordinates` stands for."""
        weights = coordinates + code_sums(self.repair_codes, coordinates * self.repair_scales, REPAIR_BITS, self.rank)
        return code_sums(self.codes, weights * self.scales, self.bits, self.dims)


@kernel
def in_basis(bases: Bases, image: int, columns: np.ndarray) -> np.ndarray:
    """As bases.matrix(image) @ columns, but quicker. Without bases, the columns themselves."""
    return _repaired(bases, image, multiply(_rows(bases, image), columns)) if bases.scales.size else columns


@kernel
def _rows(bases: Bases, image: int) -> np.ndarray:
    rank = bases.scales.shape[1]
    return dequantise(bases.codes[image * rank : (image + 1) * rank], bases.scales[image], bases.bits, bases.dims)


@kernel
def _repaired(bases: Bases, image: int, rows: np.ndarray) -> np.ndarray:
    """(I + E) @ rows."""
    rank = len(rows)
    codes = bases.repair_codes[image * rank : (image + 1) * rank]
    repair = dequantise(codes, bases.repair_scales[image], REPAIR_BITS, rank)
    for row in range(rank):
        repair[row, row] += 1
    return multiply(repair, rows)
