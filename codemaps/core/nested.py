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
    labels = fine.runs.painted(groups.astype(np.uint16).take(fine.runs.labels))
    return NestedLattice(labels, fine, groups, colours)


def colours_and_centres(image: np.ndarray, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Each lex's mean colour, as in `NestedLattice.colours`, and its mean y and x."""
    sums = _sums(np.ascontiguousarray(image), *lattice.runs, lattice.lexes)
    means = sums[:, :5] / sums[:, 5:]
    return (means[:, :3] @ _OPPONENT).astype(np.float32), means[:, 3:]


@kernel
def _sums(
    image: np.ndarray, starts: np.ndarray, rows: np.ndarray, labels: np.ndarray, width: int, lexes: int
) -> np.ndarray:
    """(lexes, 6): the sums of R, G, B, y, x and 1."""
    sums, before = np.zeros((lexes, 6)), np.zeros((width + 1, 3), np.int64)  # the colours left of each x of a row
    for run in range(len(labels)):
        lex, y = np.uint32(labels[run]), np.uint32(rows[run])
        start, stop = np.uint64(starts[run] - y * width), np.uint64(starts[run + 1] - y * width)
        if start == 0:
            red = green = blue = 0
            for x in range(width):
                red, green, blue = red + image[y, x, 0], green + image[y, x, 1], blue + image[y, x, 2]
                before[x + 1, 0], before[x + 1, 1], before[x + 1, 2] = red, green, blue
        for plane in range(3):
            sums[lex, plane] += before[stop, plane] - before[start, plane]
        length = float(stop - start)
        sums[lex, 3] += length * y
        sums[lex, 4] += length * (start + stop - 1.0) / 2
        sums[lex, 5] += length
    return sums
