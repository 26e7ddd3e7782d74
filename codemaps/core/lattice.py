"""A lattice: the partition of an image into lexes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.runs import Runs
from codemaps.errors import InputError

MAX_LEXES = 16_384


@dataclass(frozen=True, eq=False)
class Lattice:
    """`labels` is (height, width) uint16 at the encoder's working size, and uses every id in 0..lexes-1."""

    labels: np.ndarray

    @classmethod
    def grid(cls, height: int, width: int, rows: int, columns: int) -> "Lattice":
        rows, columns = min(rows, height), min(columns, width)
        row_of, column_of = np.arange(height) * rows // height, np.arange(width) * columns // width
        return cls((row_of[:, None] * columns + column_of).astype(np.uint16))

    @classmethod
    def from_label_map(cls, label_map: np.ndarray) -> "Lattice":
        """Make each distinct integer of `label_map` one lex, in ascending order."""
        if label_map.ndim != 2 or label_map.dtype.kind not in "iub":
            raise InputError(f"a lattice must be a 2-D integer array, not {label_map.dtype} of shape {label_map.shape}")
        ids, labels = np.unique(label_map, return_inverse=True)
        if len(ids) > MAX_LEXES:
            raise InputError(f"the lattice has {len(ids):,} lexes and the limit is {MAX_LEXES:,}; merge some")
        return cls(labels.reshape(label_map.shape).astype(np.uint16))

    @cached_property
    def lexes(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def runs(self) -> Runs:
        return Runs.of(self.labels)

    @cached_property
    def areas(self) -> np.ndarray:
        """(lexes,) float32: each lex's share of the image."""
        return (np.bincount(self.runs.labels, np.diff(self.runs.starts)) / self.labels.size).astype(np.float32)

    @cached_property
    def edges(self) -> np.ndarray:
        """(edges, 2) uint16: the 4-adjacent pairs i < j, sorted."""
        pairs = np.sort(_label_pairs(self.runs.touching(), self.runs.labels))
        pairs = pairs[np.diff(pairs, prepend=0) > 0]  # np.unique is far slower
        return np.stack([pairs >> 16, pairs & 0xFFFF], axis=1).astype(np.uint16)

    def resized(self, size: tuple[int, int]) -> np.ndarray:
        """The label map at `size` = (width, height)."""
        return resize_nearest(self.labels, size)

    def coverage(self, mask: np.ndarray) -> np.ndarray:
        """(lexes,) float32: the share of each lex that a bool mask of the whole image, at any size, covers."""
        height, width = max(mask.shape[0], self.labels.shape[0]), max(mask.shape[1], self.labels.shape[1])
        rows, columns = nearest_indices(self.labels.shape[0], height), nearest_indices(self.labels.shape[1], width)
        return _coverage(
            self.labels, rows, columns.astype(np.uint32), resize_nearest(mask, (width, height)), self.lexes
        )


def mostly(shares: np.ndarray) -> np.ndarray:
    """The lexes that a mark mostly covers, or else the one that it covers best."""
    return (shares > 0) & (shares >= min(0.5, shares.max()))


def resize_nearest(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resample a label map or mask to `size` = (width, height) by pixel centres."""
    if array.shape == size[::-1]:
        return array
    return array.take(nearest_indices(array.shape[1], size[0]), axis=1).take(
        nearest_indices(array.shape[0], size[1]), axis=0
    )


def nearest_indices(source: int, target: int) -> np.ndarray:
    return (2 * np.arange(target) + 1) * source // (2 * target)


@lru_cache(maxsize=256)
def nearest_cuts(source: int, target: int) -> np.ndarray:
    """(source + 1,) uint32: source pixel i is the nearest to the target pixels cuts[i]:cuts[i + 1]."""
    return ((2 * target * np.arange(source + 1) + source - 1) // (2 * source)).astype(np.uint32)


@kernel
def _label_pairs(touching: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The different labels of touching runs, as i << 16 | j. A small table of recent pairs drops most repeats."""
    pairs, recent, count = np.empty(len(touching), np.int32), np.zeros(1024, np.int32), np.uint64(0)
    for pair in range(len(touching)):
        first, second = labels[touching[pair, 0]], labels[touching[pair, 1]]
        low, high = min(first, second), max(first, second)
        pairs[count], slot = low << 16 | high, (37 * low + high) & 1023
        is_new, recent[slot] = recent[slot] != pairs[count], pairs[count]
        count += np.uint64(is_new & (low != high))
    return pairs[:count]


@kernel
def _coverage(labels: np.ndarray, rows: np.ndarray, columns: np.ndarray, mask: np.ndarray, lexes: int) -> np.ndarray:
    covered, total = np.zeros(lexes, np.int64), np.zeros(lexes, np.int64)
    for y in range(len(rows)):
        row, marks, start, inside = labels[rows[y]], mask[y], 0, 0
        lex = row[0]
        for x in range(len(columns)):  # counted a run at a time, in registers
            if row[columns[x]] != lex:
                covered[lex] += inside
                total[lex] += x - start
                lex, start, inside = row[columns[x]], x, 0
            inside += marks[x]
        covered[lex] += inside
        total[lex] += len(columns) - start
    return (covered / total).astype(np.float32)
