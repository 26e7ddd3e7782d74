"""One image's codemap, and the exact score of any region of it (eq. 7-10 of the Codemaps paper)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from codemaps.core.lattice import Lattice, mostly
from codemaps.errors import InputError

_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Codemap:
    """A lattice with one encoding h_i per lex. A region R scores sum_R w.h_i / sqrt(sum_RxR G_ij)."""

    lattice: Lattice
    encodings: np.ndarray  # (lexes, D) float32
    size: tuple[int, int]  # width and height of the upright original
    stored_gram: np.ndarray | None = None  # set where G comes from richer encodings than those kept
    vector: np.ndarray | None = None  # the whole-image vector, if the encoder makes one
    orientation: int = 1  # the EXIF orientation of the file

    @property
    def labels(self) -> np.ndarray:
        """The lex of each pixel of the upright original."""
        return self.lattice.resized(self.size)

    @cached_property
    def gram(self) -> np.ndarray:
        """(lexes, lexes): G_ij = h_i.h_j."""
        return self.encodings @ self.encodings.T if self.stored_gram is None else self.stored_gram

    def regions(self, masks: Iterable[ArrayLike]) -> np.ndarray:
        """(R, lexes) bool: the lexes that each pixel mask mostly covers, or else the one it covers best."""
        if isinstance(masks, np.ndarray) and masks.ndim == 2:
            masks = [masks]
        rows = []
        for given in masks:
            mask = np.asarray(given, bool)
            if mask.shape != self.size[::-1]:
                raise InputError(f"a mask has shape {mask.shape} but the image has {self.size[::-1]}; resize the mask")
            rows.append(mostly(self.lattice.coverage(mask)))
        return np.array(rows, bool).reshape(-1, self.lattice.lexes)

    def lex_scores(self, weights: ArrayLike) -> np.ndarray:
        """w.h_i: (lexes, classes) for weights of shape (classes, D), or (lexes,) for one vector."""
        matrix, dims = np.asarray(weights, np.float32), self.encodings.shape[1]
        if matrix.ndim in (1, 2) and matrix.shape[-1] == dims:
            return self.encodings @ matrix.T
        if matrix.ndim == 2 and matrix.shape[0] == dims:
            return self.encodings @ matrix
        raise InputError(f"the weights have shape {matrix.shape}; this codemap needs ({dims},) or (classes, {dims})")

    def pool(self, regions: ArrayLike) -> np.ndarray:
        """(R, D): each region's l2-normalised encoding, so that `pool(r) @ w` is `score(w, r)`."""
        members = self._members(regions)
        return members @ self.encodings / region_norms(members, self.gram)[:, None]

    def score(self, weights: ArrayLike, regions: ArrayLike, bias: ArrayLike = 0) -> np.ndarray:
        """(R, classes) l2-normalised scores, or (R,) for one weight vector. An empty region scores its bias."""
        return region_scores(self._members(regions), self.lex_scores(weights), self.gram) + np.asarray(bias, np.float32)

    def _members(self, regions: ArrayLike) -> np.ndarray:
        members = np.atleast_2d(np.asarray(regions, np.float32))
        if members.ndim != 2 or members.shape[1] != len(self.encodings):
            raise InputError(
                f"regions have shape {members.shape}, not (R, {len(self.encodings)}); "
                "turn pixel masks into regions with regions()"
            )
        return members


def region_norms(members: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Eq. 8, for the (R, lexes) float32 matrix of alphas."""
    return np.sqrt(np.maximum(np.einsum("ij,ij->i", members @ gram, members), _TINY))


def region_scores(members: np.ndarray, lex_scores: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Eq. 9, for lex scores of shape (lexes,) or (lexes, classes)."""
    return ((members @ lex_scores).T / region_norms(members, gram)).T
