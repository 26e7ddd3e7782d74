"""Sums of patch codes per lex. Bag of words, VLAD and Fisher are the statistics of order 0, 1 and 2.

With gamma the posterior of word k and z = (x - mu_k) / sigma_k, the block of word k is

    order 0:  sum gamma
    order 1:  sum gamma z / sqrt(w_k)
    order 2:  that, followed by  sum gamma (z^2 - 1) / sqrt(2 w_k)

The usual division by the number of patches is left out: it cancels in a region's l2 norm.
"""

from collections.abc import Iterator

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import Lattice
from codemaps.encoders.codebook import Assigned, Codebook
from codemaps.encoders.descriptors import Patches

_LEXES_AT_ONCE = 512


def block_size(order: int, dims: int) -> int:
    return order * dims or 1


def lex_statistics(
    patches: Patches, lattice: Lattice, book: Codebook, order: int, cutoff: float, pooling: str = "sum"
) -> Iterator[np.ndarray]:
    """(lexes, words, block) pooled codes of the patches centred in each lex, a bounded run of lexes at a time."""
    members, owners = _members(patches, lattice)
    for first in range(0, lattice.lexes, _LEXES_AT_ONCE):
        count = min(_LEXES_AT_ONCE, lattice.lexes - first)
        run = slice(*np.searchsorted(owners, [first, first + count]))
        rows = owners[run].astype(np.int64) - first
        sums = np.zeros((count, len(book.means), block_size(order, book.means.shape[1])), np.float32)
        for batch, assigned in book.batches(patches, members[run], cutoff):
            slots = rows[batch].take(assigned.patches) * len(book.means) + assigned.words
            add_codes(sums.reshape(-1, sums.shape[2]), slots, assigned, book, pooling)
        yield sums


def _members(patches: Patches, lattice: Lattice) -> tuple[np.ndarray, np.ndarray]:
    """Patches and their lexes, sorted by lex. A lex too thin to hold a centre borrows the patch that it starts in."""
    members, owners = np.arange(len(patches)), patches.at_centres(lattice.labels)
    empty = np.bincount(owners, minlength=lattice.lexes) == 0
    if empty.any():
        (height, width), rows, columns = patches.shape, len(patches.grids[0].ys), len(patches.grids[0].xs)
        pixels = np.flatnonzero(empty.take(lattice.labels))
        lexes, firsts = np.unique(lattice.labels.ravel()[pixels], return_index=True)
        y, x = np.divmod(pixels[firsts], width)
        members, owners = (
            np.append(members, y * rows // height * columns + x * columns // width),
            np.append(owners, lexes),
        )
    order = np.argsort(owners, kind="stable")
    return members[order], owners[order]


def add_codes(blocks: np.ndarray, slots: np.ndarray, assigned: Assigned, book: Codebook, pooling: str = "sum") -> None:
    """Pool entry e of `assigned` into blocks[slots[e]]. The width of the blocks sets the order."""
    if blocks.shape[1] == 1:
        (np.maximum if pooling == "max" else np.add).at(blocks[:, 0], slots, assigned.gammas)
    else:
        _add_gradients(blocks, slots, *assigned, book.means, book.precisions, 1 / np.sqrt(book.weights))


@kernel
def _add_gradients(
    blocks: np.ndarray,
    slots: np.ndarray,
    points: np.ndarray,
    patches: np.ndarray,
    words: np.ndarray,
    gammas: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    gains: np.ndarray,
) -> None:
    dims = points.shape[1]
    for entry in range(len(slots)):
        slot, patch, word = np.uint64(slots[entry]), np.uint64(patches[entry]), words[entry]
        gain = gammas[entry] * gains[word]
        for dim in range(dims):
            blocks[slot, dim] += gain * (points[patch, dim] - means[word, dim]) * precisions[word, dim]
        gain *= np.float32(0.5**0.5)
        for dim in range(blocks.shape[1] - dims):
            z = (points[patch, dim] - means[word, dim]) * precisions[word, dim]
            blocks[slot, np.uint64(dims + dim)] += gain * (z * z - np.float32(1))
