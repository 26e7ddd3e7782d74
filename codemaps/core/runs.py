"""Label maps as runs: stretches of one label within a row. There are about a tenth as many as pixels."""

from typing import NamedTuple

import numpy as np

from codemaps.core.kernel import kernel
from codemaps.core.simd import LANES, bits, load, lowest_bit, splat, store


class Runs(NamedTuple):
    """In raster order. Run i covers the pixels starts[i]:starts[i + 1] of the flattened map."""

    starts: np.ndarray  # (runs + 1,) int64
    rows: np.ndarray  # (runs,) int32
    labels: np.ndarray  # (runs,) int32
    width: int

    @classmethod
    def of(cls, labels: np.ndarray) -> "Runs":
        return cls(*find_runs(np.ascontiguousarray(labels)))

    def touching(self) -> np.ndarray:
        """(pairs, 2): every two runs that share a side, the earlier one first."""
        return _touching(self.starts, self.width)

    def painted(self, values: np.ndarray) -> np.ndarray:
        """The (height, width) map in which run i holds values[i]."""
        return _paint(self.starts, values).reshape(-1, self.width)


@kernel
def find_runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """The fields of `Runs`, for a C-contiguous (height, width) map."""
    height, width = labels.shape
    room = labels.size + 1
    starts, rows, count = np.empty(room, np.int64), np.empty(room, np.int32), np.uint64(0)
    for y in range(height if width else 0):
        starts[count], rows[count], count = y * width, y, count + np.uint64(1)
        for left in range(1, width, 64):
            changes, span = 0, min(width - left, 64)
            for x in range(left, left + span, LANES):
                changes |= bits(load(labels, y, x) != load(labels, y, x - 1)) << x - left
            if span < 64:
                changes &= (1 << span) - 1
            while changes:
                starts[count], rows[count], count = y * width + left + lowest_bit(changes), y, count + np.uint64(1)
                changes &= changes - 1
    starts[count] = labels.size
    flat, values = labels.reshape(-1), np.empty(count, np.int32)
    for run in range(len(values)):
        values[run] = flat[np.uint64(starts[run])]
    return starts[: len(values) + 1].copy(), rows[: len(values)].copy(), values, width


@kernel
def _touching(starts: np.ndarray, width: int) -> np.ndarray:
    one, runs = np.uint64(1), np.uint64(len(starts) - 1)
    pairs, count = np.empty((3 * len(starts), 2), np.uint32), np.uint64(0)
    edge = width  # where the next row starts
    for run in range(one, runs):
        pairs[count, 0], pairs[count, 1] = run - one, run
        count += np.uint64(starts[run] != edge)
        edge += width * (starts[run] == edge)
    # Walk along every two rows at once, moving on in the one whose run ends first.
    above, below = np.uint64(0), np.uint64(np.searchsorted(starts, width))
    while below < runs:
        pairs[count, 0], pairs[count, 1], count = above, below, count + one
        lead = starts[above + one] + width - starts[below + one]
        above, below = above + np.uint64(lead <= 0), below + np.uint64(lead >= 0)
    return pairs[:count]


@kernel
def _paint(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    flat = np.empty(starts[-1], values.dtype)
    for run in range(len(values)):
        # What spills past a run is painted over by the next. Most are done after one round.
        for at in range(starts[run], starts[run + 1], 2 * LANES):
            store(splat(values[run]), flat, at)
            store(splat(values[run]), flat, at + LANES)
    return flat
