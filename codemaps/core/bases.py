"""A basis of its own for each image, in which its lexes need few coordinates.

The lexes of one photo show a handful of things, so a few dozen directions hold nearly all of their energy. The
basis is orthonormal, which makes dot products of coordinates those of the encodings: growing and completion never
leave it. Rounding its rows B spoils that a little, and a small stored matrix E restores it: the basis is B + E B.
"""

from typing import NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.quantiser import dequantise, quantise, spread, unpack_row
from codemaps.core.units import unit

MAX_RANK = 256
REPAIR_BITS = 8
_ITERATIONS = 4
_RIDGE = 1e-3  # keeps unused directions random, where they would otherwise be spikes that round badly


class Bases(NamedTuple):
    """Of m images. The arrays are empty where lexes are stored in full."""

    codes: np.ndarray  # (m, rank, width) uint8, and (m, rank) float32: the rows of B
    scales: np.ndarray
    repair_codes: np.ndarray  # (m, rank, rank) uint8, and (m, rank) float32: the rows of E
    repair_scales: np.ndarray
    bits: int
    dims: int

    @classmethod
    def none(cls, bits: int, dims: int) -> "Bases":
        codes, scales = np.empty((0, 0, 0), np.uint8), np.empty((0, 0), np.float32)
        return cls(codes, scales, codes, scales, bits, dims)

    @classmethod
    def fit(cls, encodings: np.ndarray, rank: int, bits: int) -> "Bases":
        """For one image's (lexes, D) encodings. A small lex counts as much as a large one."""
        units, dims = unit(encodings), encodings.shape[1]
        columns = np.random.default_rng(0).standard_normal((dims, rank), np.float32)
        for _ in range(_ITERATIONS):
            columns = np.linalg.qr(units.T @ (units @ columns) + _RIDGE * columns)[0]
        codes, scales = quantise(spread(columns).T, bits)  # mixed, so that all coordinates vary alike
        rows = dequantise(codes, scales, bits, dims)
        values, vectors = np.linalg.eigh(rows @ rows.T)
        repair = quantise(vectors * (values**-0.5 - 1) @ vectors.T, REPAIR_BITS)
        return cls(codes[None], scales[None], repair[0][None], repair[1][None], bits, dims)

    @property
    def rank(self) -> int:
        return self.codes.shape[1]

    def matrix(self, image: int) -> np.ndarray:
        """(rank, D) float32 with orthonormal rows."""
        rows = dequantise(self.codes[image], self.scales[image], self.bits, self.dims)
        return rows + dequantise(self.repair_codes[image], self.repair_scales[image], REPAIR_BITS, self.rank) @ rows

    def project(self, vector: np.ndarray) -> np.ndarray:
        """(m, rank): the coordinates of a float32 vector in each image's basis."""
        along = _dots(self.codes, self.scales, self.bits, vector[None])
        return along + _dots(self.repair_codes, self.repair_scales, REPAIR_BITS, along)

    def lift(self, coordinates: np.ndarray) -> np.ndarray:
        """(m, D): the vector that each image's row of float32 `coordinates` stands for."""
        weights = coordinates + _sums(self.repair_codes, self.repair_scales, REPAIR_BITS, coordinates, self.rank)
        return _sums(self.codes, self.scales, self.bits, weights, self.dims)


@kernel
def _dots(codes: np.ndarray, scales: np.ndarray, bits: int, vectors: np.ndarray) -> np.ndarray:
    """Each image's rows times its own vector, or times the only one."""
    dots, row = np.empty(scales.shape, np.float32), np.empty(codes.shape[2] * 8 // bits, np.float32)
    for image in range(len(codes)):
        vector = vectors[image % len(vectors)]
        for number in range(codes.shape[1]):
            unpack_row(codes[image, number], scales[image, number], bits, row)
            dot = np.float32(0)
            for dim in range(len(vector)):
                dot += row[dim] * vector[dim]
            dots[image, number] = dot
    return dots


@kernel
def _sums(codes: np.ndarray, scales: np.ndarray, bits: int, weights: np.ndarray, dims: int) -> np.ndarray:
    sums, row = np.zeros((len(codes), dims), np.float32), np.empty(codes.shape[2] * 8 // bits, np.float32)
    for image in range(len(codes)):
        for number in range(codes.shape[1]):
            unpack_row(codes[image, number], scales[image, number] * weights[image, number], bits, row)
            for dim in range(dims):
                sums[image, dim] += row[dim]
    return sums
