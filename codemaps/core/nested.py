"""Lexes made by merging finer superpixels of like colour: few in a sky, many along a small object's outline."""

from dataclasses import dataclass

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import Lattice
from codemaps.core.slic import slic
from codemaps.core.ward import ward_groups

MAX_MERGED_LEXES = 1024  # merging takes quadratic time
_PARTS = 3  # fine superpixels a lex
_DISTANCE = 0.015  # the colour difference that costs as much as one mean lex width: it keeps flat areas even
_OPPONENT = np.array([[0.299, 0.587, 0.114], [1, -1, 0], [0.5, 0.5, -1]]).T / 255


@dataclass(frozen=True, eq=False)
class NestedLattice(Lattice):
    """A lattice that remembers the finer one it was merged from."""

    fine: Lattice
    groups: np.ndarray  # (fine lexes,) the lex that each went into
    colours: np.ndarray  # (fine lexes, 3) float32: mean luma, R - G and (R + G) / 2 - B, with R, G and B up to 1


def merged_slic(image: np.ndarray, lexes: int) -> NestedLattice:
    """Cut a (height, width, 3) uint8 RGB image into `lexes` connected lexes, or fewer if it has too few pixels."""
    fine = slic(image, _PARTS * lexes)
    colours, centres = colours_and_centres(image, fine)
    places = centres * _DISTANCE * (lexes / fine.labels.size) ** 0.5
    groups = ward_groups(np.hstack([colours, places]), fine.areas, fine.edges, lexes)
    return NestedLattice(groups.astype(np.uint16).take(fine.labels), fine, groups, colours)


def colours_and_centres(image: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Each lex's mean colour, as in `NestedLattice.colours`, and its mean y and x."""
    means = _means(np.ascontiguousarray(image), lattice.labels, lattice.lexes)
    return (means[:, :3] @ _OPPONENT).astype(np.float32), means[:, 3:]


@kernel
def _means(image: np.ndarray, labels: np.ndarray, lexes: int) -> np.ndarray:
    sums = np.zeros((lexes, 6), np.int64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            lex = labels[y, x]
            for plane in range(3):
                sums[lex, plane] += image[y, x, plane]
            sums[lex, 3] += y
            sums[lex, 4] += x
            sums[lex, 5] += 1
    return sums[:, :5] / sums[:, 5:]
