"""Compressed codemaps without their label maps: what ranking and sweeps work on."""

from dataclasses import dataclass

import numpy as np

from codemaps.core.bases import Bases
from codemaps.core.kernel import kernel
from codemaps.core.quantiser import EXACT, dequantise, quantise
from codemaps.core.units import unit

_FEWEST_DIMS_PER_RANK = 4  # below this a basis saves nothing, and rounding could collapse it


@dataclass(frozen=True, eq=False)
class PackedCodemaps:
    """The codemaps of m images, end to end. Image i has the lexes starts[i]:starts[i + 1]."""

    bits: int
    dims: int
    starts: np.ndarray  # (m + 1,) int64
    codes: np.ndarray  # (L, width) uint8: each lex's coordinates, laid out as core.quantiser says
    scales: np.ndarray  # (L,) float32
    areas: np.ndarray  # (L,) float32: share of the image
    edge_starts: np.ndarray  # (m + 1,) int64
    edges: np.ndarray  # (E, 2) uint16: sorted pairs i < j, counted from the image's first lex
    # A stored Gram matrix is G_ij = norms[i] * norms[j] * cosines_ij / 127. Both are empty where G is derived.
    norms: np.ndarray  # (L,) float32
    cosine_starts: np.ndarray  # (m + 1,) int64
    cosines: np.ndarray  # int8: each image's strict upper triangle, row by row
    bases: Bases  # what the coordinates refer to; without them they are the encodings

    @classmethod
    def pack(
        cls,
        vectors: np.ndarray,
        bits: int,
        areas: np.ndarray,
        edges: np.ndarray,
        gram: np.ndarray | None = None,
        rank: int = 0,
    ) -> "PackedCodemaps":
        """Compress one image's (lexes, D) encodings, and `gram` unless it is to be derived from the codes."""
        dims = vectors.shape[1]
        bases = Bases.none(bits, dims)
        if rank and dims >= _FEWEST_DIMS_PER_RANK * rank and bits != EXACT:
            bases = Bases.fit(vectors, rank, bits)
            vectors = unit(vectors @ bases.matrix(0).T) * np.linalg.norm(vectors, axis=1, keepdims=True)
        codes, scales = quantise(vectors, bits)
        norms, cosines = np.empty(0, np.float32), np.empty(0, np.int8)
        if gram is not None:
            norms = np.sqrt(np.maximum(gram.diagonal(), 0)).astype(np.float32)
            cosines = _upper_cosines(np.ascontiguousarray(gram, np.float32), 1 / np.maximum(norms, 1e-15))
        starts, edge_starts, cosine_starts = (np.array([0, len(part)]) for part in (codes, edges, cosines))
        return cls(bits, dims, starts, codes, scales, areas, edge_starts, edges, norms, cosine_starts, cosines, bases)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def lexes_of(self, image: int) -> slice:
        return slice(self.starts[image], self.starts[image + 1])

    def edges_of(self, image: int) -> np.ndarray:
        return self.edges[self.edge_starts[image] : self.edge_starts[image + 1]]

    @property
    def columns(self) -> int:
        """How many coordinates a lex has."""
        return self.bases.rank or self.dims

    @property
    def nbytes(self) -> int:
        """Of the arrays that grow with the encodings."""
        return self.codes.nbytes + self.cosines.nbytes + self.bases.codes.nbytes

    def coordinates(self, image: int) -> np.ndarray:
        """(lexes, columns) float32, with the same lengths and dot products as the encodings."""
        lexes = self.lexes_of(image)
        return dequantise(self.codes[lexes], self.scales[lexes], self.bits, self.columns)

    def basis(self, image: int) -> np.ndarray | None:
        """(columns, dims) float32 with orthonormal rows, or None where the coordinates are the encodings."""
        return self.bases.matrix(image) if self.bases.rank else None

    def encodings(self, image: int) -> np.ndarray:
        """(lexes, dims) float32."""
        coordinates, basis = self.coordinates(image), self.basis(image)
        return coordinates if basis is None else coordinates @ basis

    def stored_gram(self, image: int) -> np.ndarray | None:
        """(lexes, lexes) float32, or None where G is derived from the codes."""
        if not len(self.norms):
            return None
        norms = self.norms[self.lexes_of(image)]
        upper = np.zeros((len(norms), len(norms)), np.float32)
        upper[~np.tri(len(norms), dtype=bool)] = self.cosines[self.cosine_starts[image] : self.cosine_starts[image + 1]]
        return ((upper + upper.T) / 127 + np.eye(len(norms), dtype=np.float32)) * norms * norms[:, None]


@kernel
def _upper_cosines(gram: np.ndarray, inverse_norms: np.ndarray) -> np.ndarray:
    cosines, at, most = np.empty(len(gram) * (len(gram) - 1) // 2, np.int8), 0, np.float32(127)
    for lex in range(len(gram)):
        row, others, out = gram[lex, lex + 1 :], inverse_norms[lex + 1 :], cosines[at:]
        for other in range(len(row)):
            level = row[other] * others[other] * inverse_norms[lex] * most
            out[other] = np.int32(np.rint(min(max(level, -most), most)))
        at += len(row)
    return cosines
