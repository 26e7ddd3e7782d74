"""Sums of patch codes per lex. Bag of words, VLAD and Fisher are the statistics of order 0, 1 and 2.

With gamma the posterior of word k and z = (x - mu_k) / sigma_k, the block of word k is

    order 0:  sum gamma
    order 1:  sum gamma z / sqrt(w_k)
    order 2:  that, followed by  sum gamma (z^2 - 1) / sqrt(2 w_k)

The usual division by the number of patches is left out: it cancels in a region's l2 norm.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.lattice import Lattice
from codemaps.core.products import add_rows
from codemaps.core.simd import LANES, load, store
from codemaps.encoders.codebook import Assigned, Codebook
from codemaps.encoders.descriptors import Patches

_LEXES_AT_ONCE = 512
_PATCHES_AT_ONCE = 4096  # so that their points stay in the cache


def block_size(order: int, dims: int) -> int:
    return order * dims or 1


class LexCodes(NamedTuple):
    """A block-sparse (lexes, words, block) array: a lex has about a third of the words."""

    slots: np.ndarray  # (lexes, words) which block each is; block 0 is zeros
    blocks: np.ndarray  # (n, block) float32

    def dense(self, lexes: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.blocks.take(self.slots[lexes], axis=0)

    def pooled(self, pooling: str) -> np.ndarray:
        """(words, block), over all lexes."""
        if pooling == "max":
            return self.dense().max(axis=0)
        words = np.empty(len(self.blocks), np.int64)
        words[self.slots] = np.arange(self.slots.shape[1])
        totals = np.zeros((self.slots.shape[1], self.blocks.shape[1]), np.float32)
        add_rows(totals, words[1:], self.blocks[1:])
        return totals


class Members(NamedTuple):
    """Patches and their lexes, sorted by lex."""

    patches: np.ndarray
    owners: np.ndarray

    @classmethod
    def of(cls, patches: Patches, lattice: Lattice) -> "Members":
        """A lex has the patches centred in it. One too thin to hold a centre borrows the patch that it starts in."""
        members, owners = np.arange(len(patches)), patches.at_centres(lattice.labels)
        empty = np.flatnonzero(np.bincount(owners, minlength=lattice.lexes) == 0)
        if len(empty):
            (height, width), rows, columns = patches.shape, len(patches.grids[0].ys), len(patches.grids[0].xs)
            first_runs = np.unique(lattice.runs.labels, return_index=True)[1]
            y, x = np.divmod(lattice.runs.starts[first_runs[empty]], width)
            members = np.append(members, y * rows // height * columns + x * columns // width)
            owners = np.append(owners, empty.astype(owners.dtype))
        order = np.argsort(owners, kind="stable")
        return cls(members.take(order), owners.take(order))


def lex_statistics(
    patches: Patches, members: Members, book: Codebook, order: int, cutoff: float, pooling: str = "sum"
) -> Iterator[LexCodes]:
    """The pooled codes of each lex's patches, a bounded run of lexes at a time."""
    lexes, (words, dims) = int(members.owners[-1]) + 1, book.means.shape
    for first in range(0, lexes, _LEXES_AT_ONCE):
        slots = np.zeros((min(_LEXES_AT_ONCE, lexes - first), words), np.int64)
        blocks, used = np.empty((slots.size + 1, block_size(order, dims)), np.float32), 1
        blocks[0] = 0
        start, stop = np.searchsorted(members.owners, np.array([first, first + len(slots)], members.owners.dtype))
        for at in range(start, stop, _PATCHES_AT_ONCE):
            batch = slice(at, min(at + _PATCHES_AT_ONCE, stop))
            assigned = book.assign(patches.in_place.take(members.patches[batch]), cutoff)
            entries, now_used = _find_slots(
                slots, used, members.owners[batch] - first, assigned.patches, assigned.words
            )
            blocks[used:now_used], used = 0, now_used
            add_codes(blocks, entries, assigned, book, pooling)
        yield LexCodes(slots, blocks[:used])


@kernel
def _find_slots(
    slots: np.ndarray, used: int, owners: np.ndarray, patches: np.ndarray, words: np.ndarray
) -> tuple[np.ndarray, int]:
    """The block of each entry, and how many are then in use: a word that is new to its lex takes the next."""
    entries = np.empty(len(words), np.int64)
    for entry in range(len(words)):
        lex, word = owners[np.uint32(patches[entry])], words[entry]
        is_new = slots[lex, word] == 0
        slots[lex, word] += used * is_new
        entries[entry], used = slots[lex, word], used + is_new
    return entries, used


def add_codes(blocks: np.ndarray, slots: np.ndarray, assigned: Assigned, book: Codebook, pooling: str = "sum") -> None:
    """Pool entry e of `assigned` into blocks[slots[e]]. The width of the blocks sets the order."""
    if blocks.shape[1] == 1:
        (np.maximum if pooling == "max" else np.add).at(blocks[:, 0], slots, assigned.gammas)
    else:
        orders = blocks.reshape(len(blocks), -1, book.means.shape[1])
        _add_gradients(orders, slots, *assigned, book.means, book.precisions, 1 / np.sqrt(book.weights))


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
        slot, patch, word = slots[entry], patches[entry], words[entry]
        gain = gammas[entry] * gains[word]
        for dim in range(0, dims, LANES):
            z = (load(points, patch, dim) - load(means, word, dim)) * load(precisions, word, dim)
            store(load(blocks, slot, 0, dim) + z * gain, blocks, slot, 0, dim)
            if blocks.shape[1] == 2:
                store(load(blocks, slot, 1, dim) + (z * z - 1) * (gain * np.float32(0.5**0.5)), blocks, slot, 1, dim)
